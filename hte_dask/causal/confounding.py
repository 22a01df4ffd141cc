"""How far an omitted confounder could move an average effect (Chernozhukov et al. 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, stdtrit

from hte_dask.base.arrays import Floats
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.scores import Nuisances, Scores, average_effects, overlap_effect
from hte_dask.causal.strata import residual_levels
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.glm import fit_glm
from hte_dask.stats.regression import with_intercept

_STRONGEST = 1 - 1e-9


def effect_and_scale(y: Floats, assignment: Assignment, outcomes: Nuisances, recorded: Floats, target: str) -> Estimate:
    """The effect, and the scale of its bias: the residual outcome's standard deviation times the weights' size."""
    effect = (overlap_effect if target == "ato" else average_effects)(y, assignment, outcomes, recorded).only(target)
    residual = y - np.where(assignment.d == 1, outcomes.treated, outcomes.untreated)
    noise = (residual - residual_levels(residual, assignment)) ** 2
    weights, contrast = _representer(assignment, target)
    size: Floats = 2 * contrast - weights**2
    # The first form is insensitive to errors in the propensity, but large ones can make it negative.
    size = size if assignment.design.mean(size) > 0 else weights**2
    squares = Scores(np.column_stack([noise, size]), assignment).estimate()
    scale = np.sqrt(squares.values.prod(keepdims=True))
    return Estimate.join(
        [effect, squares.transformed(squares.values[None, ::-1] / (2 * scale), scale).named(["scale"])]
    )


def _representer(assignment: Assignment, target: str) -> tuple[Floats, Floats]:
    """The weights that make the effect a mean of outcomes, and each row's effect if they were the outcome."""
    d, p = assignment.d, assignment.unbounded.clip(1e-9, 1 - 1e-9) if target == "ato" else assignment.p
    counts = {"ate": np.ones(len(d)), "att": d, "atc": 1 - d, "ato": (d - p) ** 2}[target]
    total = assignment.design.mean(counts)
    gap = _emphasis(p, target) / (total * p * (1 - p))
    return (d - p) * gap, counts / total * gap


def _emphasis(p: Floats, target: str) -> Floats:
    """How much a row with propensity `p` counts in the average."""
    return {"ate": np.ones(len(p)), "att": p, "atc": 1 - p, "ato": p * (1 - p)}[target]


@dataclass(frozen=True)
class Bounds:
    """An effect, the `scale` of its bias, and the two's `covariance`.

    `c_y` is the share of the outcome's residual variance that a confounder explains, and `c_d` the share of the
    weights' variance that it would add.
    """

    effect: float
    scale: float
    covariance: Floats
    dof: float

    def at(self, c_y: Any, c_d: Any, side: float, level: float | None = None) -> Any:
        """The bound on one `side`, -1 or 1; with a `level`, its one-sided confidence limit."""
        with np.errstate(divide="ignore", invalid="ignore"):
            strength = side * np.sqrt(np.multiply(c_y, c_d) / np.subtract(1, c_d))
        bound = self.effect + strength * self.scale
        if level is None:
            return bound
        (own, shared), (_, of_scale) = self.covariance
        return bound + side * stdtrit(self.dof, level) * np.sqrt(own + 2 * strength * shared + strength**2 * of_scale)

    @property
    def towards_zero(self) -> float:
        return -1.0 if self.effect > 0 else 1.0

    def robustness_value(self, level: float | None = None) -> float:
        """The least `c_y` = `c_d` at which a bound, or its confidence limit, reaches zero."""
        from scipy.optimize import brentq

        def beyond_zero(c: float) -> float:
            return self.towards_zero * self.at(c, c, self.towards_zero, level)

        if beyond_zero(0) >= 0:
            return 0.0
        return float(brentq(beyond_zero, 0, _STRONGEST)) if beyond_zero(_STRONGEST) > 0 else 1.0


def covariate_strengths(blocks: Sequence[Floats], y: Floats, assignment: Assignment, target: str) -> Floats:
    """Each block of columns' `c_y` and `c_d`: what leaving it out would lose, in additive models.

    These need no refit of the learners. What so many columns would explain by chance is taken off.
    """
    smaller_arm = int(min(assignment.d.sum(), len(y) - assignment.d.sum()))
    bases = [_hinged(block, smaller_arm // (4 * len(blocks))) for block in blocks]
    widths = np.array([basis.shape[1] for basis in bases])
    columns = [slice(end - width, end) for end, width in zip(1 + widths.cumsum(), widths, strict=True)]
    design, weights = with_intercept(*bases), assignment.design.weighted(np.ones(len(y)))

    lost, noise = np.zeros(len(blocks)), 0.0
    for rows in (assignment.d == 0, assignment.d == 1):
        own, centred = design[rows], y[rows] - y[rows].mean()
        gram = _information(own, weights[rows])
        slopes = np.linalg.solve(gram, own.T @ (weights[rows] * centred))
        variance = weights[rows] @ (centred - own @ slopes) ** 2 / max(len(own) - len(gram), 1)
        lost += [shift @ gram @ shift for shift in _shifts(slopes, gram, columns)] - widths * variance
        noise += variance * len(own)

    def size(coefficients: Floats) -> float:
        p = expit(design @ coefficients).clip(assignment.default_bound, 1 - assignment.default_bound)
        emphasis = _emphasis(p, target)
        return weights @ (emphasis**2 / (p * (1 - p))) / (weights @ emphasis) ** 2

    slopes = fit_glm(design, assignment.d, "binomial", weights=weights, penalty=1.0)
    p = expit(design @ slopes)
    shifts = _shifts(slopes, _information(design, weights * p * (1 - p)), columns)
    kept = np.array([size(slopes - shift) for shift in shifts]) / size(slopes)
    return np.column_stack([lost / (noise or np.inf), 1 - kept - widths / len(y)]).clip(0, 1)


def _hinged(block: Floats, most_columns: int) -> Floats:
    """A covariate's columns, filled in and scaled; a number may also bend at its terciles."""
    columns = Preprocessor.fit(block)(block)
    if block.shape[1] > 1 or most_columns < 3 or len(np.unique(columns[:, 0])) <= 3:
        return columns
    return np.hstack([columns, np.maximum(columns[:, :1] - np.quantile(columns[:, 0], [1 / 3, 2 / 3]), 0)])


def _information(design: Floats, weights: Floats) -> Floats:
    """The ridge gives a category's collinear indicators an inverse."""
    return (design.T * weights) @ design + 1e-7 * weights.sum() * np.eye(design.shape[1])


def _shifts(slopes: Floats, information: Floats, blocks: Sequence[slice]) -> list[Floats]:
    """What dropping each block takes from all the slopes: exactly for least squares, else to first order."""
    inverse = np.linalg.inv(information)
    return [inverse[:, own] @ np.linalg.solve(inverse[own, own], slopes[own]) for own in blocks]
