"""Metalearners: ways to turn a learner of outcomes into a learner of effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.seeds import derive_seed
from hte_dask.causal.scores import Nuisances, aipw_scores
from hte_dask.causal.strata import rough_effect, stratum_effects
from hte_dask.causal.trial import Query, Trial
from hte_dask.learners.base import Learner
from hte_dask.learners.boost import BoostLearner
from hte_dask.learners.builtin import ForestLearner
from hte_dask.learners.sample import Sample


@dataclass(frozen=True)
class Metalearner:
    """A `kind` from `METALEARNERS` on a learner of outcomes.

    `r_learner` fits the effect in the R-learner, and in X and DR for a learner that cannot.
    """

    kind: str
    learner: Learner
    r_learner: Learner

    @classmethod
    def of(cls, kind: str, learner: Learner, r_learner: Learner | None = None) -> "Metalearner":
        """Without an `r_learner` the learner fits effects too, or the causal forest if it cannot."""
        if kind.lower() not in METALEARNERS:
            raise unknown_name("metalearner", kind, METALEARNERS)
        if r_learner is None:
            r_learner = learner if learner.targets == "any" else ForestLearner(name="grf")
        if r_learner.targets != "any":
            model = "a classifier" if r_learner.targets == "binary" else "a model of counts"
            raise InputError(f"`r_learner` fits effects, but {r_learner.name} is {model}. Use a regressor.")
        return cls(kind.lower(), learner, r_learner)

    @property
    def effect_learner(self) -> Learner:
        return self.r_learner if self.kind == "r" or self.learner.targets != "any" else self.learner

    @property
    def learners(self) -> list[Learner]:
        return [self.learner, *[self.effect_learner] * (self.kind in ("r", "x", "dr"))]

    def predict(self, trial: Trial, query: Query, seed: int) -> Nuisances:
        """Train on `trial` and predict the `query`.

        With strata it learns the outcome net of them and of the average effect, so that its predictions carry
        neither the strata's shares nor other rows' arms.
        """
        fit, sample = METALEARNERS[self.kind], trial.sample
        if trial.design.strata is None or self.learner.targets != "any":
            return fit(self, trial, query, seed)
        strata = stratum_effects(trial)
        net = replace(sample, y=sample.y - strata.offsets - strata.average * (trial.d - trial.p), binary=False)
        found, level = fit(self, replace(trial, sample=net), query, seed), strata.at(query.strata)
        known = Nuisances.of_effect(np.full(len(query.p), strata.average), np.zeros(len(query.p)) + level, query.p)
        effect, *outcomes = np.add(found, known)
        return Nuisances(effect, *(np.clip(outcomes, 0, 1) if sample.binary else outcomes))


def net_of_average_effect(trial: Trial, learner: Learner) -> Sample:
    """The outcome with the same mean given the covariates, but which no longer tells a `learner` its rows' arms.

    Those say something about the other folds' arms, and so would bias an analysis that adjusts for the prediction.
    A probability is left alone, to keep its logistic models.
    """
    if trial.sample.binary or learner.targets != "any":
        return trial.sample
    return replace(trial.sample, y=trial.sample.y - rough_effect(trial) * (trial.d - trial.p))


def _t_learner(meta: Metalearner, trial: Trial, query: Query, seed: int) -> Nuisances:
    untreated, treated = (
        meta.learner.predict(trial.sample.take(trial.d == arm), query.X, derive_seed(seed, arm)) for arm in (0, 1)
    )
    return Nuisances.of_arms(untreated, treated)


def _s_learner(meta: Metalearner, trial: Trial, query: Query, seed: int) -> Nuisances:
    sample = replace(trial.sample, X=np.column_stack([trial.sample.X, trial.d]))
    in_each_arm = np.column_stack([np.vstack([query.X, query.X]), np.repeat([0, 1], len(query.X))])
    untreated, treated = np.split(meta.learner.predict(sample, in_each_arm, seed), 2)
    score = treated - untreated
    # An additive model's effect is constant; do not let rounding rank the rows.
    if np.ptp(score) <= 1e-12 * max(np.abs(untreated).max(), np.abs(treated).max()):
        score = np.full(len(score), score.mean())
    return Nuisances.of_arms(untreated, treated, score)


def _x_learner(meta: Metalearner, trial: Trial, query: Query, seed: int) -> Nuisances:
    outcomes, effects = {}, {}
    for arm, sign in ((0, 1), (1, -1)):
        own, other = trial.sample.take(trial.d == arm), trial.sample.take(trial.d != arm)
        predictions = meta.learner.predict(own, np.vstack([query.X, other.X]), derive_seed(seed, arm))
        outcomes[arm], counterfactual = np.split(predictions, [len(query.X)])
        imputed = replace(other, y=sign * (other.y - counterfactual), binary=False)
        effects[1 - arm] = meta.effect_learner.predict(imputed, query.X, derive_seed(seed, arm, "effect"))
    return Nuisances.of_arms(outcomes[0], outcomes[1], query.p * effects[0] + (1 - query.p) * effects[1])


def _r_learner(meta: Metalearner, trial: Trial, query: Query, seed: int) -> Nuisances:
    if isinstance(meta.learner, BoostLearner) and isinstance(meta.r_learner, BoostLearner):
        arms = meta.learner.fit(trial.sample, seed, trial.d, trial.p).arms(query.X, query.p).mean(axis=1)
        return Nuisances.of_effect(arms[1] - arms[0], arms[0] + query.p * (arms[1] - arms[0]), query.p)
    outcomes = net_of_average_effect(trial, meta.learner)
    baseline, held_out = meta.learner.predict_held_out(outcomes, query.X, derive_seed(seed, "outcome"))
    residuals = replace(trial.sample, y=trial.sample.y - held_out, binary=False)
    w_residual = trial.d - trial.p
    seed = derive_seed(seed, "effect")
    if isinstance(meta.r_learner, ForestLearner):
        score = meta.r_learner.predict_effects(residuals, w_residual, query.X, seed)
    else:
        slopes = replace(residuals, y=residuals.y / w_residual).weighted_by(w_residual**2)
        score = meta.r_learner.predict(slopes, query.X, seed)
    return Nuisances.of_effect(score, baseline, query.p)


def _dr_learner(meta: Metalearner, trial: Trial, query: Query, seed: int) -> Nuisances:
    sample = trial.sample
    on_query, on_sample = np.empty((2, len(query.X))), np.empty((2, len(sample.y)))
    for arm in (0, 1):
        own = trial.d == arm
        others = np.vstack([query.X, sample.X[~own]])
        predictions, on_sample[arm, own] = meta.learner.predict_held_out(
            sample.take(own), others, derive_seed(seed, arm)
        )
        on_query[arm], on_sample[arm, ~own] = np.split(predictions, [len(query.X)])
    scores = replace(sample, y=aipw_scores(sample.y, trial.assignment, *on_sample), binary=False)
    score = meta.effect_learner.predict(scores, query.X, derive_seed(seed, "effect"))
    return Nuisances.of_arms(on_query[0], on_query[1], score)


METALEARNERS: dict[str, Callable[[Metalearner, Trial, Query, int], Nuisances]] = {
    "r": _r_learner,
    "t": _t_learner,
    "s": _s_learner,
    "x": _x_learner,
    "dr": _dr_learner,
}
