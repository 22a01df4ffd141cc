"""How strong an omitted confounder would have to be to explain an average effect away."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd
from pydantic import Field
from threadpoolctl import threadpool_limits

from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import repetition_cautions
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import as_source
from hte_dask.base.options import Options
from hte_dask.base.seeds import generator
from hte_dask.base.text import format_number
from hte_dask.causal.confounding import Bounds, covariate_strengths, effect_and_scale
from hte_dask.data.study import Study
from hte_dask.results.style import Style
from hte_dask.results.table import Table, check_level, format_cells
from hte_dask.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN_COVARIATES = 5
_MOST_ROWS = 50_000
_AMONG = {"ate": "", "att": " on the treated", "atc": " on the controls", "ato": " where the arms overlap"}


class _SensitivityOptions(Options):
    c_y: float = Field(ge=0, le=1)
    c_d: float = Field(ge=0, lt=1)
    effect: Literal["ate", "att", "atc", "ato"] | None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Sensitivity(Table):
    """Bounds on an effect under confounders of several strengths.

    `conf_low` and `conf_high` are each a one-sided limit at the table's level, as the effect can be at one bound only.

    Attributes
    ----------
    effect, bounds
        The name of the average effect; ``bounds.at(c_y, c_d, side)`` gives its bound at any strength.
    covariates
        Each observed covariate's `c_y` and `c_d`, strongest first.
    """

    effect: str
    bounds: Bounds
    covariates: pd.DataFrame

    @property
    def robustness_value(self) -> float:
        """The `c_y` = `c_d` at which a bound reaches zero."""
        return self.bounds.robustness_value()

    @property
    def robustness_value_interval(self) -> float:
        """That at which its confidence limit does."""
        return self.bounds.robustness_value(self.level)

    @property
    def finding(self) -> str:
        value, shown = self.robustness_value, self.covariates.head(1)
        strongest = "".join(
            f" The strongest observed covariate, {self.labels(name)}, has {c_y:.1%} and {c_d:.1%}."
            for name, c_y, c_d in shown.itertuples(index=False)
        )
        return (
            f"The average effect{_AMONG[self.effect]} is {format_number(self.bounds.effect)}. An omitted confounder "
            f"could bring it to zero if it explained {value:.1%} of the residual outcome (c_y) and of the weights that "
            "balance the arms (c_d); "
            f"{self.robustness_value_interval:.1%} would bring its one-sided {Style(self.level).percent} limit there."
            f"{strongest}"
        )

    @property
    def method(self) -> str:
        return "We bounded the bias from an omitted confounder by its strength (Chernozhukov et al. 2022)."

    @property
    def footnotes(self) -> tuple[str, ...]:
        return (self.finding, *self.notes)

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """`term, c_y, c_d, lower, upper, conf_low, conf_high`."""
        level, bounds = self.level if level is None else check_level(level), self.bounds
        values = [bounds.robustness_value(), bounds.robustness_value(level)]
        robust = pd.DataFrame({"term": ["robustness_value", "robustness_value_interval"], "c_y": values, "c_d": values})
        shown = self.covariates.head(_SHOWN_COVARIATES)
        observed = shown.drop(columns="variable").assign(term=[f"like {name}" for name in shown["variable"]])
        table = pd.concat([self.frame, robust, observed], ignore_index=True)
        ends = {"lower": (-1, None), "upper": (1, None), "conf_low": (-1, level), "conf_high": (1, level)}
        return table.assign(**{name: bounds.at(table["c_y"], table["c_d"], *end) for name, end in ends.items()})

    def display(self) -> pd.DataFrame:
        table = self.tidy()
        ends = ["lower", "upper", "conf_low", "conf_high"]
        # The search for a robustness value ends a rounding error away from zero.
        table[ends] = table[ends].mask(table[ends].abs() < 1e-8 * self.bounds.scale, 0.0)
        shown = format_cells(table).assign(**{f"c {end}": table[f"c_{end}"].map("{:.1%}".format) for end in "yd"})
        shown["bounds"] = shown.pop("lower") + " to " + shown.pop("upper")
        shown[f"{Style(self.level).percent} limits"] = shown.pop("conf low") + " to " + shown.pop("conf high")
        return shown

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Contours of the bound nearer zero, with the robustness value and the observed covariates."""
        from hte_dask.results.design_plots import plot_sensitivity

        bound, marks = partial(self.bounds.at, side=self.bounds.towards_zero), self.covariates.head(_SHOWN_COVARIATES)
        return plot_sensitivity(bound, self.level, self.robustness_value, marks, ax, self.title)


def sensitivity(
    fit: Any,
    c_y: float = 0.03,
    c_d: float = 0.03,
    *,
    effect: str | None = None,
    subset: Any = None,
    level: float = 0.95,
    **comparison: Unpack[ComparisonOptions],
) -> Sensitivity:
    """Bounds on the average effect if a confounder was omitted (Chernozhukov et al. 2022).

    The table has the bounds at the `assumed` strength, at the robustness values, and for a confounder `like` each of
    the strongest covariates. They are the worst case: the confounder's two influences are perfectly aligned.

    Parameters
    ----------
    fit
        A fit, a store's path, or the result of `cate`, `tmle`, `causal_forest` or `cre`.
    c_y, c_d
        The share of the outcome's residual variance that the confounder explains, and the share of the variance of
        the inverse probability weights that it would add.
    effect
        "ate", "att", "atc" or "ato". The default is "ate", or "ato" where the arms overlap poorly.
    subset, level, **comparison
        The rows to analyse, the level of the limits, and `arm` and `outcome` to choose among several.

    Examples
    --------
    >>> import hte_dask as hd
    >>> study = hd.simulate_trial(n=600, confounding=0.5, seed=1)
    >>> result = hd.tmle("y ~ x1 + x2", "d", data=study, observational=True, seed=1, progress=False)
    >>> 0.2 < hd.sensitivity(result).robustness_value < 0.5
    True
    """
    return plan_sensitivity(fit, c_y, c_d, effect=effect, subset=subset, level=level, **comparison).run()


@each_fitted
def plan_sensitivity(
    fit: Any, c_y: float = 0.03, c_d: float = 0.03, *, effect: Any = None, subset: Any = None, level: float = 0.95
) -> Plan[Sensitivity]:
    _SensitivityOptions(c_y=c_y, c_d=c_d, effect=effect)
    source = as_source(fit)
    study, rows = source.study, select_effect_rows(source, {"subset": subset, "level": level, "received": False})
    target = effect or ("ato" if rows.assignment.poor_overlap else "ate")

    def finish(done: Pass) -> Sensitivity:
        pooled, covariates = done.pooled, _strengths(study, rows, target)
        notes = [
            "Each row bounds the effect under a confounder of that strength. A covariate's strength is what additive "
            "models lose without it." + " There are too many covariates for those." * covariates.empty,
        ]
        return Sensitivity(
            title=f"Sensitivity of {target}: effect of {rows.assignment.contrast} on {rows.outcome}",
            frame=pd.DataFrame({"term": ["assumed"], "c_y": [float(c_y)], "c_d": [float(c_d)]}),
            notes=(*notes, f"{rows.note}.", *rows.notes),
            cautions=(*repetition_cautions(done), *rows.cautions),
            level=level,
            effect=target,
            bounds=Bounds(pooled.estimate[0], pooled.estimate[1], pooled.covariance, pooled.dof[0]),
            covariates=covariates,
        )

    return Plan(source, [partial(_step, rows, target)], finish)


def _step(rows: EffectRows, target: str, repetition: Repetition) -> Estimate:
    return effect_and_scale(rows.y, *rows.nuisances(repetition), rows.recorded, target)


def _strengths(study: Study, rows: EffectRows, target: str) -> pd.DataFrame:
    """Many rows are sampled. With over half as many columns as an arm has rows, additive models say nothing."""
    chosen = np.sort(generator(0, "strengths").permutation(len(rows.y))[:_MOST_ROWS])
    X, assignment = study.X[rows.positions[chosen]], rows.assignment.take(chosen)
    owner = np.array([feature.covariate for feature in study.encoder.features])
    smaller_arm = min(assignment.d.sum(), len(X) - assignment.d.sum())
    names = list(dict.fromkeys(owner.tolist())) if 2 * X.shape[1] < smaller_arm else []
    blocks = [X[:, owner == name] for name in names]
    with threadpool_limits(1):
        c_y, c_d = (covariate_strengths(blocks, rows.y[chosen], assignment, target) if names else np.empty((0, 2))).T
    table = pd.DataFrame({"variable": names, "c_y": c_y, "c_d": c_d})
    return table.iloc[np.lexsort((-c_y - c_d, -c_y * c_d))].reset_index(drop=True)
