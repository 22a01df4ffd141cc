"""Mixing the learners' predictions, with weights that never saw the row they are applied to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.causal.trial import Trial
from hte_dask.learners.cross_fitting import Model, cross_fit
from hte_dask.learners.sample import Sample
from hte_dask.stats.regression import convex_weights, least_squares, with_intercept


class Mix(NamedTuple):
    """A value for each row, and each learner's mean weight."""

    values: Floats
    weights: Floats


def plain_mean(predictions: Floats) -> Mix:
    return Mix(predictions.mean(axis=1), np.full(predictions.shape[1], 1 / predictions.shape[1]))


def stack_outcomes(sample: Sample, predictions: Floats, rows: Mask, second_fold: Ints) -> Mix:
    """Least squares of the outcome on a constant and the `predictions`, fitted on `rows` of the other second folds."""
    level = sample.y[rows].mean()
    design = with_intercept(predictions - level)
    mix = _mix_held_out(design, rows, second_fold, partial(_regress, sample, level, design))
    return Mix(mix.values + level, mix.weights[1:])


def stack_baselines(trial: Trial, centred: Floats, rows: Mask, second_fold: Ints) -> Floats:
    """Like `stack_outcomes`, but net of the average effect and with one level for all folds.

    A fold's own level is the other folds' noise. It cancels between the arms, and would only inflate the errors.
    """
    level, design = trial.sample.y[rows].mean(), with_intercept(trial.d - trial.p, centred)
    return (
        level
        + _mix_held_out(
            centred, rows, second_fold, lambda train: _regress(trial.sample, level, design, train)[2:]
        ).values
    )


def _regress(sample: Sample, level: float, design: Floats, rows: Mask) -> Floats:
    return least_squares(design[rows], sample.y[rows] - level, None if sample.weights is None else sample.weights[rows])


def convex_mix(
    trial: Trial, centred: Floats, baselines: Floats, average_effect: float, rows: Mask, second_fold: Ints
) -> Mix:
    """Non-negative weights that sum to one on the centred scores, plus the average effect.

    Free coefficients could flip a noise score's sign to fit the data, and on raw scores they would add a
    different multiple of the average effect to each second fold.
    """
    y, free, slopes, weight = _effect_regression(trial, centred, baselines, rows)
    varies = centred.any(axis=0)
    if not varies.any():
        return Mix(np.full(len(y), average_effect), plain_mean(centred).weights)
    targets = np.column_stack([slopes[:, varies], y])

    def fit(train: Mask) -> Floats:
        weights = varies.astype(float)
        if varies.sum() > 1:
            own, left = free[train], targets[train]
            left -= own @ least_squares(own, left, weight[train])
            left *= np.sqrt(weight[train])[:, None]
            if (found := convex_weights(left[:, :-1], left[:, -1])) is not None:
                weights[varies] = found
        return weights / weights.sum()

    mix = _mix_held_out(centred, rows, second_fold, fit)
    return Mix(mix.values + average_effect, mix.weights)


def unconstrained_mix(
    trial: Trial, scores: Floats, centred: Floats, baselines: Floats, rows: Mask, second_fold: Ints
) -> Mix:
    """ensembleHTE's rule: the free coefficients of the centred scores, times the raw scores."""
    y, free, slopes, weight = _effect_regression(trial, centred, baselines, rows)
    design = np.hstack([free, slopes])
    return _mix_held_out(
        scores,
        rows,
        second_fold,
        lambda train: least_squares(design[train], y[train], weight[train])[free.shape[1] :],
    )


def _effect_regression(
    trial: Trial, centred: Floats, baselines: Floats, rows: Mask
) -> tuple[Floats, Floats, Floats, Floats]:
    """The outcome, the columns with free coefficients, the scores' columns and the regression weights."""
    w_residual = trial.d - trial.p
    free = with_intercept(w_residual, baselines)
    y = trial.sample.y - trial.sample.y[rows].mean()
    return y, free, w_residual[:, None] * centred, trial.assignment.regression_weights


def _mix_held_out(columns: Floats, rows: Mask, second_fold: Ints, fit: Callable[[Mask], Floats]) -> Mix:
    weights = []

    def predict(train: Mask, held_out: Mask, fold: int) -> Floats:
        weights.append(fit(rows & train))
        # Summed row by row, because BLAS rounds the last rows differently and would break ties by position.
        return (columns[held_out] * weights[-1]).sum(axis=1)

    values = cross_fit(Model("ensemble", "the weights of {}", predict), second_fold)
    return Mix(values, np.mean(weights, axis=0))
