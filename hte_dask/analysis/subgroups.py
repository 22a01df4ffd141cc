"""Effects in groups that the user names in advance."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import PooledResult, joint_test, pooled_fields
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.sources import as_source
from hte_dask.base.errors import InputError, listing
from hte_dask.base.options import check_keywords
from hte_dask.data import columns, values
from hte_dask.data.people import People
from hte_dask.stats.testing import JointTest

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


def subgroups(fit: Any, by: Any, **options: Unpack[EffectOptions]) -> SubgroupResult:
    """The average effect at each level of the column `by`, and a test that they are equal.

    This is the regression of `gates`, whose options it shares, with a constant for each subgroup. Rows whose
    `by` is missing form a subgroup. The p-values hold only for a `by` that was measured before treatment and
    chosen before seeing the outcomes.
    """
    return plan_subgroups(fit, by, **options).run()


def plan_subgroups(fit: Any, by: Any, **options: Any) -> Plan[SubgroupResult]:
    check_keywords(options, EffectOptions)
    rows = select_effect_rows(source := as_source(fit), options)
    column = columns.get_column(source.study.frame, by, "by").iloc[rows.positions]
    codes, labels = values.ordered_levels(column)
    if (codes < 0).any():
        codes, labels = np.where(codes < 0, len(labels), codes), [*labels, "(missing)"]
    if not 2 <= len(labels) <= MOST_SUBGROUPS:
        raise InputError(
            f"`by` must have 2 to {MOST_SUBGROUPS} levels, but {column.name!r} has {len(labels):,}. "
            "Cut a continuous column into ranges first."
        )
    names = np.array([f"{column.name}={label}" for label in labels])
    fewest = np.array([rows.design.fewest_in_an_arm(rows.assignment.d, codes == at) for at in range(len(labels))])
    unit = "rows" if rows.design.clusters is None else "clusters"
    if (fewest < 2).any():
        raise InputError(
            f"Each subgroup needs at least 2 {unit} of each arm, and these have not: {listing(names[fewest < 2])}. "
            "Merge them with others, or leave them out with `subset=`."
        )
    members = np.eye(len(labels))[codes]

    def finish(done: Pass) -> SubgroupResult:
        test, described = (
            joint_test(done, len(labels)),
            {"size": np.bincount(codes), "control_mean": rows.control_means(members)},
        )
        terms, notes = [rows.term(name) for name in names.tolist()], [test.in_words("all subgroups are equal")]
        fields = pooled_fields(done, terms, rows, notes, "", **described)
        if (few := fewest < _FEW_IN_ARM).any():
            fields["cautions"] += (
                f"Under {_FEW_IN_ARM} {unit} in an arm make intervals too narrow: {listing(names[few])}.",
            )
        title = f"Subgroups: effect of {rows.assignment.contrast} on {rows.outcome}, by {column.name}"
        people = People.of(source.study, rows.positions)
        private = frozenset(name for at, name in enumerate(names.tolist()) if people.are_few(codes == at))
        return SubgroupResult(title=title, joint_test=test, private=private, **fields)

    return Plan(source, [partial(rows.with_controls(members[:, 1:]).regress, members, np.eye(len(labels)))], finish)
