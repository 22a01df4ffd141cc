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
        The labels of the two arms, when `D` is not 0/1 or yes/no. Further arms are not learnt from. `control` alone
        compares every other arm with it.
    missing_outcomes
        "weight" keeps the rows without an outcome, and lets similar rows of their arm stand for them.
    received
        Who took the treatment, as 0/1, where `D` only offered it. Effects are then those on the compliers.
    event, horizon, survival
        `Y` is a time, and `event` is 1 where the event was seen and 0 where the time is censored. The effect is on the
        mean time free of the event up to `horizon` ("rmst", the default), or on the "probability" of being free then.
    observational
        True if the treatment was not randomised. Effects are then causal only if `X` holds every confounder.
    better
        Whether a "higher" outcome (the default) or a "lower" one is better; with several outcomes, also a mapping
        from their names. It changes advice, and no fit.
    """

    treatment: Any
    prop_score: Any
    treated: Any
    control: Any
    missing_outcomes: str | None
    received: Any
    event: Any
    horizon: float | None
    survival: str | None
    observational: bool | None
    better: Any
