"""Look values up among the edges of their bins."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point


@entry_point
def find_codes(by_column: Floats, all_edges: Floats, missing_codes: Ints, all_codes: Ints) -> None:
    """Count its column's 255 sorted edges below each value, without the branches that slow `np.searchsorted`."""
    for column in range(len(by_column)):
        values, edges, codes = by_column[column], all_edges[column], all_codes[column]
        for i in range(len(values)):
            code = np.uint64(0)
            for bit in range(7, -1, -1):
                step = np.uint64(1 << bit)
                code += step * np.uint64(not values[i] <= edges[code + step - np.uint64(1)])
            codes[i] = missing_codes[column] if np.isnan(values[i]) else np.int64(code)
