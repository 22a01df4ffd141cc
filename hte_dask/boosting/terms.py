"""The sharp part of a surface: products of lines, steps and hinges, chosen one at a time.

As in adaptive regression splines, a new term is an old one times one more factor, and all
coefficients are fitted anew after each. For one such term, trees would need a hundred small and noisy steps.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.boosting.coding import Coded
from hte_dask.boosting.target import Target
from hte_dask.forest.kernels.records import N_CODES, aligned_zeros
from hte_dask.forest.kernels.shaping import KINK, LINE, find_shapes

_MOST_FACTORS = 3
_SHORTLIST = 8
_MOST_REFUSALS = 8
# Prices are in squared z statistics. A term costs this beyond twice the log of the number of its rivals,
_PRICE = 3
# and a knot this much more. Each term that is found lowers the next one's price, as in a false discovery rate.
_KNOT_PRICE, _DISCOUNT = 6, 3
# So that no outliers buy a term, it must earn this share of its price without the two rows that favour it most.
_DOUBTED, _DOUBTED_SHARE = 2, 0.5
# A term is taken without rescanning the other parents if it gains this share of what they last did.
_GOOD_ENOUGH = 0.7


class Factor(NamedTuple):
    """A function of one column. `knot` is the last code on the left."""

    column: int
    shape: Literal["line", "step", "hinge"]
    knot: int = 0
    side: int = 1

    def at(self, coded: Coded) -> Floats:
        values, codes = coded.values[self.column], coded.codes[self.column]
        if self.shape == "step":
            return 1.0 * (codes > self.knot if self.side > 0 else codes <= self.knot)
        if self.shape == "hinge":
            values = np.maximum(self.side * (values - values[self.knot]), 0)
        return values.take(codes)


Product = tuple[Factor, ...]


class Term(NamedTuple):
    """A product that belongs to the untreated outcome or, if `treated`, to the effect."""

    product: Product
    treated: bool


def evaluate(product: Product, coded: Coded) -> Floats:
    found = np.ones(coded.codes.shape[1])
    for factor in product:
        found *= factor.at(coded)
    return found


def find_terms(coded: Coded, target: Target, most_steps: int) -> tuple[list[Term], float]:
    """The terms that earn their price by least squares, the constants first; and the variance that is left."""
    search, refusals = _Search(coded, target, most_steps), 0
    while search.steps.sum() < most_steps and refusals < _MOST_REFUSALS and (parent := search.best_parent()):
        refusals = max(refusals - 1, 0) if search.extend(parent) else refusals + 1
    return search.terms, search.noise


@dataclass
class _Parent:
    """A product that new terms can extend, with its best extension as of step `scanned`."""

    product: Product
    values: Floats
    columns: Ints
    refused: list[tuple[int, ...]]
    scanned: int = -1
    profit: float = np.inf
    best: tuple[int, ...] = ()  # the part, column, shape and knot
    price: float = 0.0


class _Search:
    """Works on rows that are scaled by the roots of their weights. Part 0 is the outcome and part 1 the effect."""

    def __init__(self, coded: Coded, target: Target, most_steps: int) -> None:
        n_columns, n_rows = coded.codes.shape
        self.coded, self.target, self.roots = coded, target, np.sqrt(target.weights)
        self.by_row, self.multipliers = np.ascontiguousarray(coded.codes.T), target.multipliers
        self.residual, self.basis = self.roots * target.y, np.empty((6 * most_steps + 2, n_rows))
        self.heard = np.ones(n_rows)
        self.terms: list[Term] = []
        self.tried: set[Term] = set()
        self.parents: dict[Product, _Parent] = {}
        self.steps, self.all_columns = np.zeros(len(self.multipliers)), np.arange(n_columns)
        self.memory = (
            np.zeros(n_rows + 1, np.uint32),
            aligned_zeros((n_rows + 1, 4), np.float32),
            aligned_zeros((N_CODES, 4, 4), np.float32),
        )
        self._add((), self.roots, target.d is not None)
        self._adopt((), self.roots)
        self._take_stock()

    def best_parent(self) -> _Parent | None:
        """One whose extension is worth its price. Gains seldom rise, so old ones stand in until they lead."""
        step = int(self.steps.sum())
        if self.noise < 1e-10 or not len(self.all_columns) or 3 * len(self.terms) > len(self.residual):
            return None
        best, *others = self.parents.values()
        self._scan(best, step)
        for parent in sorted(others, key=lambda each: -each.profit):
            if best.profit > max(_GOOD_ENOUGH * parent.profit, 0):
                break
            self._scan(parent, step)
            best = parent if parent.profit > best.profit + 1e-5 * abs(best.profit) else best
        return best if best.profit > 0 else None

    def extend(self, parent: _Parent) -> bool:
        """Add its best extension, unless that rests on too few rows or units."""
        part, column, shape, knot = parent.best
        factors = [Factor(column, "hinge" if shape == KINK else "step", knot, side) for side in (1, -1)]
        if shape == LINE and self.coded.n_codes[column] > 2:
            factors = [Factor(column, "line")]
        children = [(tuple(sorted((*parent.product, each))), parent.values * each.at(self.coded)) for each in factors]
        # With the parent, one side of a step implies the other. The smaller is likelier to be the whole story.
        children.sort(key=lambda child: np.count_nonzero(child[1]))
        new = [(parent.product, parent.values), *children[: 1 + (shape == KINK)]]
        if not self._holds(parent, np.array([values for _, values in new]) * self.multipliers[part]):
            return False
        n_terms = len(self.terms)
        for product, values in new:
            self._add(product, values, part == 1)
        if len(self.terms) == n_terms:
            parent.refused.append((part, column))
            return False
        for product, values in children:
            self._adopt(product, values)
            for at in range(len(product)):
                self._adopt(product[:at] + product[at + 1 :])
        self.steps[part] += 1
        self._take_stock()
        return True

    def _take_stock(self) -> None:
        pulls = self.roots * self.residual
        self.noise = pulls @ pulls / self.target.weights.sum() / max(1 - len(self.terms) / len(pulls), 0.1)
        self.discounts = _DISCOUNT * np.log1p(self.steps[:, None] / 2)

    def _scan(self, parent: _Parent, step: int) -> None:
        if parent.scanned == step:
            return
        columns, found = parent.columns, np.empty((len(self.steps), len(parent.columns), 3))
        rows = parent.values, self.residual * self.heard, self.multipliers[-1]
        find_shapes(self.by_row, *self.coded[1:], columns, *rows, _KNOT_PRICE * self.noise, *self.memory, found)
        gains = found[:, :, 0] / self.noise + self.discounts
        for part, column in parent.refused:
            gains[part, columns == column] = 0
        # Of equal gains the first wins, so that rounding does not choose among copies of a column.
        part, at = divmod(int((gains >= gains.max() * (1 - 1e-5)).argmax()), len(columns))
        rivals = len(self.all_columns) * (1 + len(self.parents) * bool(parent.product))
        parent.best, parent.price = (
            (part, int(columns[at]), *map(int, found[part, at, 1:])),
            _PRICE + 2 * np.log(rivals),
        )
        parent.scanned, parent.profit = step, (gains[part, at] - parent.price) * self.noise
        if parent.product and len(columns) > _SHORTLIST:
            parent.columns = np.sort(np.argsort(-gains.max(axis=0).round(2), kind="stable")[:_SHORTLIST])

    def _holds(self, parent: _Parent, columns: Floats) -> bool:
        """If not, whatever made the `columns` look good is kept from doing so again."""
        residual, units = self.residual * self.heard, self.target.units
        gram = columns @ columns.T
        fitted = np.linalg.solve(gram + np.diag(1e-9 * gram.diagonal() + 1e-100), columns @ residual) @ columns
        gain, pulls, price = fitted @ fitted, fitted * residual, parent.price * self.noise
        parent.scanned = -1
        if units is not None and gain < (price + _KNOT_PRICE * self.noise) * _excess_variance(fitted, residual, units):
            parent.refused.append(parent.best[:2])
            return False
        top = np.argpartition(-pulls, _DOUBTED)[:_DOUBTED]
        pull, size = gain - pulls[top].sum(), gain - fitted[top] @ fitted[top]
        if pull > 0 and pull**2 > _DOUBTED_SHARE * price * max(size, 1e-9 * gain):
            return True
        self.heard[top] = 0
        for each in self.parents.values():
            each.scanned = -1
        return False

    def _add(self, product: Product, values: Floats, treated: bool) -> None:
        """A term of the effect brings its like in the outcome, which would otherwise confound it."""
        for term in {Term(product, False): None, Term(product, treated): None}:
            if term not in self.tried:
                self.tried.add(term)
                column, basis = (
                    values * self.target.treatment if term.treated else values,
                    self.basis[: len(self.terms)],
                )
                new = column - (basis @ column) @ basis
                if (size := new @ new) > 1e-8 * (column @ column):
                    new = np.divide(new, np.sqrt(size), out=self.basis[len(self.terms)])
                    self.residual -= (new @ self.residual) * new
                    self.terms.append(term)

    def _adopt(self, product: Product, values: Floats | None = None) -> None:
        if product not in self.parents and len(product) < _MOST_FACTORS:
            values = self.roots * evaluate(product, self.coded) if values is None else values
            self.parents[product] = _Parent(product, values, self.all_columns, [])


def _excess_variance(column: Floats, residual: Floats, units: Ints) -> float:
    """The design effect of a column's slope less 1, if all residuals of a unit are equally correlated."""
    counts, squares = np.bincount(units), residual @ residual
    shared = (np.square(np.bincount(units, residual)).sum() - squares) / max(counts @ (counts - 1), 1)
    alike = np.square(np.bincount(units, column)).sum() / (column @ column + 1e-100) - 1
    return float(np.clip(shared * len(units) / squares, 0, 1) * alike)
