"""Metalearners: ways to turn a learner of outcomes into a learner of effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.seeds import derive_seed
from hte_dask.causal.scores import aipw_scores
from hte_dask.learners.base import Learner
from hte_dask.learners.builtin import ForestLearner
from hte_dask.learners.sample import Sample


@dataclass(frozen=True)
class Trial:
    """A sample of outcomes with each row's treatment `d` and its probability `p`."""

    sample: Sample
    d: Floats
    p: Floats

    def take(self, rows: Ints | Mask) -> "Trial":
        return Trial(self.sample.take(rows), self.d[rows], self.p[rows])


class Effects(NamedTuple):
    """Predictions for the query rows. `baseline` is `untreated`, except for R: the outcome over both arms."""

    score: Floats
    baseline: Floats
    untreated: Floats
    treated: Floats


@dataclass(frozen=True)
class Metalearner:
    """A `kind` from `METALEARNERS` on a learner of outcomes.

    `r_learner` fits the effect in the R-learner, and stands in for a classifier in X and DR.
    """

    kind: str
    learner: Learner
    r_learner: Learner

    @property
    def effect_learner(self) -> Learner:
        return self.r_learner if self.kind == "r" or not self.learner.predicts_numbers else self.learner

    def predict(self, trial: Trial, X_query: Floats, p_query: Floats, seed: int) -> Effects:
        """Train on `trial` and predict the rows of `X_query`, whose propensities are `p_query`."""
        return METALEARNERS[self.kind](self, trial, X_query, p_query, seed)


def _t_learner(meta: Metalearner, trial: Trial, X_query: Floats, p_query: Floats, seed: int) -> Effects:
    untreated, treated = (
        meta.learner.predict(trial.sample.take(trial.d == arm), X_query, derive_seed(seed, arm)) for arm in (0, 1)
    )
    return Effects(treated - untreated, untreated, untreated, treated)


def _s_learner(meta: Metalearner, trial: Trial, X_query: Floats, p_query: Floats, seed: int) -> Effects:
    sample = replace(trial.sample, X=np.column_stack([trial.sample.X, trial.d]))
    in_each_arm = np.column_stack([np.vstack([X_query, X_query]), np.repeat([0, 1], len(X_query))])
    untreated, treated = np.split(meta.learner.predict(sample, in_each_arm, seed), 2)
    score = treated - untreated
    # An additive model's effect is constant; do not let rounding rank the rows.
    if np.ptp(score) <= 1e-12 * max(np.abs(untreated).max(), np.abs(treated).max()):
        score = np.full(len(score), score.mean())
    return Effects(score, untreated, untreated, treated)


def _x_learner(meta: Metalearner, trial: Trial, X_query: Floats, p_query: Floats, seed: int) -> Effects:
    outcomes, effects = {}, {}
    for arm, sign in ((0, 1), (1, -1)):
        own, other = trial.sample.take(trial.d == arm), trial.sample.take(trial.d != arm)
        predictions = meta.learner.predict(own, np.vstack([X_query, other.X]), derive_seed(seed, arm))
        outcomes[arm], counterfactual = np.split(predictions, [len(X_query)])
        imputed = replace(other, y=sign * (other.y - counterfactual), binary=False)
        effects[1 - arm] = meta.effect_learner.predict(imputed, X_query, derive_seed(seed, arm, "effect"))
    return Effects(p_query * effects[0] + (1 - p_query) * effects[1], outcomes[0], outcomes[0], outcomes[1])


def _r_learner(meta: Metalearner, trial: Trial, X_query: Floats, p_query: Floats, seed: int) -> Effects:
    baseline, held_out = meta.learner.predict_held_out(trial.sample, X_query, derive_seed(seed, "outcome"))
    residuals = replace(trial.sample, y=trial.sample.y - held_out, binary=False)
    w_residual = trial.d - trial.p
    seed = derive_seed(seed, "effect")
    if isinstance(meta.r_learner, ForestLearner):
        score = meta.r_learner.predict_effects(residuals, w_residual, X_query, seed)
    else:
        slopes = replace(residuals, y=residuals.y / w_residual, weights=w_residual**2)
        score = meta.r_learner.predict(slopes, X_query, seed)
    return Effects(score, baseline, baseline - p_query * score, baseline + (1 - p_query) * score)


def _dr_learner(meta: Metalearner, trial: Trial, X_query: Floats, p_query: Floats, seed: int) -> Effects:
    sample = trial.sample
    on_query, on_sample = np.empty((2, len(X_query))), np.empty((2, len(sample.y)))
    for arm in (0, 1):
        own = trial.d == arm
        others = np.vstack([X_query, sample.X[~own]])
        predictions, on_sample[arm, own] = meta.learner.predict_held_out(
            sample.take(own), others, derive_seed(seed, arm)
        )
        on_query[arm], on_sample[arm, ~own] = np.split(predictions, [len(X_query)])
    scores = replace(sample, y=aipw_scores(sample.y, trial.d, trial.p, *on_sample), binary=False)
    score = meta.effect_learner.predict(scores, X_query, derive_seed(seed, "effect"))
    return Effects(score, on_query[0], on_query[0], on_query[1])


METALEARNERS: dict[str, Callable[[Metalearner, Trial, Floats, Floats, int], Effects]] = {
    "r": _r_learner,
    "t": _t_learner,
    "s": _s_learner,
    "x": _x_learner,
    "dr": _dr_learner,
}
