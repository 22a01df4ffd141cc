"""Simulated studies whose effects follow known rules."""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import expit, ndtr

from hte_dask.base.errors import InputError
from hte_dask.base.options import Options
from hte_dask.base.seeds import generator, resolve_seed

# Each rule's multiple of the effect size, and whether each of its covariates is on.
TRUE_RULES = (
    (-1.0, {"x1": True, "x2": False}),
    (1.0, {"x5": True, "x6": False}),
    (-0.5, {"x4": False}),
    (2.0, {"x5": False, "x7": True, "x8": False}),
)


class _Design(Options):
    n: int = Field(ge=1)
    rho: float = Field(ge=0, lt=1)
    n_rules: int = Field(ge=0, le=len(TRUE_RULES))
    p: int = Field(ge=1)
    effect_size: float = Field(allow_inf_nan=False)
    binary_covariates: bool
    binary_outcome: bool
    confounding: Literal["no", "lin", "nonlin"]


def generate_cre_dataset(
    n: int = 1000,
    rho: float = 0,
    n_rules: int = 2,
    p: int = 10,
    effect_size: float = 2,
    binary_covariates: bool = True,
    binary_outcome: bool = True,
    confounding: Literal["no", "lin", "nonlin"] = "no",
    seed: int | None = None,
) -> pd.DataFrame:
    """An observational study with outcome `y`, treatment `z`, covariates `x1`... and the true effect `ite`.

    The log odds of treatment are ``-1 + x1 - x2 + x3``. With k the effect size and "on" meaning above 0.5, the
    rules add, in order: -k (x1 on, x2 off), +k (x5 on, x6 off), -k/2 (x4 off) and +2k (x5 off, x7 on, x8 off).
    A negative rule raises the untreated outcome and a positive one the treated outcome.

    Parameters
    ----------
    n, p
        The numbers of rows and covariates.
    rho
        The correlation of the normals whose distribution function gives the covariates.
    n_rules
        How many of the rules apply, from 0 to 4.
    effect_size
        k above.
    binary_covariates
        Cut the covariates at 0.5. Otherwise they are uniform from 0 to 1.
    binary_outcome
        A 0/1 outcome has k = 1, no noise, no confounding term and at most two rules. Otherwise both outcomes
        share standard normal noise.
    confounding
        What both outcomes share besides: "no", "lin" (``x1 + x3 + x4``) or "nonlin" (``x1 + cos(x3 x4)``).
    """
    design = _Design(
        n=n,
        rho=rho,
        n_rules=n_rules,
        p=p,
        effect_size=effect_size,
        binary_covariates=binary_covariates,
        binary_outcome=binary_outcome,
        confounding=confounding,
    )
    _check(design)
    rng = generator(resolve_seed(seed), "cre dataset")
    shared, own = rng.standard_normal(design.n), rng.standard_normal((design.p, design.n))
    uniform = ndtr(np.sqrt(design.rho) * shared + np.sqrt(1 - design.rho) * own)
    covariates = (uniform > 0.5).astype(int) if design.binary_covariates else uniform
    x = {f"x{at + 1}": column for at, column in enumerate(covariates)}
    z = (rng.random(design.n) < expit(-1 + x["x1"] - x["x2"] + x["x3"])).astype(int)
    size = 1 if design.binary_outcome else design.effect_size
    outcomes = np.zeros((2, design.n))
    for multiple, states in TRUE_RULES[: design.n_rules]:
        holds = np.all([(x[name] > 0.5) == on for name, on in states.items()], axis=0)
        outcomes[int(multiple > 0)] += abs(multiple) * size * holds
    y = np.where(z, outcomes[1], outcomes[0])
    if not design.binary_outcome:
        y += rng.standard_normal(design.n)
        if design.confounding == "lin":
            y += x["x1"] + x["x3"] + x["x4"]
        elif design.confounding == "nonlin":
            y += x["x1"] + np.cos(x["x3"] * x["x4"])
    y = y.astype(int) if design.binary_outcome else y
    return pd.DataFrame({"y": y, "z": z, **x, "ite": outcomes[1] - outcomes[0]})


def _check(design: _Design) -> None:
    if design.binary_outcome and design.n_rules > 2:
        raise InputError(
            f"A binary outcome has at most two rules, not `n_rules`={design.n_rules}. Set binary_outcome=False."
        )
    in_rules = [int(name[1:]) for _, states in TRUE_RULES[: design.n_rules] for name in states]
    needed = max([3 if design.confounding == "no" else 4, *in_rules])
    if design.p < needed:
        raise InputError(f"This design uses x{needed}, so `p` must be at least {needed}, not {design.p}.")
