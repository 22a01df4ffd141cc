"""Group average effects (GATES) and outcomes (GAVS), with groups sorted by the prediction."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hte_dask.analysis.group_effects import SortedGroups, group_terms
from hte_dask.analysis.groups import Grouping
from hte_dask.analysis.plan import Pass, Plan, PooledResult, check_se
from hte_dask.analysis.selection import Rows, TrialRows, select_rows, select_trial_rows
from hte_dask.analysis.sources import require_fit
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.errors import InputError
from hte_dask.base.planning import plan_of, planned
from hte_dask.stats.pooling import JointTest, equality_test

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STRATEGIES = ("unrestricted", "restricted", "difference")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GroupResult(PooledResult):
    """`joint_test` tests that all groups are equal; a comparison of two strategies has none."""

    joint_test: JointTest | None
    sorted_by: str
    measure: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each group's estimate with its 95% interval, and the overall estimate as a line."""
        from hte_dask.results.plots import plot_groups

        return plot_groups(self.tidy(), ax, self.title, f"Group by predicted {self.sorted_by}", self.measure)


@planned
def gates(
    fit: StoredFit,
    n_groups: int = 3,
    *,
    outcome: Any = None,
    treatment: Any = None,
    prop_score: Any = None,
    treated: Any = None,
    control: Any = None,
    controls: Any = None,
    baseline_as_control: bool = True,
    subset: Any = None,
    group_on: str = "auto",
    restrict_by: Any = None,
    se: str = "adjusted",
) -> Plan[GroupResult]:
    """The average effect in groups sorted by their prediction, lowest first.

    In each repetition, rows are cut into `n_groups` within their fold, and the outcome is regressed on (D - p)
    times each group's indicator, with weights 1 / (p (1 - p)) (Chernozhukov et al. 2025; Fava 2025). Estimates
    are means over repetitions. `top-bottom` tests whether the prediction finds any heterogeneity.

    Parameters
    ----------
    outcome, treatment, prop_score, treated, control
        Another outcome, or another treatment with its probability and the labels of its arms.
    controls, baseline_as_control
        More columns to adjust for, and whether to adjust for the stored baseline.
    subset
        The rows to analyse: a mask, positions, a 0/1 column, "train" or "all". By default the training rows,
        or all rows when `treatment` is given.
    group_on
        The rows that set the cuts: "auto" or "all", "train", or "analysis".
    restrict_by
        A column within whose levels the groups are cut.
    se
        "adjusted" allows for correlation between folds; "published" is the mean standard error.

    Examples
    --------
    >>> import hte_dask as hd
    >>> trial = hd.simulate_trial(n=600, seed=1)
    >>> fit = hd.ensemble_hte("y ~ x1 + x2", "d", data=trial, M=2, seed=1, progress=False)
    >>> hd.gates(fit).tidy()["term"].tolist()
    ['group_1', 'group_2', 'group_3', 'top-bottom', 'all', 'top-all']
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
    return _plan(fit, trial, n_groups, group_on, restrict_by, se)


@planned
def gavs(
    fit: StoredFit,
    n_groups: int = 3,
    *,
    outcome: Any = None,
    subset: Any = None,
    group_on: str = "auto",
    restrict_by: Any = None,
    se: str = "adjusted",
) -> Plan[GroupResult]:
    """The mean outcome in groups sorted by their prediction; see `gates` for the options.

    By default it analyses the training rows for the fit's own outcome, and all rows for another `outcome`.
    """
    rows = select_rows(require_fit(fit).study, subset, outcome)
    return _plan(fit, rows, n_groups, group_on, restrict_by, se)


@planned
def gates_restricted(fit: StoredFit, restrict_by: Any, n_groups: int = 3, **options: Any) -> Plan[GroupResult]:
    """`gates` with groups cut over everyone, with groups cut within each level of `restrict_by`, and the difference.

    It measures what targeting loses when every level must get the same share. `options` are those of `gates`.
    """
    return _comparison(gates, fit, restrict_by, n_groups, options)


@planned
def gavs_restricted(fit: StoredFit, restrict_by: Any, n_groups: int = 3, **options: Any) -> Plan[GroupResult]:
    """Like `gates_restricted`, for mean outcomes. `options` are those of `gavs`."""
    return _comparison(gavs, fit, restrict_by, n_groups, options)


# What these two pass their `**options` on to; pipeline files check their keys against it.
gates_restricted.options_of, gavs_restricted.options_of = gates, gavs  # type: ignore[attr-defined]


def _comparison(
    analysis: Any, fit: StoredFit, restrict_by: Any, n_groups: int, options: dict[str, Any]
) -> Plan[GroupResult]:
    if restrict_by is None:
        raise InputError("`restrict_by` is needed: the column within whose levels the groups are cut.")
    free, restricted = (
        plan_of(analysis, fit, n_groups, restrict_by=by, **options).steps[0] for by in (None, restrict_by)
    )
    return _finished(
        fit,
        SortedGroups(free.sample, [*free.groupings, *restricted.groupings]),
        options.get("se", "adjusted"),
    )


def _plan(
    fit: StoredFit, sample: TrialRows | Rows, n_groups: int, group_on: str, restrict_by: Any, se: str
) -> Plan[GroupResult]:
    check_se(se)
    return _finished(
        fit, SortedGroups(sample, [Grouping.of(fit.study, sample.rows, n_groups, group_on, restrict_by)]), se
    )


def _finished(fit: StoredFit, step: SortedGroups, se: str) -> Plan[GroupResult]:
    sample, grouping = step.sample, step.groupings[-1]
    rows = sample.rows
    terms, n_groups = group_terms(grouping.n_groups), grouping.n_groups
    sorted_by = "effect" if fit.predicts_effects else fit.study.roles["Y"]
    if isinstance(sample, TrialRows):
        name, measure = "GATES", f"Effect of {sample.treatment} on {rows.outcome}"
    else:
        name, measure = "GAVS", f"Mean of {rows.outcome}"
    if len(step.groupings) > 1:
        name += " with and without a restriction"

    def finish(done: Pass) -> GroupResult:
        labels: dict[str, Any] = {"term": terms * 3, "strategy": np.repeat(STRATEGIES, len(terms))}
        test, notes, cut = None, [], f"restricted {grouping.note}"
        if len(step.groupings) == 1:
            sizes, means = np.split(done.pooled.details, [len(terms)])
            labels = {"term": terms, "size": sizes.round().astype(int)} | (
                {"control_mean": means} if len(means) else {}
            )
            test = equality_test(done.pooled, n_groups, _inflation(done, se, n_groups), rows.dof)
            notes, cut = [test.in_words("all groups are equal")], grouping.note
        return GroupResult(
            title=f"{name}: {measure[0].lower()}{measure[1:]}, by predicted {sorted_by}",
            joint_test=test,
            sorted_by=sorted_by,
            measure=measure,
            **done.fields(labels, sample, se, notes, cut),
        )

    return Plan(fit, [step], finish)


def _inflation(done: Pass, se: str, top_bottom: int) -> float:
    """The factor by which the rule widens the variance of top-bottom, to widen the joint test alike."""
    chosen, published = (done.pooled.standard_error(rule, done.fit.K)[top_bottom] for rule in (se, "published"))
    return (chosen / published) ** 2 if published > 0 else 1.0
