"""Whether a set of rows is so few people that naming it could single one out."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.data.study import Study

FEWEST_PEOPLE = 10
_SAMPLED_FOR_MODE = 200


class People(NamedTuple):
    """Each row is a person, unless the `units` are known to be. One cluster could be a person too."""

    units: Ints | None
    are_people: bool

    @classmethod
    def of(cls, study: Study, rows: Ints | Mask) -> Self:
        units = study.design.units
        return cls(None if units is None else units[rows], study.roles["individual_id"] is not None)

    def are_few(self, members: Mask) -> bool:
        if members.sum() < FEWEST_PEOPLE:
            return True
        if self.units is None:
            return False
        return len(np.bincount(self.units[members]).nonzero()[0]) < (FEWEST_PEOPLE if self.are_people else 2)

    def singled_out_by(self, columns: Mapping[str, Floats], levels: set[str]) -> frozenset[str]:
        """The `levels` that few people hold, and the other columns in which few have a value, or an unusual one."""
        return frozenset(
            name for name, x in columns.items() if (self.are_few(x == 1) if name in levels else self._few_differ(x))
        )

    def _few_differ(self, x: Floats) -> bool:
        present = ~np.isnan(x)
        if self.are_few(present):
            return True
        # A value that all but a few have is the median of any sample.
        sample = np.sort(x[present][:: max(present.sum() // _SAMPLED_FOR_MODE, 1)])
        unusual = present & (x != sample[len(sample) // 2])
        return bool(unusual.any()) and self.are_few(unusual)
