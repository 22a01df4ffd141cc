"""Sorting rows into groups by their prediction, within each fold."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import Rows
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.seeds import generator
from hte_dask.data import columns
from hte_dask.data.study import Study

_TRY_ANALYSIS = 'Use fewer groups, or group_on="analysis" to set the cuts on the analysed rows.'


def quantile_groups(
    score: Floats, cell: Ints, n_groups: int, setters: Ints, rows: Ints, tie_keys: Callable[[], Floats]
) -> Ints:
    """The group, from 0, of each of `rows`, cut at the quantiles of the `setters` in its cell.

    Quantiles interpolate linearly and a value on a cut goes down. Where a cut falls among equal scores,
    random `tie_keys` order them, so the order of the rows never matters.
    """
    sizes = np.bincount(cell[setters], minlength=cell.max() + 1)
    own = cell[rows]
    if not sizes[own].all():
        raise InputError(
            f"Some analysed rows share their fold and stratum with no row that sets the cuts. {_TRY_ANALYSIS}"
        )
    starts, last = np.cumsum(sizes) - sizes, np.maximum(sizes - 1, 0)[:, None]
    below, remainder = np.divmod(last * np.arange(1, n_groups), n_groups)
    low, high = (np.minimum(starts[:, None] + at, len(setters) - 1) for at in (below, np.minimum(below + 1, last)))
    share = remainder / n_groups

    order = setters[np.lexsort((score[setters], cell[setters]))]
    lower, upper = score[order[low]], score[order[high]]
    cuts = lower + share * (upper - lower)
    above = score[rows, None] > cuts[own]
    if (tied := (lower == upper) & (low < high)).any():
        key = tie_keys()
        order = setters[np.lexsort((key[setters], score[setters], cell[setters]))]
        key_cuts = np.where(tied, key[order[low]] + share * (key[order[high]] - key[order[low]]), np.inf)
        above |= (score[rows, None] == cuts[own]) & (key[rows, None] > key_cuts[own])
    return above.sum(axis=1)


@dataclass(frozen=True)
class Grouping:
    """How to group the analysed `rows` in any repetition."""

    n_groups: int
    rows: Ints
    setters: Ints
    strata: Ints | None
    note: str

    @classmethod
    def of(cls, study: Study, rows: Rows, n_groups: int, group_on: str, restrict_by: Any) -> "Grouping":
        most = min(100, len(rows.positions) // 2)
        if isinstance(n_groups, bool) or not isinstance(n_groups, Integral) or not 2 <= n_groups <= most:
            raise InputError(f"`n_groups` must be a whole number from 2 to {most}, not {n_groups!r}.")
        everyone = np.arange(len(study.y)), "all rows"
        choices = {
            "auto": everyone,
            "all": everyone,
            "train": (np.flatnonzero(study.train), "the training rows"),
            "analysis": (rows.positions, "the analysed rows"),
        }
        if group_on not in choices:
            raise unknown_name("group_on", group_on, choices)
        setters, name = choices[group_on]
        strata, within = None, "fold"
        if restrict_by is not None:
            column = columns.get_column(study.frame, restrict_by, "restrict_by")
            strata = columns.group_codes(column, "`restrict_by` column", np.isin(everyone[0], rows.positions))
            within = f"fold and {column.name!r}"
        return cls(int(n_groups), rows.positions, setters, strata, f"groups cut on {name}, within each {within}")

    def __call__(self, repetition: Repetition) -> Ints:
        cell = repetition.fold if self.strata is None else self.strata * (repetition.fold.max() + 1) + repetition.fold
        group = quantile_groups(
            repetition.ite,
            cell,
            self.n_groups,
            self.setters,
            self.rows,
            lambda: generator(*repetition.key, "ties").random(len(cell)),
        )
        sizes = np.bincount(group, minlength=self.n_groups)
        if sizes.min() < 2:
            raise InputError(
                f"Group {sizes.argmin() + 1} is {'a single row' if sizes.min() else 'empty'} in repetition "
                f"{repetition.key.number}. {_TRY_ANALYSIS}"
            )
        return group
