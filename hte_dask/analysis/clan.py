"""Classification analysis (CLAN): who is in the top and the bottom group."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.groups import Grouping
from hte_dask.analysis.heterogeneity import LEVEL, HeterogeneityResult, plan_heterogeneity_test
from hte_dask.analysis.options import ClanOptions
from hte_dask.analysis.plan import Pass, Plan, together
from hte_dask.analysis.pooled import PooledResult, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import Rows
from hte_dask.analysis.selection import select_rows
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import Source, as_source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.base.text import arms_in_brackets, p_in_words
from hte_dask.data import columns, values
from hte_dask.data.covariates import encode_covariates
from hte_dask.data.people import People
from hte_dask.results.table import format_cells
from hte_dask.stats.clusters import cluster_sums, count_clusters, effective_clusters, usual_factor
from hte_dask.stats.estimate import Estimate, Term
from hte_dask.stats.regression import mean_correction
from hte_dask.stats.testing import holm

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TERMS = ("top", "bottom", "else", "all", "top-bottom", "top-else", "top-all")
# Each term as a combination of the first four.
_CONTRASTS = np.vstack([np.eye(4), np.eye(4)[0] - np.eye(4)[1:]])
_CELLS_AT_ONCE = 200_000
_MOST_PLOTTED = 20
_FEW_CLUSTERS = 25


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClanResult(PooledResult):
    """`missing` counts each variable's rows that were left out, and `spread` is its standard deviation."""

    missing: dict[str, int]
    spread: Floats

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """Also has `variable`, and `p_adjusted`: Holm's adjustment of each term for the number of variables."""
        tidy = super().tidy(level)
        if "p_adjusted" in tidy:
            return tidy
        return tidy.assign(
            p_adjusted=np.concatenate([holm(p) for p in np.split(tidy["p_value"].to_numpy(), len(TERMS))])
        )

    def among(self, count: int) -> Self:
        """As one of `count` tables, for all of which `p_adjusted` allows."""
        return replace(self, frame=self.frame.assign(p_adjusted=(count * self.tidy()["p_adjusted"]).clip(upper=1)))

    def given(self, test: HeterogeneityResult | None) -> Self:
        """Without evidence that the effect differs, the title, a caution and a column `caution` all say so."""
        if test is not None and test.p_value < LEVEL:
            return self
        found = "it could not be tested" if test is None else f"any: {p_in_words(test.p_value)}"
        caution = (
            f"There is no evidence that the effect differs ({found}). CLAN then describes the model's ranking and "
            "not who gains, however small its p values."
        )
        return replace(
            self,
            title=f"{self.title} (the model's ranking, not who gains)",
            cautions=(caution, *self.cautions),
            frame=self.frame.assign(caution=caution),
        )

    def for_sharing(self) -> Self:
        # The variables that are left out were tested too, so they still count in the adjustment.
        frame, kept = self.frame.assign(p_adjusted=self.tidy()["p_adjusted"]), self.shared_rows[: len(self.spread)]
        return PooledResult.for_sharing(replace(self, frame=frame, spread=self.spread[kept]))

    def display(self) -> pd.DataFrame:
        terms = {term: rows.reset_index(drop=True) for term, rows in self.tidy().groupby("term")}
        means = {term: terms[term]["estimate"] for term in ("top", "bottom", "all", "top-bottom")}
        inference = terms["top-bottom"][["std_error", "p_value", "p_adjusted"]]
        return format_cells(pd.concat([terms["top"]["variable"], pd.DataFrame(means), inference], axis="columns"))

    def plot(self, ax: "Axes | None" = None, term: str = "top-bottom") -> "Axes":
        """The largest differences in standard deviations, so that variables in any units can be compared."""
        from hte_dask.results.plots import plot_ranges

        if term not in TERMS[4:]:
            raise InputError(f"`term` must be one of {', '.join(TERMS[4:])}, not {term!r}.")
        rows = self.tidy().query("term == @term")
        for name in ("estimate", "conf_low", "conf_high"):
            rows[name] /= np.where(self.spread > 0, self.spread, np.nan)
        rows = rows.dropna(subset="estimate").sort_values("estimate", key=np.abs, ascending=False)
        title = self.title + f" ({_MOST_PLOTTED} largest of {len(rows)})" * (len(rows) > _MOST_PLOTTED)
        xlabel = f"{term}, in standard deviations"
        return plot_ranges(rows.head(_MOST_PLOTTED), ax, title=title, xlabel=xlabel, labels="variable")


def clan(
    fit: Any,
    variables: Any = None,
    n_groups: int = 3,
    *,
    scale: bool = False,
    restrict_by: Any = None,
    **options: Unpack[ClanOptions],
) -> ClanResult:
    """Means of `variables` in the top group, the bottom one, all but the top, and all rows.

    `variables` defaults to the covariates; a categorical one is reported by level. `scale` standardises those
    that are not 0/1. Missing values are left out per variable. All rows are analysed unless `subset` says
    otherwise. A difference describes the model's groups: it does not show that the variable changes the effect.
    The table says so on its face unless `heterogeneity_test` finds that the effect differs.
    """
    return plan_clan(fit, variables, n_groups, scale=scale, restrict_by=restrict_by, **options).run()


@each_fitted
def plan_clan(
    fit: Any, variables: Any = None, n_groups: int = 3, *, scale: bool = False, restrict_by: Any = None, **options: Any
) -> Plan[ClanResult]:
    check_keywords(options, ClanOptions)
    means = plan_group_means(source := as_source(fit), variables, n_groups, scale, restrict_by, **options)
    if not source.predicts_effects:
        return means
    try:
        test = plan_heterogeneity_test(source)
    except InputError:
        # Describing the groups needs no valid comparison of the arms.
        return means.then(lambda result: result.given(None))
    return together(source, [means, test]).then(lambda both: both[0].given(both[1]))


def plan_group_means(
    source: Source,
    variables: Any = None,
    n_groups: int = 3,
    scale: bool = False,
    restrict_by: Any = None,
    **options: Any,
) -> Plan[ClanResult]:
    """CLAN, before the evidence of heterogeneity is weighed."""
    study, rows = source.study, select_rows(source, options, needs_outcome=False)
    grouping = Grouping.of(source, rows, n_groups, options.get("group_on", "auto"), restrict_by)
    given = columns.get_columns(study.frame, study.roles["X"] if variables is None else variables, "variables")
    if not given:
        raise InputError("There is nothing to describe: name some `variables`.")
    matrix, encoder = encode_covariates(given, every_level=True)
    table = pd.DataFrame(matrix[rows.positions], copy=False)
    mean, spread = _moments(table, rows.design.weights)
    if scale:
        scaled = ~table.apply(lambda column: values.is_binary(column.to_numpy())).to_numpy() & (spread > 0)
        table = (table - np.where(scaled, mean, 0)) / np.where(scaled, spread, 1)
        spread = np.where(scaled, 1, spread)
    names = [str(feature) for feature in encoder.features]
    levels = {str(feature) for feature in encoder.features if feature.level is not None}
    private = People.of(study, rows.positions).singled_out_by(dict(zip(names, table.to_numpy().T, strict=True)), levels)
    missing = {f.covariate: int(count) for f, count in zip(encoder.features, table.isna().sum(), strict=True) if count}
    # Centring on a value that occurs makes a constant variable's differences exactly zero.
    origin = table.min().fillna(0).to_numpy()
    step = partial(_group_means, grouping, np.ascontiguousarray((table - origin).to_numpy().T), origin, rows)

    def finish(done: Pass) -> ClanResult:
        notes = [f"p adjusted is Holm's adjustment for {len(names)} variable(s)."]
        if missing:
            notes.append(f"Missing and left out: {', '.join(f'{name} ({n:,})' for name, n in missing.items())}.")
        terms = [Term(term) for term in TERMS for _ in names]
        return ClanResult(
            title=f"CLAN: who is in the top and the bottom of {n_groups} groups{arms_in_brackets(study.arms)}",
            missing=missing,
            spread=spread,
            private=private,
            **pooled_fields(done, terms, rows, notes, grouping.note, variable=names * len(TERMS)),
        )

    return Plan(source, [step], finish)


def _moments(table: pd.DataFrame, weights: Floats | None) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation where it is present."""
    present = table.notna().mul(1.0 if weights is None else weights, axis="index")
    shares = present / present.sum()
    mean = (table * shares).sum(min_count=1)
    variance = ((table - mean) ** 2 * shares).sum() / (1 - (shares**2).sum())
    return mean.to_numpy(), np.sqrt(variance.to_numpy()) * (table.max() > table.min()).to_numpy()


def _group_means(grouping: Grouping, variables: Floats, origin: Floats, rows: Rows, repetition: Repetition) -> Estimate:
    """`variables` is variables by rows, less their `origin`."""
    group, clusters = grouping(repetition), rows.design.clusters
    top = group == grouping.n_groups - 1
    members = np.array([top, group == 0, ~top, np.ones_like(top)], dtype=float)
    weights = rows.design.weighted(members)
    factors, dof = _variance_rule(weights, variables[0], clusters)
    estimate, variance = np.empty((2, len(variables), len(TERMS)))
    width = max(_CELLS_AT_ONCE // len(group), 1)
    for start in range(0, len(variables), width):
        block = variables[start : start + width]
        present = ~np.isnan(block)
        block = np.where(present, block, 0)
        counts = present @ members.T
        # One value has no standard error.
        inverse = 1 / np.where(counts > 1, counts if weights is members else present @ weights.T, np.inf)
        means = block @ weights.T * inverse
        influence = block[:, None] - means[:, :, None]
        influence *= weights
        influence *= inverse[:, :, None]
        if not present.all():
            influence *= present[:, None]
        summed = cluster_sums(influence.reshape(-1, len(group)).T, clusters).T.reshape(len(block), 4, -1)
        summed *= factors
        gram = summed @ summed.transpose(0, 2, 1)
        undefined = (counts < 2) @ (_CONTRASTS != 0).T
        estimate[start : start + width] = np.where(undefined, np.nan, means @ _CONTRASTS.T)
        variance[start : start + width] = (_CONTRASTS @ gram * _CONTRASTS).sum(axis=2)
    estimate[:, :4] += origin[:, None]
    dof = np.where(_CONTRASTS != 0, dof, np.inf).min(axis=1).repeat(len(variables))
    return rows.with_ties(
        Estimate(estimate.T.ravel(), dof=dof, errors=np.sqrt(np.maximum(variance, 0)).T.ravel()), repetition
    )


def _variance_rule(weights: Floats, example: Floats, clusters: Ints | None) -> tuple[Floats, Floats]:
    """For each of the four means: what its clusters' influences are multiplied by, and its degrees of freedom."""
    n_rows = weights.shape[1]
    count = n_rows if clusters is None else count_clusters(clusters)
    usual = usual_factor(n_rows, count, 1)
    if clusters is None:
        return np.full((4, 1), usual), np.full(4, np.inf)
    factors, dof = np.full((4, count), usual), np.full(4, count - 1.0)
    # The usual rule, which is also R's, serves down to this many clusters.
    if effective_clusters(cluster_sums(weights.T, clusters)) < _FEW_CLUSTERS:
        for at, own in enumerate(weights):
            deviations = np.nan_to_num(example) - np.average(np.nan_to_num(example), weights=own)
            factors[at], dof[at] = mean_correction(deviations, own / own.sum(), clusters) or (usual, count - 1)
    return factors, dof
