"""Where some rows have no counterpart in the other arm: the effect that the data support, and honest errors."""

from dataclasses import replace

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.causal.assignment import Assignment
from hte_dask.data.covariates import Feature
from hte_dask.data.people import FEWEST_PEOPLE
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.stats.estimate import Estimate

_MOST_MARKS = 2
_STANDS_OUT = 0.5


def overlap_scores(y: Floats, assignment: Assignment, untreated: Floats, treated: Floats) -> tuple[Floats, Floats]:
    """The numerator and denominator of `ato`, the average effect with weights p (1 - p). Nothing is divided by p."""
    p = assignment.unbounded
    contrast = assignment.d - p
    return contrast * (y - p * treated - (1 - p) * untreated), contrast**2


def extrapolation(y: Floats, assignment: Assignment) -> Floats:
    """Rows by arms: the error of an outcome that no similar row shows, taken as the outcome's standard deviation."""
    design = assignment.design
    return assignment.lacks_arm.T * np.sqrt(design.mean((y - design.mean(y)) ** 2))


def widened(estimate: Estimate, errors: Floats) -> Estimate:
    """With further `errors` in quadrature. The influence is scaled, so that whatever is made from it follows."""
    assert estimate.influence is not None
    lengths = np.linalg.norm(estimate.influence, axis=0)
    factors = np.hypot(estimate.std_error, errors) / np.where(lengths > 0, lengths, np.inf)
    return replace(estimate, influence=estimate.influence * factors, errors=None)


def what_sets_apart(members: Mask, X: Floats, features: list[Feature]) -> list[str]:
    """The covariates in which the `members` differ most from the other rows. No value or level is named."""
    if not X.size or min(members.sum(), (~members).sum()) < FEWEST_PEOPLE:
        return []
    X = Preprocessor.fit(X)(X)[:, : len(features)]
    gaps = (X[members].mean(axis=0) - X[~members].mean(axis=0)) / np.maximum(X.std(axis=0), 1e-12)
    marks = [
        ("" if features[at].level else "high " if gaps[at] > 0 else "low ") + features[at].covariate
        for at in np.argsort(-np.abs(gaps))
        if abs(gaps[at]) > _STANDS_OUT
    ]
    return list(dict.fromkeys(marks))[:_MOST_MARKS]
