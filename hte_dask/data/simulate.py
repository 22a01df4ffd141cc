"""A simulated trial whose true effects are known."""

import numpy as np
import pandas as pd


def simulate_trial(
    n: int = 1500,
    p: int = 5,
    average_effect: float = 1.0,
    heterogeneity: float = 1.0,
    prop_score: float = 0.5,
    seed: int | None = None,
) -> pd.DataFrame:
    """A randomised trial with outcome `y`, treatment `d`, covariates `x1`... and each row's `true_effect`.

    The `p` covariates (at least 2) and the noise are standard normal. The untreated outcome is
    ``x2 + x1 * x2 / 2`` plus noise, and the effect is ``average_effect + heterogeneity * x1``, so the true
    effects in thirds are `average_effect` and that plus or minus 1.09 times `heterogeneity`.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, max(p, 2)))
    d = (rng.random(n) < prop_score).astype(int)
    effect = average_effect + heterogeneity * X[:, 0]
    y = X[:, 1] + X[:, 0] * X[:, 1] / 2 + d * effect + rng.standard_normal(n)
    covariates = {f"x{at + 1}": column for at, column in enumerate(X.T)}
    return pd.DataFrame({"y": y, "d": d, **covariates, "true_effect": effect})
