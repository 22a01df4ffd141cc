"""Who the compliers are."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.baselines import RowScores, plan_row_scores
from hte_dask.analysis.complier_rows import ComplierRows
from hte_dask.analysis.options import SubsetOptions
from hte_dask.analysis.plan import Plan
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.causal.compliers import describe_stages
from hte_dask.data import columns
from hte_dask.data.covariates import encode_covariates
from hte_dask.data.people import People
from hte_dask.results.result import Result, table_of
from hte_dask.results.table import format_cells
from hte_dask.stats.estimate import Estimate, Ratios, Term
from hte_dask.stats.pooling import Pooled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TERMS = ("compliers", "all", "compliers-all")
_MOST_PLOTTED = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CompliersResult(Result):
    """`share` is that of the compliers among all, and `spread` is each variable's standard deviation."""

    share: float
    spread: dict[str, float]

    def display(self) -> pd.DataFrame:
        terms = {term: rows.reset_index(drop=True) for term, rows in self.tidy().groupby("term")}
        means = pd.DataFrame({term: terms[term]["estimate"] for term in TERMS})
        gap = terms["compliers-all"]
        return format_cells(pd.concat([gap["variable"], means, gap[["std_error", "p_value"]]], axis="columns"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The largest differences in standard deviations, so that variables in any units can be compared."""
        from hte_dask.results.plots import plot_ranges

        rows = self.tidy().query("term == 'compliers-all'")
        for name in ("estimate", "conf_low", "conf_high"):
            rows[name] /= rows["variable"].map(self.spread).replace(0, np.nan)
        rows = rows.dropna(subset="estimate").sort_values("estimate", key=np.abs, ascending=False).head(_MOST_PLOTTED)
        xlabel = "Compliers less all, in standard deviations"
        return plot_ranges(rows, ax, title=self.title, xlabel=xlabel, labels="variable")


def compliers(fit: Any, variables: Any = None, **options: Unpack[SubsetOptions]) -> CompliersResult:
    """The means of `variables` among the compliers of a fit with `received`, among all, and their differences.

    Nobody can be seen to be a complier, but weighting each row by the score of its take-up gives their means (Abadie
    2003). `variables` defaults to the covariates, and must have been measured before the offer. A categorical one is
    reported by level, and missing values are left out per variable.
    """
    return plan_compliers(fit, variables, **options).run()


@each_fitted
def plan_compliers(fit: Any, variables: Any = None, **options: Any) -> Plan[CompliersResult]:
    check_keywords(options, SubsetOptions)
    rows = select_effect_rows(source := as_source(fit), options)
    if not isinstance(rows, ComplierRows):
        raise InputError("Compliers are known only in a fit with `received=`, the column of who took the treatment.")
    study = source.study
    given = columns.get_columns(study.frame, study.roles["X"] if variables is None else variables, "variables")
    if not given:
        raise InputError("There is nothing to describe: name some `variables`.")
    matrix, encoder = encode_covariates(given, every_level=True)
    table = dict(zip(map(str, encoder.features), matrix[rows.positions].T, strict=True))
    levels = {str(feature) for feature in encoder.features if feature.level is not None}

    def finish(scores: RowScores) -> CompliersResult:
        assert scores.take_up is not None
        means = [_means(rows, scores.take_up, x) for x in table.values()]
        share = rows.mean(scores.take_up)
        stages = Pooled.of(Ratios(share, share, np.eye(1), np.ones(1, bool)).solved()).solved()[1]
        assert stages is not None
        estimate = Estimate(
            np.concatenate([each.values for each in means]),
            dof=np.concatenate([each.term_dof for each in means]),
            errors=np.concatenate([each.std_error for each in means]),
        ).named(term for each in means for term in each.terms)
        note = f"Compliers are {share.values[0]:.1%} of the rows (standard error {share.std_error[0]:.1%})."
        return CompliersResult(
            title=f"Compliers: whom the offer {rows.offer.assignment.contrast} moves to {study.roles['received']}",
            notes=(note, f"{rows.note}.", *rows.notes[1:]),
            cautions=(*describe_stages(stages._replace(correlation=np.zeros(1)), ["all"])[1], *rows.cautions),
            level=rows.level,
            private=People.of(study, rows.positions).singled_out_by(table, levels),
            share=float(share.values[0]),
            spread={name: float(pd.Series(x).std()) for name, x in table.items()},
            **table_of(estimate, variable=np.repeat(list(table), len(TERMS))),
        )

    return plan_row_scores(source, rows).then(finish)


def _means(rows: ComplierRows, take_up: Floats, x: Floats) -> Estimate:
    # Centring on a value that occurs makes a constant variable's difference exactly zero.
    present, origin = 1.0 * ~np.isnan(x), np.fmin.reduce(x)
    x = np.nan_to_num(x - origin)
    numerators, denominators = (rows.mean(np.column_stack([each * take_up, each])) for each in (x, present))
    ratios = Ratios(numerators, denominators, np.array([[1.0, 0], [0, 1], [1, -1]]), np.ones(2, bool))
    pooled, stages = Pooled.of(ratios.solved()).solved()
    assert stages is not None
    values = pooled.estimate + origin * np.array([1, 1, 0])
    return Estimate(values, None, pooled.dof, stages.marking([Term(name) for name in TERMS]), pooled.mean_error)
