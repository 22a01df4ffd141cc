"""A study of the time to an event: its check, its models, and the outcome that every estimator then analyses."""

import numpy as np
from scipy.special import logit
from threadpoolctl import threadpool_limits

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import generator
from hte_dask.base.text import format_number
from hte_dask.causal.attrition import Completed
from hte_dask.causal.censoring import LEAST_FOLLOWED, FollowUp, pseudo_outcome
from hte_dask.data.study import Study, once_per_study
from hte_dask.learners.base import Learner
from hte_dask.learners.cross_fitting import Model, cross_fit
from hte_dask.learners.registry import make_learners
from hte_dask.learners.sample import Sample
from hte_dask.stats.design import Design
from hte_dask.stats.groups import centre_within
from hte_dask.stats.hazards import Hazards, RiskSets

_FOLDS = 3
_FEWEST_ENDINGS = 15
_FEWEST_FOLLOWED = 10
_MOST_STRATA = 100
_WIDEST_SCORE = 3.0
_LEARNERS = ["lm", "grf"]


@once_per_study
def survival_outcome(study: Study) -> Completed:
    """The pseudo-outcome, and the chance of being followed to the horizon. Both are NaN outside the training rows."""
    require_follow_up(study)
    y, followed = np.full((2, len(study.y)), np.nan)
    for arm in (0, 1):
        rows = study.train & (study.d == arm)
        y[rows], followed[rows] = complete_times(
            follow_up(study, rows), _predictors(study, rows), study.design.take(rows), study.roles["survival"] == "rmst"
        )
    return Completed(y, followed)


def chances_of_follow_up(study: Study, times: Floats) -> Floats:
    """`times` by rows: the bounded chance of not being censored before then. NaN outside the training rows."""
    chances = np.full((len(times), len(study.y)), np.nan)
    for arm in (0, 1):
        rows = study.train & (study.d == arm)
        chances[:, rows] = 1
        if (own := follow_up(study, rows)).censored.any():
            censoring = _hazards(own.censorings, _predictors(study, rows), study.design.take(rows))
            chances[:, rows] = [censoring.survival_before(time) for time in times]
    return np.maximum(chances, LEAST_FOLLOWED)


def follow_up(study: Study, rows: Mask | Ints) -> FollowUp:
    assert study.event is not None
    return FollowUp.of(study.y[rows], study.event[rows], study.roles["horizon"], study.design.take(rows).weights)


def outcome_in_words(study: Study) -> str:
    """The outcome for a title."""
    name, horizon = study.roles["Y"], study.roles["horizon"]
    if study.event is None:
        return name
    return f"{name} up to {horizon:g}" if study.roles["survival"] == "rmst" else f"the chance of {name} > {horizon:g}"


def require_follow_up(study: Study) -> None:
    """Refuse a horizon that few are followed to, or by which nothing has happened."""
    assert study.arms is not None
    horizon, name = study.roles["horizon"], study.roles["Y"]
    arms = [follow_up(study, study.train & (study.d == arm)) for arm in (0, 1)]
    longest = [_longest_horizon(rows) for rows in arms]
    if horizon > min(longest):
        rows, label = arms[np.argmin(longest)], study.arms[np.argmin(longest)]
        raise InputError(
            f"Too few are followed to horizon={horizon:g}: {(rows.time == horizon).sum():,} of the {len(rows.time):,} "
            f"rows of arm {label!r} get that far in {name!r}. It takes {_FEWEST_FOLLOWED}, and a chance of "
            f"{LEAST_FOLLOWED:.0%} of not being censored. Choose a `horizon` of at most {min(longest):.10g}."
        )
    if not any(np.ptp(rows.outcome(study.roles["survival"] == "rmst")[~rows.censored]) for rows in arms):
        raise InputError(
            f"Within each arm, all who are followed to horizon={horizon:g} or to the event have the same outcome. "
            f"{name!r} runs from {format_number(study.y[study.train].min())} to "
            f"{format_number(study.y[study.train].max())}; choose a `horizon` in those units, among the events."
        )


def _longest_horizon(rows: FollowUp) -> float:
    """Up to the first censoring nothing is unknown, however few are left."""
    sets = rows.censorings
    if not len(sets.times):
        return np.inf
    reached = np.sort(rows.time)[-_FEWEST_FOLLOWED:][0]
    unlikely = sets.times[sets.kaplan_meier(sets.times) < LEAST_FOLLOWED]
    return max(sets.times[0], unlikely.min(initial=reached))


def _predictors(study: Study, rows: Mask) -> Floats:
    """Censoring may also depend on a large stratum, and on taking up the treatment."""
    columns, strata = [study.X[rows]], study.design.strata
    if strata is not None and len(large := np.flatnonzero(~study.design.small_strata())) <= _MOST_STRATA:
        columns.append(1.0 * (strata[rows, None] == large))
    return np.column_stack(columns if study.received is None else [*columns, study.received[rows]])


def complete_times(rows: FollowUp, X: Floats, design: Design, restricted_mean: bool) -> Completed:
    """One arm's pseudo-outcomes, and each row's chance of being followed to the horizon.

    The folds follow from the data alone, so that every repetition, and every comparison of this arm, sees the same.
    """
    if not rows.censored.any():
        return Completed(rows.outcome(restricted_mean), np.ones(len(X)))
    events, censoring = (_hazards(sets, X, design) for sets in (rows.events, rows.censorings))
    with threadpool_limits(1):
        return Completed(
            pseudo_outcome(rows, events, censoring, restricted_mean), censoring.survival_before(rows.horizon)
        )


def _hazards(sets: RiskSets, X: Floats, design: Design) -> Hazards:
    with threadpool_limits(1):
        return Hazards.fit(sets, _log_rates(sets, X, design))


def _log_rates(sets: RiskSets, X: Floats, design: Design) -> Floats:
    """Each learner's held-out log of a row's hazard over the average one.

    That ratio is observed over expected endings. So it is the odds of the share that the observed have of their sum,
    which any learner of probabilities can fit.
    """
    if design.count(sets.ended) < _FEWEST_ENDINGS or not (np.fmax.reduce(X) > np.fmin.reduce(X)).any():
        return np.empty((len(X), 0))
    total = sets.ended + sets.up_to_own_time(sets.endings / sets.at_risk())
    sample = Sample(X, sets.ended / np.where(total > 0, total, 1), True, design.units, sets.weights * total)
    folds = design.draw_folds(_FOLDS, generator(0, "hazards"), 1.0 * sets.ended)
    learners = make_learners(_LEARNERS, {"lm": {"alpha": X.shape[1] / 2}}, binary=True)
    shares = np.column_stack([_held_out(learner, sample, folds) for learner in learners])
    return centre_within(logit(shares).clip(-_WIDEST_SCORE, _WIDEST_SCORE), folds, None)


def _held_out(learner: Learner, sample: Sample, folds: Ints) -> Floats:
    def predict(train: Mask, held_out: Mask, fold: int) -> Floats:
        return learner.predict(sample.take(train & (sample.weights != 0)), sample.X[held_out], fold)

    return cross_fit(Model(learner.name, "the hazard model of {}", predict), folds)
