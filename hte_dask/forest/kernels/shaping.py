"""For each column, the line, step or kink that fits a residual best, from the histograms of the split search."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point, kernel, signed
from hte_dask.forest.kernels.splitting import fill_histogram

LINE, STEP, KINK = range(3)
_FEWEST_ROWS = 8  # on either side of a knot; twice as many for an effect


@kernel
def _best_shape(pulls: Floats, sizes: Floats, values: Floats, least_share: float, price: float, found: Floats) -> None:
    """Write the fall in the sum of squares less the `price` of a knot, the shape, and the last code before its knot.

    Each code has its value, and the sums over its rows of multiplier times residual and of the multiplier squared.
    """
    size = pull = centre = spread = tilt = 0.0
    for code in range(len(values)):
        size, pull, centre = size + sizes[code], pull + pulls[code], centre + sizes[code] * values[code]
    centre, level = centre / size, pull / size
    for code in range(len(values)):
        x = values[code] - centre
        spread, tilt = spread + sizes[code] * x * x, tilt + pulls[code] * x
    found[0], found[1], found[2] = 0, LINE, 0
    if not spread > 1e-9 * size:
        return
    slope = tilt / spread
    found[0] = tilt * slope
    # Sums over the codes above the knot, and then those of the hinge u = max(x - knot, 0).
    above = above_x = above_xx = left_over = left_over_x = 0.0
    for code in range(len(values) - 1, 0, -1):
        if sizes[code] == 0:
            continue
        x, knot = values[code] - centre, values[code - 1] - centre
        above, above_x, above_xx = above + sizes[code], above_x + sizes[code] * x, above_xx + sizes[code] * x * x
        own = pulls[code] - level * sizes[code]
        left_over, left_over_x = left_over + own, left_over_x + own * x
        if min(above, size - above) < least_share * size:
            continue
        gain = left_over * left_over * size / (above * (size - above)) - price
        if gain > found[0] * (1 + 1e-5):
            found[0], found[1], found[2] = gain, STEP, code - 1
        u, ux = above_x - knot * above, above_xx - knot * above_x
        room = ux - knot * u - u * u / size - ux * ux / spread
        if room > 1e-5 * spread:
            gain = (left_over_x - knot * left_over - slope * ux) ** 2 / room + tilt * slope - 1.5 * price
            if gain > found[0] * (1 + 1e-5):
                found[0], found[1], found[2] = gain, KINK, code - 1


@entry_point
def find_shapes(
    by_row: Ints,
    n_codes: Ints,
    values: Floats,
    columns: Ints,
    multiplier: Floats,
    residual: Floats,
    contrast: Floats,
    price: float,
    rows: Ints,
    terms: Floats,
    histogram: Floats,
    found: Floats,
) -> None:
    """Fill `found[0]` for shapes of the `columns` times the `multiplier`, and any `found[1]` times `contrast` too.

    `rows`, `terms` and an empty `histogram` are working memory.
    """
    n_rows, last = np.uint64(0), len(columns) - 1
    for row in range(len(residual)):
        first, second = multiplier[row], multiplier[row] * contrast[row]
        rows[n_rows], term = row, terms[n_rows]
        term[0], term[1], term[2], term[3] = first * residual[row], first**2, second * residual[row], second**2
        n_rows += np.uint64(first != 0)
    for at in range(0, len(columns), 4):
        four = (columns[at], columns[min(at + 1, last)], columns[min(at + 2, last)], columns[min(at + 3, last)])
        fill_histogram(by_row, rows[:n_rows], four, terms, histogram)
        for k in range(min(4, len(columns) - at)):
            count, sums = signed(n_codes[four[k]]), histogram[:, k]
            for part in range(len(found)):
                pulls, sizes, share = sums[:, 2 * part], sums[:, 2 * part + 1], (1 + part) * _FEWEST_ROWS / n_rows
                _best_shape(pulls, sizes, values[four[k], :count], share, price, found[part, at + k])
            for code in range(count):
                sums[code, 0] = sums[code, 1] = sums[code, 2] = sums[code, 3] = 0
