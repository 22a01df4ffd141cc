"""Look values up among the edges of their bins."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point


@entry_point
def find_codes(values: Floats, edges: Floats, missing_code: int, codes: Ints) -> None:
    """Count the 255 sorted edges below each value, without the branches that slow `np.searchsorted`."""
    for i in range(len(values)):
        code = np.uint64(0)
        for bit in range(7, -1, -1):
            step = np.uint64(1 << bit)
            code += step * np.uint64(not values[i] <= edges[code + step - np.uint64(1)])
        codes[i] = missing_code if np.isnan(values[i]) else np.int64(code)
