"""The best linear projection of the effect on chosen covariates."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.baselines import RowScores, plan_row_scores
from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Plan
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_comparison
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError, listing
from hte_dask.base.options import check_keywords
from hte_dask.causal.balance import with_gap_indicators
from hte_dask.causal.diagnostics import diagnose_estimate
from hte_dask.data import columns
from hte_dask.data.covariates import encode_covariates, refuse_copies
from hte_dask.data.people import People
from hte_dask.results.result import table_of
from hte_dask.results.stacked import JointResult, influence_of
from hte_dask.stats.regression import with_intercept

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLOTTED = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProjectionResult(JointResult):
    """`scores` are those of the analysed rows, and `spread` is each term's standard deviation."""

    scores: pd.Series
    spread: dict[str, float]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The largest slopes per standard deviation, so that covariates in any units can be compared."""
        from hte_dask.results.plots import plot_ranges

        rows = self.tidy()[1:].dropna(subset="estimate")
        for name in ("estimate", "conf_low", "conf_high"):
            rows[name] *= rows["term"].map(self.spread)
        rows = rows.sort_values("estimate", key=np.abs, ascending=False).head(_MOST_PLOTTED)
        xlabel = f"Slope per standard deviation, with {self.interval}"
        return plot_ranges(rows, ax, title=self.title, xlabel=xlabel)


def projection(fit: Any, on: Any = None, **options: Unpack[EffectOptions]) -> ProjectionResult:
    """The best linear approximation to the effect by the columns `on`, each given the others.

    This is the regression of the doubly robust scores on those columns, with jackknife (HC3) standard errors, as in
    grf's `best_linear_projection` (Semenova and Chernozhukov 2021). `on` defaults to the covariates, and must have
    been measured before treatment. A categorical column is compared with its first level that 10 people hold.
    A missing value is set to the column's mean, or to that level, and gets a term of its own. See `gates` for the
    options.
    """
    return plan_projection(fit, on, **options).run()


@each_comparison
def plan_projection(fit: Any, on: Any = None, **options: Any) -> Plan[ProjectionResult]:
    check_keywords(options, EffectOptions)
    rows = select_effect_rows(source := as_source(fit), options)
    study, design = source.study, rows.design
    given = columns.get_columns(study.frame, study.roles["X"] if on is None else on, "on")
    if not given:
        raise InputError("There is nothing to project on: name some columns in `on`.")
    matrix, encoder = encode_covariates([column.iloc[rows.positions] for column in given], every_level=True)
    refuse_copies(
        matrix,
        encoder,
        np.ones(len(matrix), bool),
        {"outcome": rows.y, "treatment": rows.assignment.d},
        "projected column",
    )
    table = with_gap_indicators(matrix, encoder.features)
    levels = {str(feature) for feature in encoder.features if feature.level is not None}
    private = People.of(study, rows.positions).singled_out_by(table, levels)
    # Every other level's term would tell the effect in a rare first level.
    references = [
        min((f"{name}={label}" for label in labels), key=private.__contains__)
        for name, labels in encoder.levels.items()
        if labels
    ]
    table = {name: column for name, column in table.items() if name not in references}
    if (count := design.count(np.ones(len(matrix), bool))) <= len(table) + 1:
        unit = "rows" if design.clusters is None else "clusters"
        raise InputError(f"{count:,} {unit} are too few for {len(table) + 1:,} terms. Name fewer columns in `on`.")
    filled = np.array([_filled(column, name in levels) for name, column in table.items()]).reshape(-1, len(matrix)).T
    mean = design.mean(filled)
    centred = (filled - mean) * (np.ptp(filled, axis=0) > 0)
    contrasts = np.eye(len(table) + 1)
    contrasts[0, 1:] = -mean * centred.any(axis=0)

    def finish(scores: RowScores) -> ProjectionResult:
        estimate = scores.regress(with_intercept(centred), contrasts)
        estimate = estimate.named(scores.marking(map(rows.term, ["intercept", *table])))
        notes = ["Each slope holds the other terms fixed; the intercept is the effect where all are zero."]
        if references:
            notes.append(f"Levels are compared with {'; '.join(references)}.")
        if undefined := list(compress(table, np.isnan(estimate.std_error[1:]))):
            notes.append(f"Constant, collinear or resting on one row or cluster: {listing(undefined)}.")
        return ProjectionResult(
            title=f"Projection: effect of {rows.assignment.contrast} on {rows.outcome}, by covariates",
            notes=(*notes, f"{rows.note}.", *rows.notes),
            cautions=(*rows.cautions, *diagnose_estimate(estimate, design)),
            level=rows.level,
            influence=influence_of(estimate, design, rows.positions),
            private=private,
            scores=pd.Series(scores.values, study.frame.index[rows.positions], name="score"),
            spread=dict(zip(table, np.sqrt(design.mean(centred**2)), strict=True)),
            **table_of(estimate),
        )

    return plan_row_scores(source, rows).then(finish)


def _filled(column: Floats, is_level: bool) -> Floats:
    missing = np.isnan(column)
    return np.where(missing, 0 if is_level or missing.all() else column[~missing].mean(), column)
