"""Analysed rows whose effects are those on compliers: each is the offer's effect over its effect on take-up."""

from dataclasses import dataclass, fields, replace

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows
from hte_dask.base.arrays import Floats
from hte_dask.causal.scores import aipw_scores
from hte_dask.stats.estimate import Estimate, Ratios


@dataclass(frozen=True, kw_only=True)
class ComplierRows(EffectRows):
    """`assignment` is named after the column `received`, and `offered` is the column of the arms.

    Only `regress` is about compliers. Scores and means are those of the offer.
    """

    received: Floats
    offered: str

    @property
    def offer(self) -> EffectRows:
        own = {field.name: getattr(self, field.name) for field in fields(EffectRows)}
        return replace(EffectRows(**own), assignment=replace(self.assignment, treatment=self.offered))

    def take_up(self, repetition: Repetition) -> EffectRows:
        """The rows whose effect is that on take-up."""
        rows = replace(self.offer, y=self.received, recorded=self.received, scores=None)
        if self.assignment.source != "estimated":
            return rows
        assignment = self.nuisances(repetition)[0]
        scores = aipw_scores(self.received, assignment, *repetition.take_up[self.positions].T)
        return replace(rows, assignment=assignment, scores=scores)

    def regress(self, columns: Floats, contrasts: Floats, repetition: Repetition) -> Estimate:
        """Two-stage least squares, for `columns` that mark groups or that are a constant and one more."""
        stages = self.offer.at(repetition), self.take_up(repetition)
        if not np.isin(columns, (0, 1)).all() or (columns.sum(axis=1) != 1).any() or _is_flat_line(columns):
            return _line(stages, columns, repetition).solved().transformed(contrasts)
        means, weights = _as_means(contrasts)
        offer, take_up = (rows.regress(columns, means, repetition) for rows in stages)
        return Ratios(offer, take_up, weights, np.ones(len(means), bool)).solved()


def _is_flat_line(columns: Floats) -> bool:
    return columns.shape[1] == 2 and not columns[:, 1].any()


def _as_means(contrasts: Floats) -> tuple[Floats, Floats]:
    """Contrasts of groups as differences of means over groups, in each of which a group counts by its compliers."""
    is_gap, highest = np.isclose(contrasts.sum(axis=1), 0), np.eye(contrasts.shape[1])[contrasts.argmax(axis=1)]
    means = np.vstack([np.where(is_gap[:, None], highest, contrasts), (highest - contrasts)[is_gap]])
    each = np.eye(len(contrasts))
    return means, np.hstack([each, -each[:, is_gap]])


def _line(stages: tuple[EffectRows, EffectRows], columns: Floats, repetition: Repetition) -> Ratios:
    """The compliers' average effect, and its slope in the second column, which has mean zero, by Cramer's rule."""
    assert columns.shape[1] == 2
    offer, take_up = stages
    average, deviations = take_up.centred_scores(repetition)
    sloped = replace(take_up, scores=(average + deviations) * columns[:, 1])
    found = Estimate.join([rows.regress(columns, np.eye(2), repetition) for rows in (offer, take_up, sloped)])
    y0, y1, r0, r1, s0, s1 = found.values
    numerators = found.transformed(
        np.nan_to_num([[1, 0, 0, 0, 0, 0], [-r1, r0, y1, -y0, 0, 0]]), np.array([y0, y1 * r0 - y0 * r1])
    )
    denominators = found.transformed(
        np.nan_to_num([[0, 0, 1, 0, 0, 0], [0, 0, s1, -s0, -r1, r0]]), np.array([r0, s1 * r0 - s0 * r1])
    )
    return Ratios(numerators, denominators, np.eye(2), np.array([True, False]))
