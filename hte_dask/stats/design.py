"""How rows count and how they belong together."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.fixed_effects import FixedEffects
from hte_dask.stats.folds import assign_folds
from hte_dask.stats.groups import crossed, examples_of, joined, lies_within

# In a smaller stratum, or one with fewer units of an arm, a unit's arm says too much about the others'.
MOST_IN_SMALL_STRATUM = 10
FEWEST_OF_AN_ARM = 3


@dataclass(frozen=True)
class Design:
    """Each array has one entry per row, or is None if the study has no such thing. Groupings are codes from 0.

    Attributes
    ----------
    weights
        Survey weights, with mean 1 in the training rows.
    units
        What stays whole in folds and tree samples.
    clusters
        The clusters of standard errors.
    randomised
        What was assigned to an arm as one.
    strata
        The groups within which that was done.
    balance
        Further groups to spread evenly over folds.
    absorbs_strata
        Whether strata are fixed effects. Those would undo weights that differ within small strata.
    """

    weights: Floats | None = None
    units: Ints | None = None
    clusters: Ints | None = None
    randomised: Ints | None = None
    strata: Ints | None = None
    balance: Ints | None = None
    absorbs_strata: bool = False

    def take(self, rows: Ints | Mask) -> "Design":
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {name: array[rows] for name, array in arrays.items() if isinstance(array, np.ndarray)}
        return replace(self, **taken) if taken else self

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def mean(self, values: Floats | Mask) -> Any:
        return values.mean(axis=0) if self.weights is None else self.weights @ values / self.weights.sum()

    def count(self, rows: Mask) -> int:
        """How many clusters the `rows` lie in; without clusters, how many they are."""
        return int(rows.sum()) if self.clusters is None else count_clusters(self.clusters[rows])

    def cluster_codes(self, positions: Ints) -> Ints:
        """Which cluster each row of an influence stands for; without clusters, the `positions` of these rows."""
        return positions if self.clusters is None else np.flatnonzero(np.bincount(self.clusters))

    def fewest_in_an_arm(self, d: Floats, rows: Mask | bool = True) -> int:
        return min(self.count(rows & (d == arm)) for arm in (0, 1))

    def fixed_effects(self, *factors: Ints) -> FixedEffects | None:
        """Those of the strata, if they are absorbed, and of any further `factors`."""
        strata = [self.strata] if self.strata is not None and self.absorbs_strata else []
        return FixedEffects.of([*strata, *factors], self.clusters)

    def draw_folds(self, n_folds: int, rng: np.random.Generator, arm: Floats, spread: Ints | None = None) -> Ints:
        """Folds with units whole, and the arms, strata, `balance` and the groups in `spread` dealt evenly."""
        strata = crossed(self._strata_to_deal(), self.balance, spread)
        return assign_folds(len(arm), n_folds, rng, arm=arm, strata=strata, units=self.units)

    def randomised_for(self, d: Floats, rows: Mask) -> "Design":
        """The design in which the largest declared groups that share an arm in the `rows` were randomised as one."""
        for groups in (self.clusters, self.units):
            if groups is not None and lies_within(groups[rows], d[rows]).all():
                # Clusters that share an arm must stay whole, whatever smaller units were declared.
                return replace(
                    self, randomised=groups, units=groups if groups is self.units else joined(self.units, groups)
                )
        return replace(self, randomised=None)

    def arm_counts(self, d: Floats, rows: Mask) -> Floats:
        """The randomised units among the `rows`, as strata by (control, treated)."""
        assert self.strata is not None
        chosen = np.flatnonzero(rows)
        if self.randomised is not None:
            units = self.randomised[chosen]
            chosen = chosen[examples_of(units)[np.bincount(units) > 0]]
        size = self.strata.max() + 1
        return np.column_stack([np.bincount(self.strata[chosen], d[chosen] == arm, size) for arm in (0, 1)])

    def keeping_small_strata(self, small: Mask, rows: Mask) -> "Design":
        """The design in which the strata marked `small` stay whole and are clusters. `rows` are those to learn from."""
        assert self.strata is not None
        inside = small[self.strata]
        if not (inside & rows).any():
            return replace(self, absorbs_strata=True)
        groups = np.where(inside, self.strata, len(small) + np.arange(len(inside)))
        units = joined(self.units, groups)
        clusters = units if self.clusters is self.units else joined(self.clusters, groups)
        even = self.weights is None or lies_within(self.strata[inside & rows], self.weights[inside & rows]).all()
        return replace(self, units=units, clusters=clusters, absorbs_strata=bool(even))

    def small_strata(self) -> Mask:
        """For each stratum, whether it stays whole."""
        assert self.strata is not None
        return np.zeros(self.strata.max() + 1, bool) if self.units is None else lies_within(self.strata, self.units)

    def _strata_to_deal(self) -> Ints | None:
        """Strata that stay whole count as one, or their order would decide the folds."""
        if self.strata is None or (whole := self.small_strata()).all():
            return None
        return np.where(whole[self.strata], 0, self.strata + 1)
