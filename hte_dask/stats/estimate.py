"""The one record of estimates and their uncertainty."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Mask


class Term(NamedTuple):
    """What one number estimates. Code reads these fields, and never the name's spelling.

    Attributes
    ----------
    outcome, arm
        The analysed outcome, and the arm that is set against control.
    group
        The sorted group, from 0, if the term is that of one group.
    ranked
        Whether it depends on the ranking by the prediction.
    tests_ranking
        Whether it is above zero just when the prediction ranks well what it was trained on.
    ratio
        Whether it is tested against 1, on the log scale.
    first_stage
        For an effect on compliers: its denominator's standard error as a share of it, and its correlation with that
        denominator. A difference of such effects has the weaker one's share, and NaN.
    """

    name: str
    outcome: str | None = None
    arm: str | None = None
    group: int | None = None
    ranked: bool = False
    tests_ranking: bool = False
    ratio: bool = False
    first_stage: tuple[float, float] | None = None


class Ratios(NamedTuple):
    """Terms as sums of ratios: `weights` are terms by ratios. `plain` marks those of the offer's effect to take-up."""

    numerators: "Estimate"
    denominators: "Estimate"
    weights: Floats
    plain: Mask

    def solved(self) -> "Estimate":
        both = Estimate.join([self.numerators, self.denominators])
        return replace(both.transformed(*solve_ratios(self.weights, both.values)), ratios=self)


@dataclass(frozen=True)
class Estimate:
    """A value for each term, NaN where it is undefined.

    Attributes
    ----------
    influence
        Clusters by terms. A column's squared length is its term's variance.
    dof
        The degrees of freedom of Student's t, for all terms or for each; infinite for the normal.
    errors
        The standard errors, where the influence does not give them.
    details
        Further numbers that are averaged over repetitions and nothing more.
    tied
        The share of the rows that the ranking behind it could not tell apart.
    ratios
        What the terms were solved from. Repetitions pool those, since one with a denominator near zero has any value.
    """

    values: Floats
    influence: Floats | None = None
    dof: Floats | float = np.inf
    terms: tuple[Term, ...] = ()
    errors: Floats | None = None
    details: Floats = field(default_factory=lambda: np.empty(0))
    tied: float = 0.0
    ratios: Ratios | None = None

    @classmethod
    def of_details(cls, details: Floats) -> "Estimate":
        return cls(np.empty(0), errors=np.empty(0), details=details)

    @classmethod
    def join(cls, parts: Sequence["Estimate"]) -> "Estimate":
        """The terms of several estimates on the same clusters, side by side."""
        influences: list[Any] = [part.influence for part in parts]
        return cls(
            np.concatenate([part.values for part in parts]),
            np.hstack(influences),
            np.concatenate([part.term_dof for part in parts]),
            tuple(term for part in parts for term in part.terms),
            ratios=_joined([part.ratios for part in parts if part.ratios]) if all(p.ratios for p in parts) else None,
        )

    @property
    def std_error(self) -> Floats:
        if self.errors is not None:
            return self.errors
        assert self.influence is not None
        return np.sqrt(np.einsum("ct,ct->t", self.influence, self.influence))

    @property
    def term_dof(self) -> Floats:
        return np.zeros(len(self.values)) + self.dof

    def named(self, terms: Iterable[Term | str]) -> "Estimate":
        return replace(self, terms=tuple(Term(term) if isinstance(term, str) else term for term in terms))

    def only(self, *names: str) -> "Estimate":
        at = [[term.name for term in self.terms].index(name) for name in names]
        influence = None if self.influence is None else self.influence[:, at]
        return Estimate(
            self.values[at], influence, self.term_dof[at], tuple(self.terms[each] for each in at), self.std_error[at]
        )

    def transformed(self, jacobian: Floats, values: Floats | None = None) -> "Estimate":
        """Linear combinations of the terms, or by the delta method the functions of them that have these `values`."""
        assert self.influence is not None
        ratios = (
            self.ratios._replace(weights=jacobian @ self.ratios.weights) if self.ratios and values is None else None
        )
        values = combine(jacobian, self.values) if values is None else values
        dof = np.where(jacobian != 0, self.term_dof, np.inf).min(axis=1)
        return Estimate(values, np.nan_to_num(self.influence) @ jacobian.T + 0 * values, dof, ratios=ratios)


def combine(contrasts: Floats, values: Floats) -> Floats:
    """``contrasts @ values``, in which a missing value spoils only the contrasts that use it."""
    return np.where(contrasts != 0, contrasts * values, 0).sum(axis=1)


def solve_ratios(weights: Floats, both: Floats) -> tuple[Floats, Floats]:
    """The Jacobian and the values of `Ratios`, given `both` their numerators and then their denominators."""
    numerators, denominators = np.split(both, 2)
    inverse = 1 / np.where(denominators != 0, denominators, np.nan)
    slopes = np.nan_to_num(np.concatenate([inverse, -numerators * inverse**2]))
    return np.tile(weights, 2) * slopes, combine(weights, numerators * inverse)


def _joined(parts: Sequence[Ratios]) -> Ratios:
    from scipy.linalg import block_diag

    numerators, denominators, weights, plain = zip(*parts, strict=True)
    return Ratios(Estimate.join(numerators), Estimate.join(denominators), block_diag(*weights), np.concatenate(plain))
