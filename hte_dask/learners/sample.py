"""The rows that a learner trains on."""

from dataclasses import dataclass, replace

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.stats.folds import assign_folds, splits


@dataclass(frozen=True)
class Sample:
    """Covariates (NaN if missing) and a target. A `binary` target is predicted as a probability."""

    X: Floats
    y: Floats
    binary: bool = False
    units: Ints | None = None
    weights: Floats | None = None

    def take(self, rows: Ints | Mask) -> "Sample":
        units = None if self.units is None else self.units[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.X[rows], self.y[rows], self.binary, units, weights)

    def weighted_by(self, factors: Floats) -> "Sample":
        return replace(self, weights=factors if self.weights is None else factors * self.weights)

    def resampled(self, rng: np.random.Generator) -> "Sample":
        """Rows drawn in proportion to their weights, for a model that takes none."""
        if self.weights is None or np.ptp(self.weights) == 0:
            return self
        rows = rng.choice(len(self.y), len(self.y), p=self.weights / self.weights.sum())
        return replace(self.take(rows), weights=None)

    def inner_folds(self, n_folds: int, rng: np.random.Generator, arm: Floats | None = None) -> Ints:
        """Folds with units whole, unless there is only one, and any `arm` and a binary target spread."""
        units = self.units if self.units is not None and np.ptp(self.units) else None
        events = self.y if self.binary else None
        arm, events = (events, None) if arm is None else (arm, events)
        strata = None if events is None else events.astype(np.intp)
        return assign_folds(len(self.y), n_folds, rng, arm=arm, strata=strata, units=units)

    def inner_splits(self, n_folds: int, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
        return splits(self.inner_folds(n_folds, rng))
