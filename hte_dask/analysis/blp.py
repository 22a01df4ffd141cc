"""Best linear predictors: how the effect, or the outcome, moves with its prediction."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hte_dask.analysis.options import EffectOptions, OutcomeOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import PooledResult, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows, Rows
from hte_dask.analysis.selection import select_effect_rows, select_rows
from hte_dask.analysis.several import each_comparison
from hte_dask.analysis.sources import Source, as_source
from hte_dask.base.options import check_keywords
from hte_dask.base.text import arms_in_brackets
from hte_dask.stats.estimate import Estimate, Term
from hte_dask.stats.groups import varies
from hte_dask.stats.regression import with_intercept

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinearResult(PooledResult):
    """A level, in the outcome's units, and a slope, which has none."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Both coefficients with their intervals, each on a scale of its own."""
        from hte_dask.results.plots import plot_level_and_slope

        return plot_level_and_slope(self.tidy(), ax, self.title, self.outcome)


def blp(fit: Any, **options: Unpack[EffectOptions]) -> LinearResult:
    """The best linear predictor of the effect given its prediction; see `gates` for the options.

    The outcome is regressed on (D - p) and on (D - p) times the centred prediction, with weights
    1 / (p (1 - p)). `beta1` is the average effect. `beta2` is 0 if the prediction says nothing about the
    effect and 1 if it is perfectly calibrated; it is missing if the prediction is constant.
    """
    return plan_blp(fit, **options).run()


def blp_pred(fit: Any, **options: Unpack[OutcomeOptions]) -> LinearResult:
    """The regression of an outcome on the prediction: `intercept` 0 and `beta` 1 mean perfect calibration."""
    return plan_blp_pred(fit, **options).run()


@each_comparison
def plan_blp(fit: Any, **options: Any) -> Plan[LinearResult]:
    check_keywords(options, EffectOptions)
    return plan_blp_of(source := as_source(fit), select_effect_rows(source, options))


def plan_blp_of(source: Source, rows: EffectRows) -> Plan[LinearResult]:
    title = f"BLP: effect of {rows.assignment.contrast} on {rows.outcome}"
    meaning = "beta1 is the average effect; beta2 is above 0 if the prediction tracks the true effect."
    terms = [rows.term("beta1"), rows.term("beta2", tests_ranking=True)]
    return Plan(source, [partial(_on_prediction, rows)], partial(_finish, title, terms, meaning, rows))


@each_comparison
def plan_blp_pred(fit: Any, **options: Any) -> Plan[LinearResult]:
    check_keywords(options, OutcomeOptions)
    rows = select_rows(source := as_source(fit), options)
    title = f"BLP: {rows.outcome} on the prediction{arms_in_brackets(source.study.arms)}"
    meaning = "A calibrated prediction has intercept 0 and beta 1."
    terms = [rows.term("intercept"), rows.term("beta", tests_ranking=True)]
    return Plan(source, [partial(_on_prediction, rows)], partial(_finish, title, terms, meaning, rows))


def _on_prediction(rows: Rows, repetition: Repetition) -> Estimate:
    """The level of an effect is taken at the mean prediction, and that of an outcome at zero."""
    ite = repetition.ite[rows.positions]
    mean = rows.design.mean(ite)
    # A prediction that differs only between folds ranks nobody.
    fold = repetition.fold[rows.positions]
    ranks = any(varies(ite[fold == value]) for value in range(fold.max() + 1))
    contrasts = np.array([[1, 0 if isinstance(rows, EffectRows) else -mean], [0, 1]])
    return rows.with_ties(rows.regress(with_intercept((ite - mean) * ranks), contrasts, repetition), repetition)


def _finish(title: str, terms: list[Term], meaning: str, rows: Rows, done: Pass) -> LinearResult:
    notes = [meaning]
    if n_constant := done.n_used - done.pooled.count[1]:
        consequence = "is missing" if n_constant == done.n_used else "is the mean of the others"
        notes.append(f"The prediction is constant in {n_constant:,} repetition(s), so {terms[1].name} {consequence}.")
    return LinearResult(title=title, **pooled_fields(done, terms, rows, notes))
