"""Analyses that need no ranking. They use the held-out predictions of the outcome, averaged over the repetitions."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hte_dask.analysis.complier_rows import ComplierRows
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows
from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.seeds import Key
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.overlap import extrapolation, widened
from hte_dask.causal.rare_events import regression_with_one_more_event
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate, Term
from hte_dask.stats.jackknife import jackknife_regression
from hte_dask.stats.regression import inverse_root, least_squares, robust_mean


def plan_mean_baseline(source: Source, rows: EffectRows) -> Plan[Floats]:
    """The analysed rows by the stored baselines, of which there may be none."""

    def finish(done: Pass) -> Floats:
        return done.pooled.details.reshape(len(rows.positions), -1)

    return Plan(source, [partial(_baseline, rows)], finish)


class RowScores(NamedTuple):
    """Each analysed row's doubly robust score, and for an effect on compliers that of its `take_up`.

    Given the covariates, the mean of the first, over that of any second, is the effect. With poor overlap, `unseen` has
    the error of each row's extrapolated outcomes. `recorded` is as in `EffectRows`.
    """

    values: Floats
    take_up: Floats | None
    assignment: Assignment
    recorded: Floats
    unseen: Floats | None

    @property
    def design(self) -> Design:
        return self.assignment.design

    def take(self, rows: Mask) -> "RowScores":
        take_up, unseen = (None if each is None else each[rows] for each in (self.take_up, self.unseen))
        return RowScores(self.values[rows], take_up, self.assignment.take(rows), self.recorded[rows], unseen)

    @property
    def share_moved(self) -> float:
        """Of the rows, by the arm: all, or the compliers."""
        return 1 if self.take_up is None else self.design.mean(self.take_up)

    @property
    def average(self) -> float:
        return self.design.mean(self.values) / self.share_moved

    def regress(self, columns: Floats, contrasts: Floats) -> Estimate:
        """`contrasts` of the coefficients of the effect's projection on the `columns`, with jackknife errors.

        An error grows if few events carry its term, and with what rows without a counterpart add to it.
        """
        found, per_moved = self._regress(columns, contrasts), contrasts / self.share_moved
        found = regression_with_one_more_event(found, self.recorded, self.assignment, columns, per_moved)
        if self.unseen is None:
            return found
        unseen = least_squares(columns, self.unseen, self.design.weights)
        return widened(found, np.abs(per_moved @ unseen).sum(axis=1))

    def _regress(self, columns: Floats, contrasts: Floats) -> Estimate:
        weights, clusters = self.design.weights, self.design.clusters
        plain = jackknife_regression(columns, self.values, contrasts, weights, clusters)
        if self.take_up is None:
            return plain
        weighted = self.design.weighted(columns.T)
        root = inverse_root(weighted @ columns)[0]
        inverse = root @ np.linalg.pinv(root.T @ (weighted * self.take_up) @ columns @ root) @ root.T
        slopes = inverse @ (weighted @ self.values)
        residual, loadings = self.values - self.take_up * (columns @ slopes), contrasts @ inverse @ weighted @ columns
        found = jackknife_regression(columns, residual, loadings, weights, clusters)
        assert found.influence is not None
        return replace(
            found, values=contrasts @ slopes + 0 * plain.values, influence=found.influence + 0 * plain.values
        )

    def marking(self, terms: Iterable[Term]) -> list[Term]:
        """For compliers, the terms whose intervals are unbounded if the offer may not move take-up at all."""
        if self.take_up is None:
            return list(terms)
        stage = robust_mean(self.take_up, self.design.weights, self.design.clusters)
        return [term._replace(first_stage=(float(stage.std_error[0] / abs(stage.values[0])), np.nan)) for term in terms]


def plan_row_scores(source: Source, rows: EffectRows) -> Plan[RowScores]:
    """With known probabilities they come from the mean baseline; with estimated ones they are the repetitions' mean."""
    if rows.assignment.source == "estimated":
        return Plan(source, [partial(_scores, rows)], lambda done: _as_scores(rows, done.pooled.details))

    def finish(baseline: Floats) -> RowScores:
        everyone = np.zeros((len(source.study.y), baseline.shape[1]))
        everyone[rows.positions] = baseline
        return _as_scores(rows, _scores(rows, Repetition(Key(0, 0), np.empty(0), np.empty(0, int), everyone)).details)

    return plan_mean_baseline(source, rows).then(finish)


def _scores(rows: EffectRows, repetition: Repetition) -> Estimate:
    stages = [rows, rows.take_up(repetition)] if isinstance(rows, ComplierRows) else [rows]
    return Estimate.of_details(np.concatenate([np.add(*each.centred_scores(repetition)) for each in stages]))


def _as_scores(rows: EffectRows, joined: Floats) -> RowScores:
    values, take_up = np.split(joined, [len(rows.positions)])
    unseen = extrapolation(rows.y, rows.assignment) if rows.assignment.poor_overlap else None
    return RowScores(values, take_up if take_up.size else None, rows.assignment, rows.recorded, unseen)


def seed_of(source: Source) -> int:
    """That of the fit; for a combined one, the same in whichever order it was combined."""
    return source.repetitions[0].key.seed if isinstance(source, HeldOut) else min(source.seeds)


def _baseline(rows: EffectRows, repetition: Repetition) -> Estimate:
    return Estimate.of_details(rows.baselines(repetition).ravel())
