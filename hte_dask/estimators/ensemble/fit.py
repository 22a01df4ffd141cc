"""What the ensemble returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.overlap import overlaps_poorly
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.stored import Location, StoredFit, report_unusable
from hte_dask.analysis.summary import summary
from hte_dask.base import limits
from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.results.summary import Summary
from hte_dask.store.records import Unusable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Fit(StoredFit):
    """Repeated out-of-fold predictions. It holds none of them in memory; each analysis reads them in turn."""

    # The options as given, since a store cannot keep the Python objects among them.
    objects: dict[str, Any] = field(default_factory=dict)

    @property
    def poor_overlap(self) -> bool:
        """Whether too many rows have no counterpart in the other arm; see `hte_dask.overlap`."""
        return overlaps_poorly(self)

    def summary(self, **options: Any) -> Summary:
        """See `hte_dask.summary`."""
        return summary(self, **options)

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        return self.summary().tidy(level)

    def plot(self, ax: "Axes | None" = None, *, level: float | None = None) -> "Axes":
        return self.summary().at_level(level).plot(ax)


def as_fit(source: Fit | Location) -> Fit:
    if not isinstance(source, Fit | str | os.PathLike):
        raise InputError(f"Expected a fit or a store's path, not {type(source).__name__}.")
    return source if isinstance(source, Fit) else Fit.open(source)


def ite(
    fit: Fit | Location, repetitions: int | Sequence[int] | slice | None = None, **which: Unpack[ComparisonOptions]
) -> pd.DataFrame:
    """Each row's predicted effect (or outcome), one column per finished repetition, on the caller's index.

    `repetitions` picks columns, counting from 0. Analyse them one at a time, as `gates` does: inference on
    their average over repetitions is not valid. In a fit of several arms or outcomes, choose with `arm` and `outcome`;
    `control` sets that arm against any other.
    """
    check_keywords(which, ComparisonOptions)
    fit = as_fit(fit).select(**which)
    slots = fit.slots
    try:
        columns = np.atleast_1d(np.arange(len(slots))[slice(None) if repetitions is None else repetitions])
    except IndexError:
        raise InputError(f"`repetitions` must be positions from 0 to {len(slots) - 1}, not {repetitions!r}.") from None
    n_rows = len(fit.study.y)
    limits.check_memory("That table", 8 * n_rows * len(columns), "Pick fewer with `repetitions=`.")
    table, unusable = np.empty((len(columns), n_rows)), []
    kept: list[int] = []
    for column in columns.tolist():
        found = slots[column].read()
        if not isinstance(found, Unusable):
            table[len(kept)] = (
                found["ite"] if fit.pick is None else fit.pick(Repetition.of(slots[column].key, found)).ite
            )
            kept.append(column)
        else:
            unusable.append(found)
    report_unusable(unusable, len(columns))
    names = pd.Index(kept, name="repetition")
    return pd.DataFrame(table[: len(kept)].T, index=fit.study.frame.index, columns=names, copy=False)
