"""The error that a forest and its boosted models share, which neither their noise nor their disagreement shows.

Both shrink what is faint, and flatten the covariates' tails. docs/forests.md has the formula, whose constants were
chosen by simulation; `benchmarks/effects.py random` checks them.
"""

from dataclasses import dataclass

import numpy as np

from hte_dask.base.arrays import Floats

# Shrinkage biases most where the estimates' spread is this many errors of their mean: plain to see, but not yet sharp.
_HALF_RESOLVED = 6
# Squared standard scores: the edge of a uniform covariate, and the most that one outlier counts for.
_TAIL, _FAR_TAIL = 3, 9


@dataclass(frozen=True, eq=False)
class Unseen:
    """What sets the size of that error.

    Attributes
    ----------
    level_error
        The standard error of the mean over all rows, which no row's can be below.
    spread
        The standard deviation of the held-out estimates.
    centre, scale
        Those of each covariate, over the `n_units` rows or clusters of the training data.
    """

    level_error: float
    spread: float
    n_units: int
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, estimates: Floats, level_error: float, X: Floats, n_units: int) -> "Unseen":
        scale = X.std(axis=0)
        return cls(level_error, float(estimates.std()), n_units, X.mean(axis=0), np.where(scale > 0, scale, np.inf))

    def added_to(self, seen: Floats, boosted_error: Floats, share: float, X: Floats) -> Floats:
        """The standard errors at `X`, given the variance that is `seen` and the boosted models' error and `share`."""
        level = self.level_error
        resolved = self.spread**2 / (self.spread**2 + (_HALF_RESOLVED * level) ** 2 or 1)
        blurred = 4 * resolved * (1 - resolved)
        # With all the weight, the boosted models have no forest to disagree with, however sharp they seem.
        shrunk = (1.25 * blurred + (1 - blurred) * resolved * share**4) * boosted_error**2
        # No test can rule out variation below a size that falls with the fourth root of the rows.
        faint = level**2 * np.sqrt(self.n_units / 600)
        tails = (((X - self.centre) / self.scale) ** 2).clip(_TAIL, _FAR_TAIL).mean(axis=1) - _TAIL
        flattened = tails * level * (15 * level + 3 * self.spread)
        return np.maximum(np.sqrt(seen / 2 + shrunk + faint + flattened), level)
