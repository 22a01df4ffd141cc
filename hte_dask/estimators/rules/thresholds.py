"""Move the thresholds that rules use to wherever within their bins the effect steps.

With enough rows, a threshold that misses the step by part of a bin would earn a second, nearly equal rule.
"""

from dataclasses import replace

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.estimators.rules.grid import Grid, Path, Target
from hte_dask.forest.binning import encode
from hte_dask.stats.regression import least_squares


def sharpen(target: Target, X: Floats, paths: list[Path]) -> Grid:
    """The grid with those edges moved that gain more than chance would; itself if none does. `X` has its rows."""
    grid, terms, n_rows = target.grid, [(), *paths], len(X)
    holds = grid.masks(terms).T.astype(float)
    slopes = least_squares(holds, target.effects, target.weights)
    noise = max(np.average((target.effects - holds @ slopes) ** 2, weights=target.weights), 1e-9)
    for boundary in sorted({cut // 2 for path in paths for cut in path}):
        at, code = grid.column_of[boundary], grid.code_of[boundary]
        column = grid.columns[at]
        x, place = X[:, column.covariate], code - column.offset
        if not 0 <= place < len(column.edges):
            continue
        rows = np.flatnonzero(np.isin(grid.codes[at], (code, code + 1)) & ~np.isnan(x))
        rows = rows[np.argsort(x[rows], kind="stable")]
        near, misfits = replace(grid, codes=grid.codes[:, rows]), []
        for side in (code, code + 1):
            near.codes[at] = side
            misfits.append(target.weights[rows] * (target.effects[rows] - slopes @ near.masks(terms)) ** 2)
        # The misfit when the first 0, 1, 2... of these rows lie below the edge.
        totals, x = np.append(0, np.cumsum(misfits[0] - misfits[1])), x[rows]
        if not len(steps := np.flatnonzero(x[1:] > x[:-1]) + 1):
            continue
        best = steps[totals[steps].argmin()]
        if totals[x.searchsorted(column.edges[place], "right")] - totals[best] > 2 * np.log(n_rows) * noise:
            edges, columns, codes = column.edges.copy(), grid.columns.copy(), grid.codes.copy()
            edges[place] = x[best - 1]
            columns[at] = replace(column, edges=edges)
            codes[at] = encode([columns[at]], X)[0]
            grid = replace(grid, columns=columns, codes=codes)
    return grid
