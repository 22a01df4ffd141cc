"""For each column, the line, step or kink that fits a residual best, from the histograms of the split search."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point, kernel, signed
from hte_dask.forest.kernels.splitting import fill_histogram

LINE, STEP, KINK = range(3)
_TIE = 1 + 1e-5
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
    slope, per_size, per_spread, least = tilt / spread, 1 / size, 1 / spread, least_share * size
    found[0] = tilt * slope
    # Sums over the codes above the knot, and then those of the hinge u = max(x - knot, 0).
    above = above_x = above_xx = left_over = left_over_x = 0.0
    to_beat, kink_price = found[0] * _TIE, 1.5 * price - tilt * slope
    for code in range(len(values) - 1, 0, -1):
        x, knot = values[code] - centre, values[code - 1] - centre
        above, above_x, above_xx = above + sizes[code], above_x + sizes[code] * x, above_xx + sizes[code] * x * x
        own = pulls[code] - level * sizes[code]
        left_over, left_over_x = left_over + own, left_over_x + own * x
        u, ux = above_x - knot * above, above_xx - knot * above_x
        # A gain is a fit over a room. It seldom wins, so it is compared without the slow division.
        step_fit, step_room = left_over * left_over, above * (size - above) * per_size
        kink_fit = (left_over_x - knot * left_over - slope * ux) ** 2
        kink_room = ux - knot * u - u * u * per_size - ux * ux * per_spread
        if step_fit > (to_beat + price) * step_room or kink_fit > (to_beat + kink_price) * kink_room:
            if sizes[code] == 0 or min(above, size - above) < least:
                continue
            if step_fit / step_room - price > to_beat:
                found[0], found[1], found[2] = step_fit / step_room - price, STEP, code - 1
            if kink_room > 1e-5 * spread and kink_fit / kink_room - kink_price > found[0] * _TIE:
                found[0], found[1], found[2] = kink_fit / kink_room - kink_price, KINK, code - 1
            to_beat = found[0] * _TIE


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
