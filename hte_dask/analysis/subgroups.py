"""Effects in groups that the user names in advance."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hte_dask.analysis.group_effects import control_means, effects_by_group
from hte_dask.analysis.plan import Pass, Plan, PooledResult
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import TrialRows, select_trial_rows
from hte_dask.analysis.sources import require_fit
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, listing
from hte_dask.base.planning import planned
from hte_dask.data import columns, values
from hte_dask.stats.pooling import Estimates, JointTest, equality_test

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SUBGROUPS = 50
_FEW_IN_ARM = 15


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SubgroupResult(PooledResult):
    """`joint_test` tests that the effect is the same in every subgroup."""

    joint_test: JointTest

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each subgroup's effect with its 95% interval."""
        from hte_dask.results.plots import plot_ranges

        return plot_ranges(self.tidy(), ax, title=self.title, xlabel=f"Effect on {self.outcome}, with 95% interval")


@planned
def subgroups(
    fit: StoredFit,
    by: Any,
    *,
    outcome: Any = None,
    treatment: Any = None,
    prop_score: Any = None,
    treated: Any = None,
    control: Any = None,
    controls: Any = None,
    baseline_as_control: bool = True,
    subset: Any = None,
) -> Plan[SubgroupResult]:
    """The average effect at each level of the column `by`, and a test that they are equal.

    This is the regression of `gates`, whose options it shares, with a constant for each subgroup. Rows whose
    `by` is missing form a subgroup. The p-values hold only for a `by` that was measured before treatment and
    chosen before seeing the outcomes.
    """
    trial = select_trial_rows(
        require_fit(fit).study,
        subset,
        outcome,
        treatment,
        prop_score,
        treated,
        control,
        controls,
        baseline_as_control,
    )
    column = columns.get_column(fit.study.frame, by, "by").iloc[trial.rows.positions]
    codes, labels = _levels(column)
    if not 2 <= len(labels) <= MOST_SUBGROUPS:
        raise InputError(
            f"`by` must have 2 to {MOST_SUBGROUPS} levels, but {column.name!r} has {len(labels):,}. "
            "Cut a continuous column into ranges first."
        )
    terms = np.array([f"{column.name}={label}" for label in labels])
    fewest = _fewest_in_an_arm(trial, codes, len(labels))
    unit = "rows" if trial.rows.clusters is None else "clusters"
    if (fewest < 2).any():
        raise InputError(
            f"Each subgroup needs at least 2 {unit} of each arm, and these have not: {listing(terms[fewest < 2])}. "
            "Merge them with others, or leave them out with `subset=`."
        )
    members = np.eye(len(labels))[codes]

    def finish(done: Pass) -> SubgroupResult:
        test = equality_test(done.pooled, len(labels), 1.0, trial.rows.dof)
        described = {"term": terms, "size": np.bincount(codes), "control_mean": control_means(trial, members)}
        fields = done.fields(described, trial.rows, "published", [test.in_words("all subgroups are equal")])
        if (few := fewest < _FEW_IN_ARM).any():
            fields["cautions"] += (
                f"Under {_FEW_IN_ARM} {unit} in an arm make intervals too narrow: {listing(terms[few])}.",
            )
        title = f"Subgroups: effect of {trial.treatment} on {trial.rows.outcome}, by {column.name}"
        return SubgroupResult(title=title, joint_test=test, **fields)

    return Plan(fit, [partial(_effects, trial, members)], finish)


def _levels(column: pd.Series) -> tuple[Ints, list[str]]:
    """Numbers and ordered categories keep their order; missing comes last."""
    if pd.api.types.is_numeric_dtype(column) or (column.dtype == "category" and column.cat.ordered):
        codes, distinct = pd.factorize(column, sort=True)
        labels = [values.label_text(value) for value in distinct]
    else:
        codes, labels = values.labels_of(column)
    return np.where(codes < 0, len(labels), codes), labels + ["(missing)"] * bool((codes < 0).any())


def _fewest_in_an_arm(trial: TrialRows, codes: Ints, n_levels: int) -> Ints:
    unit = np.arange(len(codes)) if trial.rows.clusters is None else trial.rows.clusters
    cells = np.unique((unit * n_levels + codes) * 2 + trial.d.astype(int)) % (2 * n_levels)
    return np.bincount(cells, minlength=2 * n_levels).reshape(-1, 2).min(axis=1)


def _effects(trial: TrialRows, members: Floats, repetition: Repetition) -> Estimates:
    adjustments = np.hstack([members[:, 1:], trial.adjustments(repetition)])
    result = effects_by_group(trial, members, np.eye(members.shape[1]), adjustments)
    return Estimates(result.estimate, result.std_error, result.influence)
