"""The rows of an analysis, and the estimates that any analysis is made of."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.base.arrays import Floats, Ints
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.overlap import extrapolation, widened
from hte_dask.causal.rare_events import means_with_one_more_event, regression_with_one_more_event
from hte_dask.causal.scores import Nuisances, Scores, aipw_scores, regression_scores
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate, Term
from hte_dask.stats.fixed_effects import FixedEffects
from hte_dask.stats.regression import least_squares, robust_regression, with_intercept

_SAMPLED_ROWS = 200
# Ties are alike in all repetitions, so one in this many is looked at.
_CHECKED_FOR_TIES = 50


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The analysed rows: their positions, and their outcome and design.

    `own` says that the prediction was trained on this very outcome and contrast, and `note` which rows they are.
    """

    positions: Ints
    y: Floats
    design: Design
    outcome: str
    better: str
    own: bool
    se: str
    level: float
    note: str
    notes: tuple[str, ...]
    cautions: tuple[str, ...]

    @property
    def sample(self) -> Ints:
        """The positions of a few hundred of the rows."""
        return self.positions[:: max(len(self.positions) // _SAMPLED_ROWS, 1)]

    def with_ties(self, estimate: Estimate, repetition: Repetition) -> Estimate:
        """The estimate, with the share of the rows that have their fold's commonest prediction."""
        if repetition.key.number % _CHECKED_FOR_TIES:
            return estimate
        ite, fold = repetition.ite[self.sample], repetition.fold[self.sample]
        # Predictions lie within one unit of 4 times their fold, so one sort serves all folds.
        keys, counts = np.unique(4 * fold + np.round(ite / (np.abs(ite).max() or 1), 10), return_counts=True)
        starts = np.flatnonzero(np.diff(np.round(keys / 4), prepend=-1))
        return replace(estimate, tied=np.maximum.reduceat(counts, starts).sum() / len(ite))

    def term(self, name: str, *, group: int | None = None, ranked: bool = False, tests_ranking: bool = False) -> Term:
        """A term about these rows. It `tests_ranking` only if they hold what the prediction was trained on."""
        return Term(name, self.outcome, None, group, ranked or tests_ranking, tests_ranking and self.own)

    def regress(self, columns: Floats, contrasts: Floats, repetition: Repetition) -> Estimate:
        """How the outcome's mean goes with the `columns`, as `contrasts` of their coefficients."""
        found = self._regress(columns, self.y, contrasts, self.design.weights)
        if self.se == "published":
            return found
        return means_with_one_more_event(found, self.y, self.design, columns, contrasts)

    def _regress(
        self, columns: Floats, y: Floats, contrasts: Floats, weights: Floats | None, fixed: FixedEffects | None = None
    ) -> Estimate:
        published = self.se == "published"
        return robust_regression(columns, y, contrasts, weights, self.design.clusters, fixed=fixed, published=published)


@dataclass(frozen=True, kw_only=True)
class EffectRows(Rows):
    """Analysed rows with their assignment and centred `controls`.

    `fixed` holds the absorbed controls and strata, and `fixed_controls` the former alone. An estimated propensity
    differs between repetitions: `assignment` has a typical one, and `at` gives that of one, with the
    rows' AIPW `scores`. `baseline_spans_arms` is as in `HeldOut`. `recorded` is `y` before missing or censored values
    were completed.
    """

    recorded: Floats
    assignment: Assignment
    controls: Floats
    fixed: FixedEffects | None
    fixed_controls: FixedEffects | None
    baseline_as_control: bool
    baseline_spans_arms: bool
    scores: Floats | None = None

    @property
    def offer(self) -> "EffectRows":
        """The rows whose effect is that of the arm itself."""
        return self

    def at(self, repetition: Repetition) -> Self:
        if self.assignment.source != "estimated" or self.scores is not None:
            return self
        assignment, outcomes = self.nuisances(repetition)
        scores = aipw_scores(self.y, assignment, outcomes.untreated, outcomes.treated)
        return replace(self, assignment=assignment, scores=scores)

    def nuisances(self, repetition: Repetition) -> tuple[Assignment, Nuisances]:
        """The repetition's probabilities, and its predictions of the fit's own outcome in each arm."""
        assignment, rows = self.assignment, self.positions
        if assignment.source == "estimated":
            assignment = replace(assignment, unbounded=repetition.propensity[rows])
        if repetition.outcomes.size:
            return assignment, Nuisances.of_arms(*repetition.outcomes[rows].T)
        # An effect on compliers is not that of the arm.
        effect, baseline = repetition.ite[rows] * (not repetition.take_up.size), repetition.baseline[rows]
        expected = baseline.mean(axis=1) if baseline.size else np.full(len(rows), self.y.mean())
        if self.baseline_spans_arms or not baseline.size:
            return assignment, Nuisances.of_effect(effect, expected, assignment.p)
        return assignment, Nuisances.of_arms(expected, expected + effect)

    def of_untreated(self, repetition: Repetition) -> "EffectRows":
        """Rows whose effect is the mean untreated outcome: treatment takes -(1 - D) Y from minus that mean to zero."""
        if self.assignment.source != "estimated":
            return replace(self, y=-(1 - self.assignment.d) * self.y, recorded=np.empty(0))
        assignment, outcomes = self.nuisances(repetition)
        residual = (1 - assignment.d) * (self.y - outcomes.untreated) / (1 - assignment.p)
        return replace(self, assignment=assignment, scores=outcomes.untreated + residual)

    def term(self, name: str, *, group: int | None = None, ranked: bool = False, tests_ranking: bool = False) -> Term:
        plain = super().term(name, group=group, ranked=ranked, tests_ranking=tests_ranking)
        return plain._replace(arm=self.assignment.arms[1])

    def regress(self, columns: Floats, contrasts: Floats, repetition: Repetition) -> Estimate:
        """How the effect goes with the `columns`, as `contrasts` of their coefficients.

        With known probabilities this is the weighted regression of the outcome on (D - p) times the columns,
        a constant and the adjustments. With estimated ones it is that of the scores on the columns.
        With poor overlap, each error grows with what the rows without a counterpart add to its term.
        """
        found = self._regress_effects(columns, contrasts, repetition)
        if self.se != "published":
            found = regression_with_one_more_event(found, self.recorded, self.assignment, columns, contrasts)
        if not self.assignment.poor_overlap:
            return found
        unseen = least_squares(columns, extrapolation(self.y, self.assignment), self.design.weights)
        return widened(found, np.abs(contrasts @ unseen).sum(axis=1))

    def _regress_effects(self, columns: Floats, contrasts: Floats, repetition: Repetition) -> Estimate:
        if (scores := self.at(repetition).scores) is not None:
            return self._regress(columns, scores, contrasts, self.design.weights)
        assignment = self.assignment
        design = with_intercept(columns * (assignment.d - assignment.p)[:, None], self._adjustments(repetition))
        padded = np.zeros((len(contrasts), design.shape[1]))
        padded[:, 1 : 1 + columns.shape[1]] = contrasts
        return self._regress(design, self.y - self.y.mean(), padded, assignment.regression_weights, self.fixed)

    def centred_scores(self, repetition: Repetition) -> tuple[float, Floats]:
        """The average effect and each row's AIPW score less it.

        Strata are not absorbed here: that would share a row's effect out among its stratum.
        """
        if (scores := self.at(repetition).scores) is not None:
            average = self.design.mean(scores)
            return average, scores - average
        both = np.column_stack([self.y, self._adjustments(repetition)])
        if self.fixed_controls is not None:
            both = self.fixed_controls.remove(both, self.assignment.regression_weights)
        return regression_scores(both[:, 0], self.assignment, both[:, 1:])

    def mean(self, scores: Floats) -> Estimate:
        return Scores(scores, self.assignment, fixed=self.fixed_controls).estimate(self.se == "published")

    def control_means(self, members: Floats) -> Floats:
        """Each group's mean untreated outcome, with controls weighted to stand for the whole group."""
        weight = self.design.weighted((1 - self.assignment.d) / (1 - self.assignment.p))
        total = weight @ members
        return (weight * self.y) @ members / np.where(total > 0, total, np.nan)

    def with_controls(self, columns: Floats) -> Self:
        return replace(self, controls=np.hstack([columns, self.controls]))

    def baselines(self, repetition: Repetition) -> Floats:
        """The predictions to adjust for: of the outcome, and then of any take-up."""
        if not repetition.take_up.size:
            return repetition.baseline[self.positions]
        without, with_offer = repetition.take_up[self.positions].T
        return np.column_stack(
            [repetition.baseline[self.positions], without + self.assignment.p * (with_offer - without)]
        )

    def _adjustments(self, repetition: Repetition) -> Floats:
        if not self.baseline_as_control:
            return self.controls
        baseline = self.baselines(repetition)
        return np.hstack([self.controls, baseline - baseline.mean(axis=0)])
