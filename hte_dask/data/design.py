"""The options that describe a study. They mean the same in every estimator and in pipeline files."""

from typing import Any, TypedDict


class SampleOptions(TypedDict, total=False):
    """The options that need no treatment. A column is given by its name, or as one value per row.

    Attributes
    ----------
    formula
        Another name for `Y`, which may be a formula such as ``"y ~ . - id"``.
    train_idx
        The rows to learn from: a mask, positions, a 0/1 column, conditions such as ``{"age": {"above": 17}}``, or
        "complete" for those with an outcome and a treatment.
    individual_id, se_cluster_id
        What stays whole in folds and tree samples, and the clusters of standard errors. Either alone serves as both.
    strata
        One or more columns within which treatment was randomised, such as pairs, blocks or sites.
    weights
        Survey weights. Their scale does not matter, and a row of weight zero is as good as absent.
    balance_folds_by
        More columns to spread evenly over the folds.
    task_type
        "classif" or "regr". By default a 0/1 outcome is modelled as a probability.
    """

    formula: str | None
    train_idx: Any
    individual_id: Any
    se_cluster_id: Any
    strata: Any
    weights: Any
    balance_folds_by: Any
    task_type: str | None


class DesignOptions(SampleOptions, total=False):
    """`SampleOptions`, and how the treatment was assigned.

    Attributes
    ----------
    treatment
        Another name for `D`.
    prop_score
        The known probability of treatment: a column or a number. Without it, it is the treated share of the
        stratum. Without `strata` too, the ensemble takes the overall share and the other estimators estimate it.
    treated, control
        The labels of the two arms, when `D` is not 0/1 or yes/no. Further arms are not learnt from.
    missing_outcomes
        "weight" keeps the rows without an outcome, and lets similar rows of their arm stand for them.
    """

    treatment: Any
    prop_score: Any
    treated: Any
    control: Any
    missing_outcomes: str | None
