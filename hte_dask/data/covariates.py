"""Covariates as a matrix of floats, encoded the same way for new rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hte_dask.base import limits
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError, listing
from hte_dask.data import values
from hte_dask.data.columns import as_table, find_name


class Feature(NamedTuple):
    """One column of the matrix: a numeric covariate, or the indicator of one level of a categorical one."""

    covariate: str
    level: str | None = None

    def __str__(self) -> str:
        return self.covariate if self.level is None else f"{self.covariate}={self.level}"


@dataclass(frozen=True)
class Encoder:
    """The covariates seen at fitting. `levels` maps each name to its labels, or to None if numeric.

    Missing values are NaN. A covariate with two levels takes one column, for its second level, unless
    `every_level` is set. A level first seen later matches no indicator, or is missing if there is only one.
    """

    levels: dict[str, tuple[str, ...] | None]
    every_level: bool = False
    missing_codes: tuple[str, ...] = ()

    @property
    def features(self) -> list[Feature]:
        return [Feature(name, level) for name in self.levels for level in self._indicated(name)]

    def new_rows(self, data: Any) -> pd.DataFrame:
        """New rows as a frame, with the fit's codes for missing applied. A matrix's columns match by position."""
        frame = as_table(data)
        if isinstance(data, np.ndarray | list | tuple):
            if frame.shape[1] != len(self.levels):
                raise InputError(f"The matrix has {frame.shape[1]} columns, but the fit has {len(self.levels)}.")
            frame = frame.set_axis(list(self.levels), axis="columns")
        return values.without_codes(frame, self.missing_codes)

    def transform(self, data: Any) -> Floats:
        """Encode new rows, whose columns are matched by name."""
        frame = self.new_rows(data)
        columns = [frame[find_name(frame, name, "X")] for name in self.levels]
        parts = [
            values.numbers(column, "covariate") if levels is None else values.labels_of(column)
            for column, levels in zip(columns, self.levels.values(), strict=True)
        ]
        return self._assemble(parts, len(frame))

    def _indicated(self, name: str) -> Sequence[str | None]:
        levels = self.levels[name]
        if levels is None:
            return [None]
        return levels[1:] if len(levels) == 2 and not self.every_level else levels

    def _assemble(self, parts: Sequence[Any], n_rows: int) -> Floats:
        """Each part is a numeric column's values, or a categorical one's codes and labels."""
        width = len(self.features)
        limits.check_memory(
            f"Encoding {n_rows:,} rows of {width:,} columns",
            8 * n_rows * width,
            "Use fewer covariates or levels.",
        )
        matrix = np.empty((n_rows, width), order="F")
        start = 0
        for (name, levels), part in zip(self.levels.items(), parts, strict=True):
            n_indicated = len(self._indicated(name))
            block = matrix[:, start : start + n_indicated]
            start += n_indicated
            if levels is None:
                block[:, 0] = part
                continue
            codes, labels = part
            known = {values.label_key(level): at for at, level in enumerate(levels)}
            if new := [label for label in labels if values.label_key(label) not in known]:
                warnings.warn(f"Column {name!r} has levels that the fit never saw: {listing(new)}.", stacklevel=2)
            unseen = -1 if n_indicated == 1 else len(levels)
            level = np.array([known.get(values.label_key(label), unseen) for label in labels] + [-1])[codes]
            block[:] = level[:, None] == np.arange(len(levels))[-n_indicated:]
            block[level < 0] = np.nan
        return matrix


def encode_covariates(columns: Sequence[pd.Series], every_level: bool = False) -> tuple[Floats, Encoder]:
    """The rows-by-features matrix of `columns`, and the encoder that repeats it on new rows."""
    levels: dict[str, tuple[str, ...] | None] = {}
    parts: list[Any] = []
    for column in columns:
        numbers = values.numbers_or_none(column)
        if numbers is None:
            parts.append(values.labels_of(column))
            levels[column.name] = _checked_levels(column, *parts[-1])
        else:
            values.refuse_infinities(numbers, column.name)
            parts.append(numbers)
            levels[column.name] = None
    encoder = Encoder(levels, every_level, tuple(columns[0].attrs.get(values.OWN_MISSING_CODES, ())))
    return encoder._assemble(parts, len(columns[0])), encoder


def refuse_copies(X: Floats, encoder: Encoder, train: Mask, targets: Mapping[str, Floats | None], role: str) -> None:
    """Refuse a column of `X` that equals one of the `targets`, or its complement, on the `train` rows."""
    rows = np.flatnonzero(train)
    for word, target in targets.items():
        if target is None:
            continue
        for copy in (target, 1 - target):
            for at in np.flatnonzero((X[rows[:50]] == copy[rows[:50], None]).all(axis=0)):
                if np.array_equal(X[rows, at], copy[rows]):
                    name = encoder.features[at].covariate
                    raise InputError(f"The {role} {name!r} repeats the {word}. Remove it from the {role}s.")


def _checked_levels(column: pd.Series, codes: Ints, labels: list[str]) -> tuple[str, ...]:
    n_present = (codes >= 0).sum()
    if len(labels) > max(20, n_present / 2):
        raise InputError(
            f"Column {column.name!r} has {len(labels):,} different texts in {n_present:,} rows, so it looks like "
            "an identifier. Leave it out of the covariates."
        )
    if len(labels) > limits.MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has {len(labels):,} levels; the limit is {limits.MAX_LEVELS:,}. "
            "Merge rare levels, or leave it out."
        )
    return tuple(labels)
