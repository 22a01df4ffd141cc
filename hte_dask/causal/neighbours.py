"""Whether a row's arm goes with that of its nearest neighbour in the covariates."""

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.learners.preprocessing import Preprocessor

_ROWS_ASKED = 200
_FEWEST_SEARCHED, _MOST_SEARCHED = 1_000, 20_000
_MOST_COLUMNS = 100
# The rank of a neighbour that is near, but too far to be the same person or the matched one.
_FARTHER = 10
_LEAST_CORRELATION = 0.3


def neighbour_agreement(X: Floats, d: Floats, p: Floats, rng: np.random.Generator, level: float) -> int:
    """1 if nearest neighbours plainly share their arms, -1 if they plainly differ, and otherwise 0.

    A propensity that varies smoothly makes all near rows agree, so the nearest must also beat a farther one.
    """
    if not X.size or len(X) < 5 * _FARTHER:
        return 0
    X = X[:, :_MOST_COLUMNS]
    size = int(np.clip(len(X) // 100, _FEWEST_SEARCHED, _MOST_SEARCHED))
    rows = rng.permutation(len(X))
    if len(X) > size:
        # A thin slice of the most varied covariate keeps twins together, where a random sample would part them.
        column = X[rows, np.argmax([len(np.unique(each)) for each in X[rows[:_FEWEST_SEARCHED]].T])]
        middle = np.sort(column[:_FEWEST_SEARCHED])[_FEWEST_SEARCHED // 4]
        rows = rows[np.sort(np.argpartition(np.abs(column - middle), size)[:size])]
    points = Preprocessor.fit(X[rows])(X[rows]).astype(np.float32)
    asked = np.arange(min(_ROWS_ASKED, len(rows)))
    distances = np.einsum("ij,ij->i", points, points) - 2 * points[asked] @ points.T
    distances[asked, asked] = np.inf
    nearest, farther = distances.argmin(axis=1), np.argpartition(distances, _FARTHER, axis=1)[:, _FARTHER]
    residual, variance = (d - p)[rows], (p * (1 - p))[rows]
    first, second = np.unique(np.sort([asked, nearest], axis=0), axis=1)
    total, spread = residual[first] @ residual[second], variance[first] @ variance[second]
    correlation = total / np.sqrt(variance[first] * variance[second]).sum()
    smooth = residual[asked] @ residual[farther] / np.sqrt(variance[asked] * variance[farther]).sum()
    # Bernstein's inequality, which also holds for a rare arm.
    largest = np.maximum(p, 1 - p).max() ** 2
    chance = 2 * np.exp(-(total**2) / 2 / (spread + largest * abs(total) / 3))
    if chance > level:
        return 0
    return int(correlation - max(smooth, 0) > 1.5 * _LEAST_CORRELATION) - int(correlation < -_LEAST_CORRELATION)
