"""Group average effects (GATES) and outcomes (GAVS), with groups sorted by the prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hte_dask.analysis.groups import Grouping
from hte_dask.analysis.options import GatesOptions, GavsOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import PooledResult, joint_test, pooled_errors, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows, Rows
from hte_dask.analysis.selection import select_effect_rows, select_rows
from hte_dask.analysis.several import each_comparison
from hte_dask.analysis.sources import as_source
from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.base.text import arms_in_brackets
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.testing import JointTest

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
        """Each group's estimate with its interval, and the overall estimate as a line."""
        from hte_dask.results.plots import plot_groups

        return plot_groups(
            self.tidy(), self.groups, ax, self.title, f"Group by predicted {self.sorted_by}", self.measure
        )


def gates(fit: Any, n_groups: int = 3, *, restrict_by: Any = None, **options: Unpack[GatesOptions]) -> GroupResult:
    """The average effect in groups sorted by their prediction, lowest first.

    In each repetition, rows are cut into `n_groups` within their fold, and the outcome is regressed on (D - p)
    times each group's indicator, with weights 1 / (p (1 - p)) (Chernozhukov et al. 2025; Fava 2025). Estimates
    are means over repetitions. `top-bottom` tests whether the prediction finds any heterogeneity.

    Parameters
    ----------
    fit
        A fit, a store's path, or the result of `cate`, `tmle`, `causal_forest` or `cre`.
    restrict_by
        A column within whose levels the groups are cut.
    **options
        `outcome`, `subset`, `se`, `treatment`, `prop_score`, `treated`, `control`, `controls`,
        `baseline_as_control` and `group_on`; see `hte_dask.analysis.options`.

    Examples
    --------
    >>> import hte_dask as hd
    >>> trial = hd.simulate_trial(n=600, seed=1)
    >>> fit = hd.ensemble_hte("y ~ x1 + x2", "d", data=trial, M=2, seed=1, progress=False)
    >>> hd.gates(fit).tidy()["term"].tolist()
    ['group_1', 'group_2', 'group_3', 'top-bottom', 'all', 'top-all']
    """
    return plan_gates(fit, n_groups, restrict_by=restrict_by, **options).run()


def gavs(fit: Any, n_groups: int = 3, *, restrict_by: Any = None, **options: Unpack[GavsOptions]) -> GroupResult:
    """The mean outcome in groups sorted by their prediction; see `gates` for the options.

    By default it analyses the training rows for the fit's own outcome, and all rows for another `outcome`.
    """
    return plan_gavs(fit, n_groups, restrict_by=restrict_by, **options).run()


def gates_restricted(fit: Any, restrict_by: Any, n_groups: int = 3, **options: Unpack[GatesOptions]) -> GroupResult:
    """`gates` with groups cut over everyone, with groups cut within each level of `restrict_by`, and the difference.

    It measures what targeting loses when every level must get the same share. `options` are those of `gates`.
    """
    return plan_gates_restricted(fit, restrict_by, n_groups, **options).run()


def gavs_restricted(fit: Any, restrict_by: Any, n_groups: int = 3, **options: Unpack[GavsOptions]) -> GroupResult:
    """Like `gates_restricted`, for mean outcomes. `options` are those of `gavs`."""
    return plan_gavs_restricted(fit, restrict_by, n_groups, **options).run()


@each_comparison
def plan_gates(fit: Any, n_groups: int = 3, *, restrict_by: Any = None, **options: Any) -> Plan[GroupResult]:
    return _plan(fit, True, n_groups, [restrict_by], options)


@each_comparison
def plan_gavs(fit: Any, n_groups: int = 3, *, restrict_by: Any = None, **options: Any) -> Plan[GroupResult]:
    return _plan(fit, False, n_groups, [restrict_by], options)


@each_comparison
def plan_gates_restricted(fit: Any, restrict_by: Any, n_groups: int = 3, **options: Any) -> Plan[GroupResult]:
    return _plan(fit, True, n_groups, [None, restrict_by], options)


@each_comparison
def plan_gavs_restricted(fit: Any, restrict_by: Any, n_groups: int = 3, **options: Any) -> Plan[GroupResult]:
    return _plan(fit, False, n_groups, [None, restrict_by], options)


def _plan(
    fit: Any, effects: bool, n_groups: int, restrictions: list[Any], options: Mapping[str, Any]
) -> Plan[GroupResult]:
    """With two `restrictions`, the table also has the first less the second."""
    check_keywords(options, GatesOptions if effects else GavsOptions)
    compares = len(restrictions) > 1
    if compares and restrictions[-1] is None:
        raise InputError("`restrict_by` is needed: the column within whose levels the groups are cut.")
    source = as_source(fit)
    rows = select_effect_rows(source, options) if effects else select_rows(source, options)
    groupings = [Grouping.of(source, rows, n_groups, options.get("group_on", "auto"), by) for by in restrictions]
    sorted_by = "effect" if source.predicts_effects else source.study.roles["Y"]
    name, measure = "GAVS", f"Mean of {rows.outcome}"
    if isinstance(rows, EffectRows):
        name, measure = "GATES", f"Effect of {rows.assignment.contrast} on {rows.outcome}"
    name += " with and without a restriction" * compares
    terms = [
        *(rows.term(f"group_{group + 1}", group=group, ranked=True) for group in range(n_groups)),
        rows.term("top-bottom", tests_ranking=True),
        rows.term("all"),
        rows.term("top-all", tests_ranking=True),
    ]

    def finish(done: Pass) -> GroupResult:
        if compares:
            differences = [term._replace(group=None, tests_ranking=False) for term in terms]
            test, cut, strategy = None, f"restricted {groupings[1].note}", np.repeat(STRATEGIES, len(terms))
            fields = pooled_fields(done, [*terms, *terms, *differences], rows, [], cut, strategy=strategy)
        else:
            sizes, means = np.split(done.pooled.details, [len(terms)])
            columns = {"size": sizes.round().astype(int)} | ({"control_mean": means} if effects else {})
            # The joint test is widened as much as top-bottom is.
            chosen, mean = pooled_errors(done, terms, rows)[n_groups], done.pooled.mean_error[n_groups]
            test = joint_test(done, n_groups, (chosen / mean) ** 2 if mean > 0 else 1.0)
            fields = pooled_fields(
                done, terms, rows, [test.in_words("all groups are equal")], groupings[0].note, **columns
            )
        title = f"{name}: {measure[0].lower()}{measure[1:]}, by predicted {sorted_by}"
        title += "" if effects else arms_in_brackets(source.study.arms)
        return GroupResult(title=title, joint_test=test, sorted_by=sorted_by, measure=measure, **fields)

    step = partial(_compare_groupings, rows, groupings) if compares else partial(_by_group, rows, groupings[0])
    return Plan(source, [step], finish)


def _by_group(rows: Rows, grouping: Grouping, repetition: Repetition) -> Estimate:
    """The details are the rows behind each term, and then for GATES the control mean of each that is no contrast."""
    members = (np.arange(grouping.n_groups)[:, None] == grouping(repetition)).T.astype(float)
    sizes, each = members.sum(axis=0), np.eye(grouping.n_groups)
    shares = rows.design.mean(members)
    contrasts = np.vstack([each, each[-1] - each[0], shares, each[-1] - shares])
    details = [sizes, [sizes[0] + sizes[-1], sizes.sum(), sizes.sum()]]
    if isinstance(rows, EffectRows):
        means = rows.control_means(members)
        details += [means, [np.nan, shares @ means, np.nan]]
    found = replace(rows.regress(members, contrasts, repetition), details=np.concatenate(details))
    return rows.with_ties(found, repetition)


def _compare_groupings(rows: Rows, groupings: Sequence[Grouping], repetition: Repetition) -> Estimate:
    free, restricted = (_by_group(rows, grouping, repetition) for grouping in groupings)
    both, each = Estimate.join([free, restricted]), np.eye(len(free.values))
    return replace(Estimate.join([both, both.transformed(np.hstack([each, -each]))]), tied=free.tied)
