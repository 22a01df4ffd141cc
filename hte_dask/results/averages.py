"""A table of average effects, which knows the rows that have no counterpart in the other arm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Ints, Mask
from hte_dask.causal.assignment import Assignment
from hte_dask.data.study import Study
from hte_dask.results.stacked import JointResult


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Averages(JointResult):
    """`overlap_fields` gives these fields.

    Attributes
    ----------
    poor_overlap
        Whether too many rows have no counterpart. The table then leads with `ato`, and `ate` has a wide interval.
    no_counterpart
        For each row of the data, whether it was analysed and has next to no chance of being in one of the arms.
    """

    poor_overlap: bool
    no_counterpart: pd.Series


def overlap_fields(study: Study, rows: Mask | Ints, assignment: Assignment) -> dict[str, Any]:
    """`assignment` is that of the `rows`."""
    marked = np.zeros(len(study.y), bool)
    marked[rows] = assignment.lacks_arm.any(axis=0)
    return {
        "poor_overlap": assignment.poor_overlap,
        "no_counterpart": pd.Series(marked, study.frame.index, name="no_counterpart"),
    }
