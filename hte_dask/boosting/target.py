"""What a boosted model is fitted to."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.stats.glm import Family


class Target(NamedTuple):
    """An outcome `y` that is standardised or 0/1, with weights that average 1 and any units, counted from 0.

    With a treatment `d` and its `contrast`, which is d less its probability, the model has an effect too.
    """

    y: Floats
    family: Family
    weights: Floats
    units: Ints | None = None
    d: Floats | None = None
    contrast: Floats | None = None

    def take(self, rows: Ints) -> "Target":
        units = None if self.units is None else self.units[rows]
        d, contrast = (None if each is None else each[rows] for each in (self.d, self.contrast))
        return Target(self.y[rows], self.family, self.weights[rows], units, d, contrast)

    @property
    def treatment(self) -> Floats | float:
        return 0.0 if self.d is None else self.d

    @property
    def multipliers(self) -> list[Floats]:
        """What the outcome's part of the model is multiplied by, and then the effect's."""
        return [np.ones(len(self.y)), *([] if self.contrast is None else [self.contrast])]
