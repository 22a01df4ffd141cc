"""Classification analysis (CLAN): who is in the top and the bottom group."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hte_dask.analysis.groups import Grouping
from hte_dask.analysis.plan import Pass, Plan, PooledResult
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import select_rows
from hte_dask.analysis.sources import require_fit
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.planning import planned
from hte_dask.data import columns, values
from hte_dask.data.covariates import encode_covariates
from hte_dask.results.table import format_cells
from hte_dask.stats.pooling import Estimates
from hte_dask.stats.regression import cluster_influence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TERMS = ("top", "bottom", "else", "all", "top-bottom", "top-else", "top-all")
# Each term as a combination of the first four.
_CONTRASTS = np.vstack([np.eye(4), np.eye(4)[0] - np.eye(4)[1:]])
_CELLS_AT_ONCE = 200_000
_MOST_PLOTTED = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClanResult(PooledResult):
    """`missing` counts each variable's rows that were left out, and `spread` is its standard deviation."""

    missing: dict[str, int]
    spread: Floats

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Also has `variable`, and `p_adjusted`: Holm's adjustment of each term for the number of variables."""
        tidy = super().tidy(level)
        return tidy.assign(
            p_adjusted=np.concatenate([holm(p) for p in np.split(tidy["p_value"].to_numpy(), len(TERMS))])
        )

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


@planned
def clan(
    fit: StoredFit,
    variables: Any = None,
    n_groups: int = 3,
    *,
    scale: bool = False,
    subset: Any = None,
    group_on: str = "auto",
    restrict_by: Any = None,
) -> Plan[ClanResult]:
    """Means of `variables` in the top group, the bottom one, all but the top, and all rows.

    `variables` defaults to the covariates; a categorical one is reported by level. `scale` standardises those
    that are not 0/1. Missing values are left out per variable. All rows are analysed unless `subset` says
    otherwise. A difference describes the model's groups: it does not show that the variable changes the effect.
    """
    study = require_fit(fit).study
    rows = select_rows(study, subset, needs_outcome=False)
    grouping = Grouping.of(study, rows, n_groups, group_on, restrict_by)
    given = columns.get_columns(study.frame, study.roles["X"] if variables is None else variables, "variables")
    if not given:
        raise InputError("There is nothing to describe: name some `variables`.")
    matrix, encoder = encode_covariates(given, every_level=True)
    table = pd.DataFrame(matrix[rows.positions], copy=False)
    spread = table.std().to_numpy()
    if scale:
        scaled = ~table.apply(lambda column: values.is_binary(column.to_numpy())).to_numpy() & (spread > 0)
        table = (table - np.where(scaled, table.mean(), 0)) / np.where(scaled, spread, 1)
        spread = np.where(scaled, 1, spread)
    names = [str(feature) for feature in encoder.features]
    missing = {f.covariate: int(count) for f, count in zip(encoder.features, table.isna().sum(), strict=True) if count}
    # Centring on a value that occurs makes a constant variable's differences exactly zero.
    origin = table.min().fillna(0).to_numpy()
    step = partial(_group_means, grouping, np.ascontiguousarray((table - origin).to_numpy().T), origin, rows.clusters)

    def finish(done: Pass) -> ClanResult:
        notes = [f"p adjusted is Holm's adjustment for {len(names)} variable(s)."]
        if missing:
            notes.append(f"Missing and left out: {', '.join(f'{name} ({n:,})' for name, n in missing.items())}.")
        labels = {"term": np.repeat(TERMS, len(names)), "variable": names * len(TERMS)}
        return ClanResult(
            title=f"CLAN: who is in the top and the bottom of {n_groups} groups",
            missing=missing,
            spread=spread,
            **done.fields(labels, rows, "published", notes, grouping.note),
        )

    return Plan(fit, [step], finish)


def holm(p_values: Floats) -> Floats:
    """P-values adjusted so that the chance of any false rejection is at most their level. NaN counts as no test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def _group_means(
    grouping: Grouping, variables: Floats, origin: Floats, clusters: Ints | None, repetition: Repetition
) -> Estimates:
    """`variables` is variables by rows, less their `origin`."""
    group = grouping(repetition)
    top = group == grouping.n_groups - 1
    members = np.array([top, group == 0, ~top, np.ones_like(top)], dtype=float)
    estimate, variance = np.empty((2, len(variables), len(TERMS)))
    width = max(_CELLS_AT_ONCE // len(group), 1)
    for start in range(0, len(variables), width):
        block = variables[start : start + width]
        present = ~np.isnan(block)
        block = np.where(present, block, 0)
        counts = present @ members.T
        # One value has no standard error.
        inverse = 1 / np.where(counts > 1, counts, np.inf)
        means = block @ members.T * inverse
        influence = block[:, None] - means[:, :, None]
        influence *= members
        influence *= inverse[:, :, None]
        if not present.all():
            influence *= present[:, None]
        summed = cluster_influence(influence.reshape(-1, len(group)).T, clusters).T.reshape(len(block), 4, -1)
        gram = summed @ summed.transpose(0, 2, 1)
        undefined = (counts < 2) @ (_CONTRASTS != 0).T
        estimate[start : start + width] = np.where(undefined, np.nan, means @ _CONTRASTS.T)
        variance[start : start + width] = (_CONTRASTS @ gram * _CONTRASTS).sum(axis=2)
    estimate[:, :4] += origin[:, None]
    return Estimates(estimate.T.ravel(), np.sqrt(np.maximum(variance, 0)).T.ravel())
