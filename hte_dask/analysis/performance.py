"""How well the ensemble and each of its learners predict."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.records import PERFORMANCE_MEASURES, Repetition
from hte_dask.analysis.selection import Rows, select_rows
from hte_dask.analysis.sources import require_fit
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.errors import InputError
from hte_dask.base.planning import planned
from hte_dask.results.table import Table
from hte_dask.stats.pooling import Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS = ("r_squared", "rmse", "mae", "correlation")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LearnerTable(Table):
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each learner's average weight."""
        from hte_dask.results.plots import plot_bars

        return plot_bars(self.frame["learner"], self.frame["weight"], ax, self.title, "Average weight")


@planned
def learner_table(fit: StoredFit) -> Plan[LearnerTable]:
    """Each learner's average `weight`, out-of-sample performance and `seconds` per repetition.

    `outcome_r2` is the R² of its baseline. `effect_signal` is the t statistic of its predicted effects against
    the trial's evidence: near or below 0, it found nothing. A slow learner with a low weight can be dropped.
    """
    names = require_fit(fit).learners
    if not names:
        raise InputError("This fit holds predictions that were computed elsewhere, so it has no learners.")

    def finish(done: Pass) -> LearnerTable:
        frame = pd.DataFrame(
            done.pooled.details.reshape(len(names), -1), columns=["weight", *PERFORMANCE_MEASURES, "seconds"]
        )
        frame.insert(0, "learner", names)
        notes = [
            f"{select_rows(fit.study, None).note}.",
            f"Means over {done.n_used:,} repetition(s), out of sample.",
        ]
        if fit.predicts_effects:
            notes.insert(0, "effect signal is a t statistic: near or below 0, the learner found no heterogeneity.")
        else:
            frame = frame.drop(columns="effect_signal")
        return LearnerTable(title="Learners", frame=frame, notes=tuple(notes), cautions=done.cautions)

    return Plan(fit, [_learner_details], finish)


def accuracy_plan(fit: StoredFit) -> Plan[Table]:
    """R², RMSE, MAE and correlation of a prediction fit, on its training rows."""
    rows = select_rows(fit.study, None)

    def finish(done: Pass) -> Table:
        frame = pd.DataFrame({"term": METRICS, "estimate": done.pooled.details})
        return Table(title=f"Accuracy: {rows.outcome}, out of sample", frame=frame, notes=(f"{rows.note}.",))

    return Plan(fit, [partial(_accuracy, rows)], finish)


def _learner_details(repetition: Repetition) -> Estimates:
    return Estimates.of_details(
        np.column_stack([repetition.weights, repetition.performance, repetition.seconds]).ravel()
    )


def _accuracy(rows: Rows, repetition: Repetition) -> Estimates:
    prediction = repetition.ite[rows.positions]
    error = rows.y - prediction
    mse = np.mean(error**2)
    correlation = np.corrcoef(rows.y, prediction)[0, 1] if np.ptp(prediction) else np.nan
    return Estimates.of_details(np.array([1 - mse / rows.y.var(), np.sqrt(mse), np.abs(error).mean(), correlation]))
