"""The fold splitter that every estimator uses."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints


def assign_folds(
    n_rows: int,
    n_folds: int,
    rng: np.random.Generator,
    *,
    arm: Floats | Ints | None = None,
    strata: Ints | None = None,
    units: Ints | None = None,
) -> Ints:
    """A random fold from 0 for each row, with `units` whole and `arm` and `strata` spread evenly.

    Units are dealt to the folds in turn, sorted so that those with control rows (`arm` 0) are adjacent, and
    so are those with treated rows (`arm` 1). An arm that lies in k units therefore reaches min(k, n_folds)
    folds. Rows whose `arm` is NaN count for neither.
    """
    unit = np.arange(n_rows) if units is None else np.unique(units, return_inverse=True)[1]
    n_units = int(unit.max()) + 1
    keys = []
    if strata is not None:
        stratum = np.full(n_units, strata.max())
        np.minimum.at(stratum, unit, strata)
        keys.append(stratum)
    if arm is not None:
        has_control, has_treated = (np.bincount(unit[arm == value], minlength=n_units) > 0 for value in (0, 1))
        keys.append(np.where(has_control, has_treated, 3 - has_treated))
    order = rng.permutation(n_units)
    if keys:
        order = order[np.lexsort([key[order] for key in keys])]
    fold = np.empty(n_units, np.intp)
    fold[order] = rng.permutation(n_folds)[np.arange(n_units) % n_folds]
    return fold[unit]


def splits(folds: Ints) -> list[tuple[Ints, Ints]]:
    """The training and held-out positions of each fold that has rows."""
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
