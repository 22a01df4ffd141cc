"""Stepwise selection of a GLM's columns by AIC, in both directions from the full model."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from hte_dask.base.arrays import Floats, Mask
from hte_dask.stats.glm import Family, fit_glm, glm_derivatives, glm_loss


class _Model(NamedTuple):
    chosen: Mask
    coefficients: Floats
    linear: Floats
    dispersion: float
    aic: float


def fit_stepwise(
    design: Floats,
    y: Floats,
    family: Family,
    *,
    weights: Floats,
    penalty: Floats,
    n_forced: int = 1,
    scatter: float = 0.0,
    start: Floats | None = None,
) -> Floats:
    """Coefficients of the chosen model, zero for the columns left out. The first `n_forced` always stay.

    Refitting every candidate would pass over the rows hundreds of times. Instead the search runs on the
    log-likelihood's quadratic expansion, where a move costs no pass; the model that it ends at is fitted
    exactly and kept only if its AIC is lower, and the search starts again from there.

    `weights` count rows, and `scatter` is the sum of squares among the rows that one row stands for.
    `penalty` must be positive after the first column, so that collinear columns can be compared.
    """
    n = weights.sum()

    def fitted(chosen: Mask, start: Floats | None) -> _Model:
        coefficients = np.zeros(len(chosen))
        coefficients[chosen] = fit_glm(
            design if chosen.all() else design[:, chosen],
            y,
            family,
            weights=weights,
            penalty=penalty[chosen],
            start=None if start is None else start[chosen],
        )
        linear = design @ coefficients
        deviance, dispersion = 2 * glm_loss(linear, y, weights, family), 1.0
        if family == "gaussian":
            dispersion = max((deviance + scatter) / n, 1e-30)
            deviance = n * np.log(dispersion)
        return _Model(chosen, coefficients, linear, dispersion, deviance + 2 * chosen.sum())

    model = fitted(np.ones(design.shape[1], bool), start)
    movable = np.arange(design.shape[1]) >= n_forced
    while True:
        gradient, information = glm_derivatives(design, model.linear, y, weights, family)
        moment = information @ model.coefficients + gradient
        path = _greedy_path(information + np.diag(penalty), moment, model, movable)
        if not path:
            return model.coefficients
        proposal = fitted(path[-1], model.coefficients)
        if not proposal.aic < model.aic and len(path) > 1:
            proposal = fitted(path[0], model.coefficients)
        if proposal.aic < model.aic:
            model = proposal
        else:
            # The expansion misjudges this column, as it does one that separates the outcome.
            movable &= path[0] == model.chosen


def _greedy_path(information: Floats, moment: Floats, model: _Model, movable: Mask) -> list[Mask]:
    """The models met by always adding or dropping the column that lowers the approximate AIC most."""
    # A fit with no curvature left, because the outcome never varies, has nothing to choose.
    if information[0, 0] < 1e-8:
        return []
    tableau = np.ascontiguousarray(np.column_stack([information, moment]))
    chosen, path = model.chosen, []
    for column in np.flatnonzero(chosen):
        _exchange(tableau, column)
    for _ in range(4 * len(chosen)):
        statistic = tableau[:, -1] ** 2 / np.abs(tableau.diagonal()) / model.dispersion
        change = np.where(movable, np.where(chosen, statistic - 2, 2 - statistic), 0)
        column = change.argmin()
        if not change[column] < 0:
            break
        _exchange(tableau, column)
        chosen = chosen ^ (np.arange(len(chosen)) == column)
        path.append(chosen)
    return path


def _exchange(tableau: Floats, at: np.integer) -> None:
    """The sweep operator, which moves a column into the model or, applied again, out of it.

    For a column in the model, the last entry of its row is its coefficient and the diagonal its variance;
    for one outside, they are its score and the score's variance.
    """
    pivot = tableau[at, at]
    row, column = tableau[at] / pivot, tableau[:, at].copy()
    dger(-1.0, row, column, a=tableau.T, overwrite_a=True)
    tableau[at], tableau[:, at] = row, -column / pivot
    tableau[at, at] = 1 / pivot
