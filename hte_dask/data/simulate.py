"""A simulated trial whose true effects are known."""

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from hte_dask.base.limits import check_shape
from hte_dask.base.options import Options
from hte_dask.base.seeds import resolve_seed


class _Design(Options):
    n: PositiveInt
    p: int = Field(ge=2)
    average_effect: float
    heterogeneity: float
    prop_score: float = Field(gt=0, lt=1)
    arms: int = Field(ge=2, le=3)
    waves: PositiveInt


def simulate_trial(
    n: int = 1500,
    p: int = 5,
    *,
    average_effect: float = 1.0,
    heterogeneity: float = 1.0,
    prop_score: float = 0.5,
    arms: int = 2,
    waves: int = 1,
    seed: int | None = None,
) -> pd.DataFrame:
    """A randomised trial of `n` people with outcome `y`, treatment `d`, covariates `x1`... and the `true_effect`.

    The `p` covariates and the noise are standard normal. The untreated outcome is ``x2 + x1 * x2 / 2`` plus
    noise, and the effect is ``average_effect + heterogeneity * x1``, so the true effects in thirds are
    `average_effect` and that plus or minus 1.09 times `heterogeneity`.

    With three `arms`, a third of the people get ``d = 2``, whose effect follows `x2` instead. With several
    `waves`, each `person` has a row per `wave`, with fresh noise added to their own.
    """
    _Design(
        n=n,
        p=p,
        average_effect=average_effect,
        heterogeneity=heterogeneity,
        prop_score=prop_score,
        arms=arms,
        waves=waves,
    )
    check_shape(n * waves, p)
    rng = np.random.default_rng(resolve_seed(seed))
    X = rng.standard_normal((n, p))
    d = (rng.random(n) < prop_score).astype(int)
    noise = rng.standard_normal(n)
    if arms == 3:
        d[rng.random(n) < 1 / 3] = 2
    effects = average_effect + heterogeneity * X[:, :2]
    y = X[:, 1] + X[:, 0] * X[:, 1] / 2 + (d == 1) * effects[:, 0] + (d == 2) * effects[:, 1] + noise
    covariates = {f"x{at + 1}": column for at, column in enumerate(X.T)}
    people = pd.DataFrame({"y": y, "d": d, **covariates, "true_effect": effects[:, 0]})
    if waves == 1:
        return people
    panel = people.loc[people.index.repeat(waves)].reset_index(names="person")
    return panel.assign(y=panel["y"] + rng.standard_normal(len(panel)), wave=panel.index % waves + 1)
