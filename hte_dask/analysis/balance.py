"""Whether the arms were alike before the treatment."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.plan import Plan
from hte_dask.analysis.selection import select_everyone
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.balance import arm_moments, with_gap_indicators
from hte_dask.causal.diagnostics import diagnose
from hte_dask.data import columns
from hte_dask.data.covariates import encode_covariates
from hte_dask.data.people import People
from hte_dask.results.result import Result, table_of
from hte_dask.results.table import check_level
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import robust_regression, with_intercept
from hte_dask.stats.testing import JointTest, score_test

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLOTTED = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BalanceResult(Result):
    """`joint_test` tests that no variable differs between the arms."""

    joint_test: JointTest

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The largest standardised differences with their intervals."""
        from hte_dask.results.plots import plot_ranges

        rows = self.tidy().sort_values("estimate", key=np.abs, ascending=False).head(_MOST_PLOTTED)
        return plot_ranges(rows, ax, title=self.title, xlabel="Treated less control, in standard deviations")


def balance(
    fit: Any, variables: Any = None, *, subset: Any = None, level: float = 0.95, **which: Unpack[ComparisonOptions]
) -> BalanceResult:
    """Each variable's difference between the arms, in standard deviations, and a joint test.

    `variables` defaults to the covariates. Differences and tests follow the design: probabilities, strata, clusters
    and weights. It uses the fit's training rows, or those in `subset`; "all" includes those without an outcome.
    """
    return plan_balance(fit, variables, subset=subset, level=level, **which).run()


@each_fitted
def plan_balance(fit: Any, variables: Any = None, *, subset: Any = None, level: float = 0.95) -> Plan[BalanceResult]:
    check_level(level)
    source = as_source(fit, needs_predictions=False)
    study = source.study
    rows, assignment = select_everyone(source, "train" if subset is None else subset)
    given = columns.get_columns(study.frame, study.roles["X"] if variables is None else variables, "variables")
    if not given:
        raise InputError("There is nothing to compare: name some `variables`.")
    matrix, encoder = encode_covariates(given)
    table = with_gap_indicators(matrix[rows], encoder.features)

    def finish() -> BalanceResult:
        design, d = assignment.design, assignment.d
        weights = design.weighted(assignment.inverse_probability)
        means, variances = np.stack([arm_moments(column, d, weights) for column in table.values()], axis=2)
        found = np.array([_difference(column, assignment) for column in table.values()]).T
        spread = np.sqrt(variances.mean(axis=0))
        values, errors = found[:2] / np.where(spread > 0, spread, np.nan)
        test = _joint_test(np.column_stack(list(table.values())), assignment)
        notes, cautions = diagnose(study, rows, None, assignment)
        estimate = Estimate(values, dof=found[2], errors=errors).named(table)
        levels = {str(feature) for feature in encoder.features if feature.level is not None}
        return BalanceResult(
            title=f"Balance between the arms of {assignment.contrast}",
            notes=(
                "Estimates are treated less control, in standard deviations.",
                test.in_words("the arms are alike"),
                *notes,
            ),
            cautions=cautions,
            level=level,
            joint_test=test,
            private=People.of(study, rows).singled_out_by(table, levels),
            **table_of(estimate, control_mean=means[0], treated_mean=means[1]),
        )

    return Plan(source, [], finish)


def _difference(column: Floats, assignment: Assignment) -> tuple[float, float, float]:
    """The difference, its standard error and its degrees of freedom, among the rows that have the variable."""
    present = ~np.isnan(column)
    own, x = assignment.take(present), column[present]
    if own.design.fewest_in_an_arm(own.d) < 2 or np.ptp(x) == 0:
        return np.nan, np.nan, np.inf
    design, contrast = with_intercept(own.d - own.p), np.array([[0.0, 1]])
    found = robust_regression(
        design, x - x.mean(), contrast, own.regression_weights, own.design.clusters, fixed=own.design.fixed_effects()
    )
    return found.values[0], found.std_error[0], found.term_dof[0]


def _joint_test(X: Floats, assignment: Assignment) -> JointTest:
    design = assignment.design
    means = design.mean(np.nan_to_num(X)) / np.maximum(design.mean(1.0 * ~np.isnan(X)), 1e-300)
    X = np.nan_to_num(X - means)
    X *= np.ptp(X, axis=0) > 0
    if (fixed := design.fixed_effects()) is not None:
        X = fixed.remove(X, design.weights)
    return score_test(X * design.weighted(assignment.d - assignment.p)[:, None], design.clusters)
