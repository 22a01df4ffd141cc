"""Whether there are enough repetitions."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.blp import plan_blp, plan_blp_pred
from hte_dask.analysis.gates import plan_gates, plan_gavs
from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.plan import Plan
from hte_dask.analysis.pooled import PooledResult
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import as_source
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.text import arms_in_brackets, format_number
from hte_dask.results.table import Table
from hte_dask.stats.testing import critical_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN_ROWS = 6


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Convergence(Table):
    """The running estimate with its 95% Monte Carlo band, whose half-width reaches `precision` at `needed`."""

    term: str
    precision: float
    needed: int

    def display(self) -> pd.DataFrame:
        shown = np.unique(np.geomspace(1, len(self.frame), _SHOWN_ROWS).round().astype(int)) - 1
        return super().display().iloc[shown]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The estimate against the number of repetitions."""
        from hte_dask.results.plots import plot_band

        xlabel = f"Repetitions ({self.needed:,} give a Monte Carlo band of ±{format_number(self.precision)})"
        return plot_band(self.frame["repetitions"], self.frame, ax, self.title, xlabel, self.term, "-")


def convergence(
    fit: Any, term: str = "top-bottom", precision: float | None = None, **which: Unpack[ComparisonOptions]
) -> Convergence:
    """How a `term` of the fit's `summary` settles as repetitions are added.

    The band shows how much the estimate depends on the seed, not its sampling error. `precision` is the
    half-width wanted for it, in the term's units; by default a tenth of the standard error.
    """
    return plan_convergence(fit, term, precision, **which).run()


@each_fitted
def plan_convergence(fit: Any, term: str = "top-bottom", precision: float | None = None) -> Plan[Convergence]:
    if precision is not None and not (isinstance(precision, Real) and precision > 0):
        raise InputError(f"`precision` must be a positive number, not {precision!r}.")
    source = as_source(fit)
    line = ("beta1", "beta2") if source.predicts_effects else ("intercept", "beta")
    if term not in (known := (*line, "group_1", "group_2", "group_3", "top-bottom", "all", "top-all")):
        raise unknown_name("term", term, known)
    plans = (plan_blp, plan_gates) if source.predicts_effects else (plan_blp_pred, plan_gavs)
    return plans[term not in line](source).then(
        lambda result: convergence_of(result, term, source.study.arms, precision)
    )


def convergence_of(
    result: PooledResult, term: str, arms: tuple[str, str] | None, precision: float | None = None
) -> Convergence:
    at = result.frame["term"].tolist().index(term)
    values = result.trace[~np.isnan(result.trace[:, at]), at]
    if len(values) < 2:
        raise InputError(f"convergence needs at least 2 repetitions that define {term!r}; there are {len(values)}.")
    if precision is None:
        precision = result.frame["std_error"].iloc[at] / 10
    counts, reach = np.arange(1, len(values) + 1), critical_value(0.95) * values.std(ddof=1)
    estimate, margin = np.cumsum(values) / counts, reach / np.sqrt(counts)
    needed = max(math.ceil((reach / precision) ** 2), 1) if reach else 1
    now, wanted = format_number(margin[-1]), format_number(precision)
    note = f"The Monte Carlo band is now ±{now}; {needed:,} repetitions give ±{wanted}."
    return Convergence(
        title=f"Convergence of {term}{arms_in_brackets(arms)}",
        frame=pd.DataFrame(
            {
                "repetitions": counts,
                "estimate": estimate,
                "conf_low": estimate - margin,
                "conf_high": estimate + margin,
            }
        ),
        notes=(note, result.rows_note),
        term=term,
        precision=float(precision),
        needed=needed,
    )
