"""The `controls` of an analysis, as columns and as fixed effects."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints
from hte_dask.data import columns, values
from hte_dask.data.covariates import encode_covariates, refuse_copies
from hte_dask.data.rows import is_present

USE_SUBSET = 'Choose the rows that have it with `subset=`, such as "complete".'
# More levels than this are absorbed; fewer are columns, whose leverage the variance then sees.
_MOST_INDICATORS = 20


class Controls(NamedTuple):
    """Centred `columns`, the codes of the absorbed `factors`, and how each control was coded."""

    columns: Floats
    factors: list[Ints]
    notes: list[str]


def code_controls(given: Sequence[pd.Series], n_rows: int, targets: Mapping[str, Floats]) -> Controls:
    """`given` and the `targets`, which no control may repeat, are those of the analysed rows."""
    kept, factors, codings = [], [], []
    for column in given:
        columns.require_present(~is_present(column), column.name, "control", USE_SUBSET)
        if not _holds_labels(column):
            kept.append(column)
            codings.append(f"{column.name} as a number")
            continue
        codes, labels = values.labels_of(column)
        codings.append(f"{column.name} as fixed effects of {len(labels):,} levels")
        if len(labels) > _MOST_INDICATORS:
            factors.append(codes)
        else:
            kept.append(
                pd.Series(pd.Categorical.from_codes(codes, [f"level {label}" for label in labels]), name=column.name)
            )
    matrix: Floats = np.empty((n_rows, 0))
    if kept:
        matrix, encoder = encode_covariates(kept)
        refuse_copies(matrix, encoder, np.ones(n_rows, bool), targets, "control")
        matrix = (matrix - matrix.mean(axis=0)) * (np.ptp(matrix, axis=0) > 0)
    return Controls(matrix, factors, [f"Controls: {'; '.join(codings)}."] * bool(codings))


def _holds_labels(column: pd.Series) -> bool:
    """Whole numbers that are written as text and repeat are labels, such as a school's."""
    numbers = values.numbers_or_none(column)
    if numbers is None or column.dtype.kind != "O":
        return numbers is None
    is_digits = all(label.isdigit() for label in values.labels_of(column)[1])
    return is_digits and len(np.unique(numbers)) <= len(numbers) / 2
