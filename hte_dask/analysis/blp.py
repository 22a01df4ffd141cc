"""Best linear predictors: how the effect, or the outcome, moves with its prediction."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hte_dask.analysis.group_effects import effects_by_group
from hte_dask.analysis.plan import Pass, Plan, PooledResult, check_se
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import Rows, TrialRows, select_rows, select_trial_rows
from hte_dask.analysis.sources import require_fit
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.arrays import Floats
from hte_dask.base.planning import planned
from hte_dask.stats.pooling import Estimates
from hte_dask.stats.regression import centre_within, robust_regression, with_intercept

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinearResult(PooledResult):
    """A level, in the outcome's units, and a slope, which has none."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Both coefficients with their 95% intervals, each on a scale of its own."""
        from hte_dask.results.plots import plot_level_and_slope

        return plot_level_and_slope(self.tidy(), ax, self.title, self.outcome)


@planned
def blp(
    fit: StoredFit,
    *,
    outcome: Any = None,
    treatment: Any = None,
    prop_score: Any = None,
    treated: Any = None,
    control: Any = None,
    controls: Any = None,
    baseline_as_control: bool = True,
    subset: Any = None,
    se: str = "adjusted",
) -> Plan[LinearResult]:
    """The best linear predictor of the effect given its prediction; see `gates` for the options.

    The outcome is regressed on (D - p) and on (D - p) times the centred prediction, with weights
    1 / (p (1 - p)). `beta1` is the average effect. `beta2` is 0 if the prediction says nothing about the
    effect and 1 if it is perfectly calibrated; it is missing if the prediction is constant.
    """
    check_se(se)
    trial = select_trial_rows(
        require_fit(fit).study,
        subset,
        outcome,
        treatment,
        prop_score,
        treated,
        control,
        controls,
        baseline_as_control,
    )
    title = f"BLP: effect of {trial.treatment} on {trial.rows.outcome}"
    meaning = "beta1 is the average effect; beta2 is above 0 if the prediction tracks the true effect."
    finish = partial(_finish, title, ["beta1", "beta2"], meaning, trial, se)
    return Plan(fit, [partial(_effect_on_prediction, trial)], finish)


@planned
def blp_pred(fit: StoredFit, *, outcome: Any = None, subset: Any = None, se: str = "adjusted") -> Plan[LinearResult]:
    """The regression of an outcome on the prediction: `intercept` 0 and `beta` 1 mean perfect calibration."""
    check_se(se)
    rows = select_rows(require_fit(fit).study, subset, outcome)
    meaning = "A calibrated prediction has intercept 0 and beta 1."
    finish = partial(_finish, f"BLP: {rows.outcome} on the prediction", ["intercept", "beta"], meaning, rows, se)
    return Plan(fit, [partial(_outcome_on_prediction, rows)], finish)


def _centred_prediction(rows: Rows, repetition: Repetition) -> Floats:
    """All zero if the prediction differs only between folds, since that ranks nobody."""
    ite = repetition.ite[rows.positions]
    varies = centre_within(ite[:, None], repetition.fold[rows.positions]).any()
    return (ite - ite.mean()) * varies


def _effect_on_prediction(trial: TrialRows, repetition: Repetition) -> Estimates:
    columns = with_intercept(_centred_prediction(trial.rows, repetition))
    result = effects_by_group(trial, columns, np.eye(2), trial.adjustments(repetition))
    return Estimates(result.estimate, result.std_error, result.influence)


def _outcome_on_prediction(rows: Rows, repetition: Repetition) -> Estimates:
    contrasts = np.array([[1, -repetition.ite[rows.positions].mean()], [0, 1]])
    design = with_intercept(_centred_prediction(rows, repetition))
    result = robust_regression(design, rows.y, contrasts, clusters=rows.clusters)
    return Estimates(result.estimate, result.std_error, result.influence)


def _finish(title: str, terms: list[str], meaning: str, sample: TrialRows | Rows, se: str, done: Pass) -> LinearResult:
    notes = [meaning]
    if n_constant := done.n_used - done.pooled.count[1]:
        consequence = "is missing" if n_constant == done.n_used else "is the mean of the others"
        notes.append(f"The prediction is constant in {n_constant:,} repetition(s), so {terms[1]} {consequence}.")
    return LinearResult(title=title, **done.fields({"term": terms}, sample, se, notes))
