"""A simulated study of any design, whose true effects are known."""

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy.special import expit, logit, ndtr, ndtri

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.limits import check_shape
from hte_dask.base.options import Options
from hte_dask.base.seeds import generator, resolve_seed

_ALWAYS_TAKERS = 0.25


class _Design(Options):
    n: PositiveInt
    p: int = Field(ge=2)
    average_effect: float
    heterogeneity: float
    prop_score: float = Field(gt=0, lt=1)
    arms: int = Field(ge=2)
    waves: PositiveInt
    outcomes: PositiveInt
    take_up: float | None = Field(gt=0, le=1)
    horizon: float | None = Field(gt=0)
    censoring: float = Field(ge=0)
    confounding: float


def simulate_trial(
    n: int = 1500,
    p: int = 5,
    *,
    average_effect: float = 1.0,
    heterogeneity: float = 1.0,
    prop_score: float = 0.5,
    arms: int = 2,
    waves: int = 1,
    outcomes: int = 1,
    take_up: float | None = None,
    horizon: float | None = None,
    censoring: float = 0.5,
    confounding: float = 0.0,
    seed: int | None = None,
) -> pd.DataFrame:
    """A randomised trial of `n` people with outcome `y`, treatment `d`, covariates `x1`... and the `true_effect`.

    The `p` covariates and the noise are standard normal. The untreated outcome is ``x2 + x1 * x2 / 2`` plus
    noise, and the effect is ``average_effect + heterogeneity * x1``, so the true effects in thirds are
    `average_effect` and that plus or minus 1.09 times `heterogeneity`. The options below combine. Columns that
    begin with ``true_`` are what no real study knows.

    Parameters
    ----------
    arms
        Each further arm gets one in `arms` of the people. The effect of ``d = 2`` follows `x2` and is
        `true_effect_2`, and so on.
    waves
        Each `person` has a row per `wave`, with fresh noise added to their own.
    outcomes
        `y2` and so on have the effects of `y`, and noise that has a correlation of 0.5 with its noise.
    take_up
        The share of compliers, marked in `true_complier`; it rises with `x1`. `d` is then an offer, and the effects
        are those of having `received` it. Of the others, the quarter with the highest noise receive it anyway.
    horizon, censoring
        `y` is a time, ``exp(outcome / 2)``, with a median near 1, and `event` is 0 where it is censored.
        `true_effect` is on the mean time up to `horizon`, and `true_probability_effect` on passing it. `censoring`
        is the mean hazard of dropping out, per `horizon`; in the treated arms it rises with `x2`.
    confounding
        What one unit of `x2` adds to the log odds of treatment. The probability is `true_propensity`.
    """
    design = _Design(**{name: value for name, value in locals().items() if name != "seed"})
    if arms > p + 1:
        raise InputError(f"Each arm's effect follows its own covariate, so {arms} `arms` need `p` >= {arms - 1}.")
    check_shape(n * waves, p + outcomes - 1)
    seed = resolve_seed(seed)
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    propensity = expit(logit(prop_score) + confounding * X[:, 1]) if confounding else prop_score
    d = (rng.random(n) < propensity).astype(int)
    noise = rng.standard_normal(n)
    for arm in range(2, arms):
        d[rng.random(n) < 1 / (arm + 1)] = arm
    observed, truth, taken = {"d": d}, {"true_propensity": propensity} if confounding else {}, d
    if take_up is not None:
        truth["true_complier"] = complier = _compliers(X[:, 0], take_up, generator(seed, "compliers"))
        taken = np.where(complier, d, ndtr(noise) > 1 - _ALWAYS_TAKERS)
        observed["received"] = 1 * (taken > 0)

    untreated, effects = X[:, 1] + X[:, 0] * X[:, 1] / 2, average_effect + heterogeneity * X[:, : arms - 1]
    expected = untreated + (taken > 0) * effects[np.arange(n), taken - 1]
    further = noise / 2 + np.sqrt(0.75) * generator(seed, "outcomes").standard_normal((outcomes - 1, n))
    person = np.arange(n).repeat(waves)
    ys = (expected + np.vstack([noise, further]))[:, person]
    if waves > 1:
        ys += rng.standard_normal(ys.shape)
    measured, true_effects = _numbered("y", ys), _numbered("true_effect", effects.T, "_")
    if horizon is not None:
        hazard = design.censoring / horizon * np.where(d > 0, 2 * expit(2 * X[:, 1]), 1)
        with np.errstate(divide="ignore"):
            followed = (generator(seed, "censoring").exponential(size=n) / hazard)[person]
        times = np.exp(ys / 2)
        measured = _numbered("y", np.minimum(times, followed)) | _numbered("event", 1 * (times <= followed))
        spread = np.sqrt(1 + (waves > 1)) / 2
        treated, control = (_survival(mean / 2, spread, horizon) for mean in (untreated + effects.T, untreated[None]))
        true_effects = _numbered("true_effect", treated[0] - control[0], "_")
        true_effects |= _numbered("true_probability_effect", treated[1] - control[1], "_")

    covariates = {f"x{at + 1}": column for at, column in enumerate(X.T)}
    people = pd.DataFrame(observed | covariates | true_effects | truth).iloc[person].reset_index(drop=True)
    frame = pd.concat([pd.DataFrame(measured), people], axis="columns")
    if waves == 1:
        return frame
    frame.insert(0, "person", person)
    return frame.assign(wave=frame.index % waves + 1)


def _numbered(name: str, rows: np.ndarray, separator: str = "") -> dict[str, np.ndarray]:
    return {name + f"{separator}{at + 1}" * (at > 0): row for at, row in enumerate(rows)}


def _compliers(x: Floats, share: float, rng: np.random.Generator) -> Mask:
    return (x + rng.standard_normal(len(x))) / np.sqrt(2) > ndtri(1 - share)


def _survival(mean: Floats, spread: float, horizon: float) -> tuple[Floats, Floats]:
    """A log-normal time's restricted mean, and its chance of passing the horizon."""
    z = (np.log(horizon) - mean) / spread
    return np.exp(mean + spread**2 / 2) * ndtr(z - spread) + horizon * ndtr(-z), ndtr(-z)
