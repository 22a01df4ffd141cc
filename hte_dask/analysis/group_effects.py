"""Effects and means by group in one repetition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hte_dask.analysis.groups import Grouping
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import Rows, TrialRows
from hte_dask.base.arrays import Floats
from hte_dask.stats.pooling import Estimates
from hte_dask.stats.regression import Contrasts, robust_regression, with_intercept


def group_terms(n_groups: int) -> list[str]:
    return [*(f"group_{group + 1}" for group in range(n_groups)), "top-bottom", "all", "top-all"]


def group_contrasts(sizes: Floats) -> Floats:
    """`group_terms` as combinations of the groups; `all` weights them by their sizes."""
    each, shares = np.eye(len(sizes)), sizes / sizes.sum()
    return np.vstack([each, each[-1] - each[0], shares, each[-1] - shares])


def effects_by_group(trial: TrialRows, members: Floats, contrasts: Floats, adjustments: Floats) -> Contrasts:
    """Weighted regression of the outcome on (D - p) times each group's indicator, a constant and `adjustments`."""
    design = with_intercept(members * (trial.d - trial.p)[:, None], adjustments)
    padded = np.zeros((len(contrasts), design.shape[1]))
    padded[:, 1 : 1 + members.shape[1]] = contrasts
    y = trial.rows.y
    return robust_regression(design, y - y.mean(), padded, trial.weights, trial.rows.clusters)


def control_means(trial: TrialRows, members: Floats) -> Floats:
    """Each group's mean untreated outcome, with controls weighted to stand for the whole group."""
    weight = (1 - trial.d) / (1 - trial.p)
    total = weight @ members
    return (weight * trial.rows.y) @ members / np.where(total > 0, total, np.nan)


@dataclass(frozen=True)
class SortedGroups:
    """GATES for `TrialRows`, GAVS for `Rows`. With two groupings, also the first minus the second.

    For one grouping the details are the rows behind each term, then for GATES each term's control mean.
    """

    sample: TrialRows | Rows
    groupings: Sequence[Grouping]

    def __call__(self, repetition: Repetition) -> Estimates:
        parts, details = zip(*(self._regress(repetition, grouping) for grouping in self.groupings), strict=True)
        if len(parts) == 1:
            return Estimates(parts[0].estimate, parts[0].std_error, parts[0].influence, details[0])
        both = Contrasts(*(np.hstack([first, second, first - second]) for first, second in zip(*parts, strict=True)))
        return Estimates(both.estimate, both.std_error, both.influence)

    def _regress(self, repetition: Repetition, grouping: Grouping) -> tuple[Contrasts, Floats]:
        members = (np.arange(grouping.n_groups)[:, None] == grouping(repetition)).T.astype(float)
        sizes = members.sum(axis=0)
        contrasts = group_contrasts(sizes)
        behind = np.concatenate([sizes, [sizes[0] + sizes[-1], sizes.sum(), sizes.sum()]])
        if isinstance(self.sample, Rows):
            return robust_regression(members, self.sample.y, contrasts, clusters=self.sample.clusters), behind
        effects = effects_by_group(self.sample, members, contrasts, self.sample.adjustments(repetition))
        means = control_means(self.sample, members)
        return effects, np.concatenate([behind, np.where(contrasts != 0, contrasts * means, 0).sum(axis=1)])
