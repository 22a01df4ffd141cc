"""The two loops of the exact search for a policy tree. Sums are whole numbers, so they are exact and vectorise.

A row's `values` are 1, which counts it, and then each arm's reward less the first arm's.
"""

from hte_dask.base.arrays import Ints
from hte_dask.forest.kernels.compiling import entry_point

# Below any sum of rewards, and eight of them do not overflow.
IMPOSSIBLE = -(2**58)


@entry_point
def sum_below(first: Ints, second: Ints, bins: Ints, values: Ints, starts: Ints, sums: Ints) -> None:
    """Add to `sums[a, b, :, cut]` the values of the rows with `first` <= a and `second` <= b that are below the cut.

    `bins` is rows by columns, numbered through all the columns; each column's begin at its entry of `starts`.
    """
    n_first, n_second, n_values, n_cuts = sums.shape
    for row in range(len(bins)):
        for at in range(n_values):
            line, value = sums[first[row], second[row], at], values[row, at]
            for column in range(bins.shape[1]):
                line[bins[row, column]] += value
    for a in range(n_first):
        for b in range(n_second):
            for at in range(n_values):
                line = sums[a, b, at]
                for column in range(len(starts) - 1):
                    passed, own = 0, line[starts[column] : starts[column + 1]]
                    for cut in range(len(own)):
                        passed += own[cut]
                        own[cut] = passed
                if b:
                    for cut in range(n_cuts):
                        line[cut] += sums[a, b - 1, at, cut]
        for b in range(n_second if a else 0):
            for at in range(n_values):
                for cut in range(n_cuts):
                    sums[a, b, at, cut] += sums[a - 1, b, at, cut]


@entry_point
def value_cells(sums: Ints, min_leaf: int, work: Ints, found: Ints) -> None:
    """Fill `found[a, side, b, side]` with that cell's best reward as one leaf and as two. `work` is 3 by cuts."""
    n_first, n_second, n_values, n_cuts = sums.shape
    line, below, above = work[0], work[1], work[2]
    for a in range(n_first):
        for b in range(n_second):
            for cell in range(4):
                above_a, above_b = cell // 2, cell % 2
                leaf, stump, total = 0, IMPOSSIBLE, 0
                # The count comes last, and so stays in `line` and `total`.
                for at in range(n_values - 1, -1, -1):
                    both, only_a, only_b, every = sums[a, b, at], sums[a, -1, at], sums[-1, b, at], sums[-1, -1, at]
                    for cut in range(n_cuts):
                        low, whole = both[cut], only_b[cut]
                        if above_b:
                            low, whole = only_a[cut] - low, every[cut] - whole
                        line[cut] = whole - low if above_a else low
                    total = line[-1]
                    if at:
                        leaf, fresh = max(leaf, total), at == n_values - 1
                        for cut in range(n_cuts):
                            below[cut] = max(0 if fresh else below[cut], line[cut])
                            above[cut] = max(0 if fresh else above[cut], total - line[cut])
                for cut in range(n_cuts):
                    fits = (line[cut] >= min_leaf) & (total - line[cut] >= min_leaf)
                    stump = max(stump, below[cut] + above[cut] if fits else IMPOSSIBLE)
                found[a, above_a, b, above_b, 0] = leaf if total >= min_leaf else IMPOSSIBLE
                found[a, above_a, b, above_b, 1] = stump
