"""Non-compliance: a study whose effect is that on the compliers, so that any learner of effects can learn it.

With δ(x) the effect of the offer D on the take-up R, θ a rough effect on compliers and m(x) the mean of Y - θ R,

    Y' = θ D + (Y - θ R - m(x)) / δ(x)

has the compliers' effect at x as its effect of D, and is learnt with weights δ(x)². If that effect is the same for all,
Y' has no heterogeneity however take-up varies, and even if δ is wrong. Tables never use Y'.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import listing
from hte_dask.causal.scores import Scores, aipw_scores
from hte_dask.causal.trial import Trial
from hte_dask.data.study import Study, once_per_study
from hte_dask.learners.boost import BOOST
from hte_dask.stats.pooling import Stages

# Of the average take-up. Where fewer comply, an effect is mostly noise, and is drawn towards the average.
_LEAST_TAKE_UP = 0.1
_WEAK_BELOW = 10


@dataclass(frozen=True)
class TakeUp:
    """The `study` to learn from. The arrays are held out, and have a row for each of its rows.

    Attributes
    ----------
    expected
        The take-up without the offer and with it.
    strength, net, effect
        δ, m and θ.
    """

    study: Study
    expected: Floats
    strength: Floats
    net: Floats
    effect: float

    def outcome(self, learnt: Floats, offered: Floats | float, rows: Mask | slice = slice(None)) -> Floats:
        """From a prediction of Y' for `rows` that are `offered` with this probability, that of the outcome."""
        without, with_offer = self.expected[rows].T
        taken = without + offered * (with_offer - without)
        return self.net[rows] + self.strength[rows] * (learnt - self.effect * offered) + self.effect * taken


@once_per_study
def take_up_of(study: Study) -> TakeUp:
    """The models' folds follow from the data alone, so that every repetition learns the same outcome."""
    assert study.received is not None
    everyone = Trial.of(study)
    trial, y, received = everyone.take(study.train), everyone.sample.y, study.received
    with threadpool_limits(1):
        expected, outcomes = _in_each_arm(study, trial, received).clip(0, 1), _in_each_arm(study, trial, y)
        scores = [
            aipw_scores(each[study.train], trial.assignment, *arms[study.train].T)
            for each, arms in ((y, outcomes), (received, expected))
        ]
        stages = Scores(np.column_stack(scores), trial.assignment).estimate(published=True)
        # Fuller's ratio, which stays finite however weak the first stage.
        (offer, take_up), error = stages.values, stages.std_error[1]
        size = np.hypot(take_up, error)
        effect = float(offer * take_up / size**2)
        net = _in_each_arm(study, trial, y - effect * received) @ [1 - trial.p.mean(), trial.p.mean()]
    sign = np.copysign(1, take_up)
    strength = sign * np.maximum(sign * (expected[:, 1] - expected[:, 0]), _LEAST_TAKE_UP * size)
    weights = study.design.weighted(strength**2)
    learnt = replace(
        study.without("received", "event", "horizon", "survival", "missing_outcomes"),
        y=effect * everyone.d + (y - effect * received - net) / strength,
        binary=False,
        design=replace(study.design, weights=weights / weights[study.train].mean()),
    )
    return TakeUp(learnt, expected, strength, net, effect)


def _in_each_arm(study: Study, trial: Trial, target: Floats) -> Floats:
    """Every row's held-out prediction of the `target`, without the offer and with it."""
    sample, share = replace(trial.sample, y=target[study.train], binary=False), trial.d.mean()
    fit = BOOST.fit(sample, 0, trial.d, share)
    by_fold = fit.arms(study.X, share)
    found = by_fold.mean(axis=1)
    found[:, study.train] = fit.held_out(by_fold[..., study.train])
    return found.T


def on_compliers(study: Study) -> str:
    return (
        f"These are effects on compliers, for whom the offer {study.roles['D']!r} decides {study.roles['received']!r}. "
        "They assume that the offer acts through that alone, and moves nobody the other way."
    )


def describe_stages(stages: Stages, names: Sequence[str]) -> tuple[str, list[str]]:
    """The note on a table's two stages, and a caution if the first is weak for any term that is one ratio."""
    note = "take up and offer are the effects of the offer on take-up and on the outcome, whose ratio is the effect."
    weak = (stages.weakness**2 * _WEAK_BELOW > 1) & ~np.isnan(stages.correlation + stages.take_up)
    if not weak.any():
        return note, []
    which = listing(dict.fromkeys(np.array(names)[weak].tolist()))
    return note, [
        f"The offer hardly moves take-up for {which} (first-stage F down to "
        f"{stages.weakness[weak].max() ** -2:.1f}). Rely on the intervals, which allow for that and may be unbounded, "
        "and not on the estimates or their standard errors."
    ]
