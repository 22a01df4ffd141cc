"""The average effect along one covariate."""

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.baselines import RowScores, plan_row_scores
from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Plan
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_comparison
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.base.seeds import generator
from hte_dask.causal.diagnostics import FEW
from hte_dask.data import columns, values
from hte_dask.data.people import FEWEST_PEOPLE, People
from hte_dask.results.result import Result, table_of
from hte_dask.stats import splines
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.testing import critical_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 49
_SHOWN_POINTS = 9
_TRIMMED = 0.01
_MOST_KNOTS = 50
_UNITS_PER_KNOT = 4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CurveResult(Result):
    """The effect at each `value` of the column `by`. Intervals and p-values hold for all values at once.

    `average` is the mean effect in these rows, and `deviations` the simulated distribution behind the band.
    """

    by: str
    outcome: str
    average: float
    deviations: Floats
    dates: bool

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """`conf_low` and `conf_high` are the simultaneous band."""
        critical_value(level := self.level if level is None else level)
        tidy = super().tidy(splines.pointwise_level(self.deviations, level))
        return tidy.assign(p_value=splines.simultaneous_p_values(self.deviations, tidy["p_value"].to_numpy()))

    def display(self) -> pd.DataFrame:
        shown = (
            super()
            .display()
            .drop(columns="value")
            .rename(columns={self.interval: self.interval.replace("interval", "band")})
        )
        return shown.iloc[np.unique(np.linspace(0, len(shown) - 1, _SHOWN_POINTS).round().astype(int))]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The curve in its band, beside the average effect."""
        from hte_dask.results.plots import plot_curve

        rows = self.tidy()
        x = pd.to_datetime(rows["value"], unit="D") if self.dates else rows["value"]
        return plot_curve(x, rows, self.average, ax, self.title, self.by, f"Effect on {self.outcome}")


def effect_curve(fit: Any, by: Any, *, knots: int | None = None, **options: Unpack[EffectOptions]) -> CurveResult:
    """The average effect at each value of the numeric column `by`, smoothed, in a band that holds the whole curve.

    The doubly robust scores are regressed on a natural cubic spline, whose number of `knots` by default grows with the
    rows. Other covariates are not held fixed. The curve leaves out the lowest and the highest 1% of `by`, and rows
    that lack it. `by` must have been measured before treatment. See `gates` for the options.
    """
    return plan_effect_curve(fit, by, knots=knots, **options).run()


def _plan_curve(fit: Any, by: Any, *, knots: int | None = None, **options: Any) -> Plan[CurveResult]:
    check_keywords(options, EffectOptions)
    if knots is not None and not (isinstance(knots, Integral) and 2 <= knots <= _MOST_KNOTS):
        raise InputError(f"`knots` must be a whole number from 2 to {_MOST_KNOTS}, not {knots!r}.")
    rows = select_effect_rows(source := as_source(fit), options)
    column = columns.get_column(source.study.frame, by, "by").iloc[rows.positions]
    name, dates, numbers = str(column.name), column.dtype.kind == "M", values.numbers_or_none(column)
    if numbers is None:
        raise InputError(f"`by` must hold numbers, but {name!r} holds labels. Use `subgroups` for those.")
    if np.array_equal(numbers, rows.y):
        raise InputError(f"`by` must have been measured before treatment, but {name!r} is the outcome.")
    values.refuse_extremes(numbers, column)
    kept = _inner_rows(numbers, People.of(source.study, rows.positions))
    x, design, people = numbers[kept], rows.design.take(kept), People.of(source.study, rows.positions[kept])
    if len(distinct := np.unique(x)) < 3:
        raise InputError(f"{name!r} has too few different values for a curve, extremes aside. Use `subgroups`.")
    n_units, unit = rows.design.count(kept), "rows" if design.clusters is None else "clusters"
    places = splines.place_knots(x, knots or splines.default_knots(n_units))
    if n_units < _UNITS_PER_KNOT * len(places):
        raise InputError(
            f"{n_units:,} {unit} are too few for a curve with {len(places)} knots: each needs {_UNITS_PER_KNOT}."
        )
    grid = np.linspace(distinct[0], distinct[-1], _POINTS)
    if len(distinct) <= _POINTS and not any(people.are_few(x == value) for value in distinct):
        grid = distinct
    between = np.searchsorted(places[1:-1], x)
    fewest = min(design.fewest_in_an_arm(rows.assignment.d[kept], between == at) for at in np.unique(between))
    thin = f"A stretch of the curve has under {FEW // 2} {unit} of an arm, so the band is rough. Lower `knots`."
    n_missing = np.isnan(numbers).sum()
    notes = (
        f"The band and the p values hold for the whole curve at once; it is a spline with {len(places)} knots.",
        f"Left out: {n_missing:,} row(s) without {name}, and {(~kept).sum() - n_missing:,} at its extremes.",
        f"{rows.note}.",
    )

    def finish(scores: RowScores) -> CurveResult:
        basis, average = splines.spline_basis(x, places), scores.take(kept).average
        at_knots = scores.take(kept).regress(basis, np.eye(len(places)))
        assert at_knots.influence is not None
        if np.isnan(at_knots.influence).any():
            raise InputError(
                f"One of the {unit} alone decides a stretch of the curve. Lower `knots` from {len(places)}."
            )
        along = splines.spline_basis(grid, places).round(12)
        loadings = along @ np.asarray(np.linalg.qr(at_knots.influence, mode="r")).T
        dof = np.minimum(np.interp(grid, places, at_knots.term_dof), splines.band_dof(at_knots.influence))
        curve = Estimate(along @ at_knots.values, dof=dof, errors=np.linalg.norm(loadings, axis=1))
        return CurveResult(
            title=f"Curve: effect of {rows.assignment.contrast} on {rows.outcome}, by {name}",
            notes=(*notes, *rows.notes),
            cautions=(*rows.cautions, *[thin] * (fewest < FEW // 2)),
            level=rows.level,
            by=name,
            outcome=rows.outcome,
            average=float(average),
            deviations=splines.largest_deviations(loadings, generator(0, "band")),
            dates=dates,
            **table_of(
                curve.named(scores.marking(rows.term(f"{name}={label}") for label in _labels(grid, dates))), value=grid
            ),
        )

    return plan_row_scores(source, rows).then(finish)


plan_effect_curve = each_comparison(_plan_curve, "by")


def _inner_rows(numbers: Floats, people: People) -> Mask:
    """All but the extremes, which would bend the curve's ends and could single a person out."""
    ordered = np.sort(numbers[~np.isnan(numbers)])
    trimmed = max(int(_TRIMMED * len(ordered)), FEWEST_PEOPLE - 1)
    while trimmed < len(ordered) / 2:
        low, high = ordered[trimmed], ordered[-1 - trimmed]
        if not (people.are_few(numbers <= low) or people.are_few(numbers >= high)):
            return (numbers >= low) & (numbers <= high)
        trimmed *= 2
    return np.zeros(len(numbers), bool)


def _labels(grid: Floats, dates: bool) -> list[str]:
    """With just enough digits to tell the points apart."""
    if dates:
        return [str(day) for day in pd.to_datetime(grid, unit="D").date]
    digits = max(int(np.ceil(-np.log10(np.diff(grid).min()))) + 1, 0)
    return [np.format_float_positional(value, digits, trim="-") for value in grid]
