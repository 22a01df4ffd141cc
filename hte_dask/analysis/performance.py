"""How well the ensemble and each of its learners predict."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import repetition_cautions
from hte_dask.analysis.records import PERFORMANCE_MEASURES, Repetition
from hte_dask.analysis.rows import Rows
from hte_dask.analysis.selection import select_rows
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import Source, as_source
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.errors import InputError
from hte_dask.base.text import arms_in_brackets
from hte_dask.results.table import Table
from hte_dask.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS = ("r_squared", "rmse", "mae", "correlation")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LearnerTable(Table):
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each learner's average weight."""
        from hte_dask.results.plots import plot_bars

        return plot_bars(self.frame["learner"], self.frame["weight"], ax, self.title, "Average weight")


def learner_table(fit: Any, **which: Unpack[ComparisonOptions]) -> LearnerTable:
    """Each learner's average `weight`, out-of-sample performance and `seconds` per repetition.

    `outcome_r2` is the R² of its baseline. `effect_signal` is the t statistic of its predicted effects against
    the trial's evidence: near or below 0, it found nothing. A slow learner with a low weight can be dropped.
    """
    return plan_learner_table(fit, **which).run()


@each_fitted
def plan_learner_table(fit: Any) -> Plan[LearnerTable]:
    source = as_source(fit, needs_predictions=False)
    if not isinstance(source, StoredFit):
        raise InputError("Only the ensemble weights learners in each repetition. For `tmle`, see its `super_learner`.")
    if source.pick is not None and source.pick.control is not None:
        raise InputError(
            "The learners were weighted for each arm against the fit's own control, so leave `control` out."
        )
    names = source.learners
    if not names:
        raise InputError("This fit holds predictions that were computed elsewhere, so it has no learners.")

    def finish(done: Pass) -> LearnerTable:
        frame = pd.DataFrame(
            done.pooled.details.reshape(len(names), -1), columns=["weight", *PERFORMANCE_MEASURES, "seconds"]
        )
        frame.insert(0, "learner", names)
        notes = [
            f"{select_rows(source, {}).note}.",
            f"Means over {done.n_used:,} repetition(s), out of sample.",
        ]
        if source.predicts_effects:
            notes.insert(0, "effect signal is a t statistic: near or below 0, the learner found no heterogeneity.")
        else:
            frame = frame.drop(columns="effect_signal")
        title = f"Learners{arms_in_brackets(source.study.arms)}"
        return LearnerTable(title=title, frame=frame, notes=tuple(notes), cautions=repetition_cautions(done))

    return Plan(source, [_learner_details], finish)


def plan_accuracy(source: Source) -> Plan[Table]:
    """R², RMSE, MAE and correlation of a prediction fit, on its training rows."""
    rows = select_rows(source, {})

    def finish(done: Pass) -> Table:
        frame = pd.DataFrame({"term": METRICS, "estimate": done.pooled.details})
        return Table(title=f"Accuracy: {rows.outcome}, out of sample", frame=frame, notes=(f"{rows.note}.",))

    return Plan(source, [partial(_accuracy, rows)], finish)


def _learner_details(repetition: Repetition) -> Estimate:
    return Estimate.of_details(
        np.column_stack([repetition.weights, repetition.performance, repetition.seconds]).ravel()
    )


def _accuracy(rows: Rows, repetition: Repetition) -> Estimate:
    prediction = repetition.ite[rows.positions]
    error, mean = rows.y - prediction, rows.design.mean
    (variance, both), (_, spread) = np.cov(rows.y, prediction, ddof=0, aweights=rows.design.weights)
    mse, correlation = mean(error**2), both / np.sqrt(variance * spread) if np.ptp(prediction) else np.nan
    return Estimate.of_details(np.array([1 - mse / variance, np.sqrt(mse), mean(np.abs(error)), correlation]))
