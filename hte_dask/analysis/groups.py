"""Sorting rows into groups by their prediction, within each fold."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import Rows
from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.seeds import generator
from hte_dask.data import columns
from hte_dask.stats.groups import quantile_groups, weighted_quantile_groups

_TRY_ANALYSIS = 'Use fewer groups, or group_on="analysis" to set the cuts on the analysed rows.'


@dataclass(frozen=True)
class Grouping:
    """How to group the analysed `rows` in any repetition."""

    n_groups: int
    rows: Ints
    setters: Ints
    strata: Ints | None
    counted: Mask
    weights: Floats | None
    note: str

    @classmethod
    def of(cls, source: Source, rows: Rows, n_groups: int, group_on: str, restrict_by: Any) -> "Grouping":
        study = source.study
        predicted = source.rows if isinstance(source, HeldOut) else study.counted
        most = min(100, len(rows.positions) // 2)
        if isinstance(n_groups, bool) or not isinstance(n_groups, Integral) or not 2 <= n_groups <= most:
            raise InputError(f"`n_groups` must be a whole number from 2 to {most}, not {n_groups!r}.")
        everyone = np.flatnonzero(predicted), "all rows" if predicted.all() else "all ranked rows"
        assigned = np.ones(len(predicted), bool) if study.d is None else ~np.isnan(study.d) | study.other_arm
        assigned[rows.positions] = True
        choices = {
            "auto": everyone
            if assigned[predicted].all()
            else (np.flatnonzero(assigned & predicted), "the rows with an arm"),
            "all": everyone,
            "train": (np.flatnonzero(study.train & predicted), "the training rows"),
            "analysis": (rows.positions, "the analysed rows"),
        }
        if group_on not in choices:
            raise unknown_name("group_on", group_on, choices)
        setters, name = choices[group_on]
        strata, within = None, "fold"
        if restrict_by is not None:
            column = columns.get_column(study.frame, restrict_by, "restrict_by")
            strata = columns.group_codes(
                column, "`restrict_by` column", np.isin(np.arange(len(study.y)), rows.positions)
            )
            within = f"fold and {column.name!r}"
        weights = study.design.weights
        if weights is not None:
            weights = weights * np.isin(np.arange(len(weights)), setters)
        return cls(
            int(n_groups),
            rows.positions,
            setters,
            strata,
            study.counted,
            weights,
            f"groups cut on {name}, within each {within}",
        )

    def __call__(self, repetition: Repetition) -> Ints:
        cell = repetition.fold if self.strata is None else self.strata * (repetition.fold.max() + 1) + repetition.fold
        everyone_sets = len(self.setters) == len(cell)
        if not (everyone_sets or np.bincount(cell[self.setters], minlength=cell.max() + 1)[cell[self.rows]].all()):
            raise InputError(
                f"Some analysed rows share their fold and stratum with no row that sets the cuts. {_TRY_ANALYSIS}"
            )

        def tie_keys() -> Floats:
            keys = np.zeros(len(cell))
            keys[self.counted] = generator(*repetition.key, "ties").random(self.counted.sum())
            return keys

        if self.weights is None:
            group = quantile_groups(repetition.ite, cell, self.n_groups, self.setters, self.rows, tie_keys)
        else:
            group = weighted_quantile_groups(repetition.ite, cell, self.n_groups, self.weights, tie_keys())[self.rows]
        sizes = np.bincount(group, minlength=self.n_groups)
        if sizes.min() < 2:
            raise InputError(
                f"Group {sizes.argmin() + 1} is {'a single row' if sizes.min() else 'empty'} in repetition "
                f"{repetition.key.number}. {_TRY_ANALYSIS}"
            )
        return group
