"""Covariates as a matrix of floats, encoded the same way for new rows."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hte_dask.base import limits
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError, listing
from hte_dask.data import codebook, values
from hte_dask.data.columns import as_table
from hte_dask.data.files import find_name, matching_names
from hte_dask.data.missing import missing_for_new_rows, without_codes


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
    `codes` holds the file's code behind each level, by which new rows may give it too.
    """

    levels: dict[str, tuple[str, ...] | None]
    every_level: bool = False
    missing_codes: dict[str, list[str]] = field(default_factory=dict)
    codes: dict[str, list[codebook.Code]] = field(default_factory=dict)

    @property
    def features(self) -> list[Feature]:
        return [Feature(name, level) for name in self.levels for level in self._indicated(name)]

    def new_rows(self, data: Any) -> pd.DataFrame:
        """New rows as a frame, with the fit's missing codes and levels. A matrix's columns match by position."""
        frame = as_table(data)
        if isinstance(data, np.ndarray | list | tuple):
            if frame.shape[1] != len(self.levels):
                raise InputError(f"The matrix has {frame.shape[1]} columns, but the fit has {len(self.levels)}.")
            frame = frame.set_axis(list(self.levels), axis="columns")
        coded = {own: codes for name, codes in self.missing_codes.items() for own in matching_names(frame, name)}
        frame = without_codes(frame, coded)
        for name in self.codes:
            for own in matching_names(frame, name):
                frame[own] = self._respelt(frame[own], name)
        return frame

    def transform(self, data: Any) -> Floats:
        """Encode new rows, whose columns are matched by name."""
        frame = self.new_rows(data)
        columns = [frame[find_name(frame, name, "X")] for name in self.levels]
        parts = [
            values.numbers(column, "covariate") if levels is None else values.labels_of(column)
            for column, levels in zip(columns, self.levels.values(), strict=True)
        ]
        return self._assemble(parts, len(frame))

    def _respelt(self, column: pd.Series, name: str) -> pd.Series:
        """The column with the fit's spelling of a level that it gives as a code: 1 for "north", or for "01"."""
        levels = self.levels[name] or ()
        rows, labels = values.labels_of(column)
        known, uses = set(map(values.label_key, levels)), Counter(filter(pd.notna, self.codes[name]))
        by_code = {code: level for code, level in zip(self.codes[name], levels, strict=True) if uses[code] == 1}
        # Another file may give the same code to another label, so only bare codes are looked up.
        respelt = [
            label if values.label_key(label) in known else by_code.get(label) or by_code.get(values.parse_number(label))
            for label in labels
        ]
        if all(new in (None, label) for new, label in zip(respelt, labels, strict=True)):
            return column
        cells = np.array([*(new or label for new, label in zip(respelt, labels, strict=True)), None], dtype=object)
        return pd.Series(cells[rows], column.index, "category", column.name)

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
            exact = {level: at for at, level in enumerate(levels)}
            found = [exact.get(label, known.get(values.label_key(label))) for label in labels]
            if new := [label for label, at in zip(labels, found, strict=True) if at is None]:
                warnings.warn(f"Column {name!r} has levels that the fit never saw: {listing(new)}.", stacklevel=2)
            unseen = -1 if n_indicated == 1 else len(levels)
            level = np.array([unseen if at is None else at for at in found] + [-1])[codes]
            block[:] = level[:, None] == np.arange(len(levels))[-n_indicated:]
            block[level < 0] = np.nan
        return matrix


def encode_covariates(columns: Sequence[pd.Series], every_level: bool = False) -> tuple[Floats, Encoder]:
    """The rows-by-features matrix of `columns`, and the encoder that repeats it on new rows.

    For learners, levels are alphabetical, so that every file format gives one matrix. With `every_level`, which is
    for describing, they are in their natural order.
    """
    values.refuse_codes_apart(numeric_among(columns))
    levels: dict[str, tuple[str, ...] | None] = {}
    parts: list[Any] = []
    codes = {}
    for column in columns:
        numbers = values.numbers_or_none(column)
        if numbers is None:
            parts.append(values.ordered_levels(column) if every_level else values.labels_of(column))
            levels[column.name] = _checked_levels(column, *parts[-1])
            codes[column.name] = values.codes_of(column, parts[-1][1])
        else:
            values.refuse_extremes(numbers, column)
            parts.append(numbers)
            levels[column.name] = None
    encoder = Encoder(levels, every_level, missing_for_new_rows(columns), codes)
    return encoder._assemble(parts, len(columns[0])), encoder


def numeric_among(covariates: Sequence[pd.Series]) -> list[pd.Series]:
    """Those that are stored as numbers. In the others, "Don't know" is a level like any."""
    return [column for column in covariates if pd.api.types.is_numeric_dtype(column)]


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
            "an identifier. Leave it out of the covariates; pairs or clusters belong in `strata` or `se_cluster_id`."
        )
    if len(labels) > limits.MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has {len(labels):,} levels; the limit is {limits.MAX_LEVELS:,}. "
            "Merge rare levels or leave it out; pairs or clusters belong in `strata` or `se_cluster_id`."
        )
    return tuple(labels)
