"""Estimates as a table."""

import re
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.data.people import FEWEST_PEOPLE
from hte_dask.results.table import Table, format_cells
from hte_dask.stats.estimate import Estimate, Term
from hte_dask.stats.testing import critical_value, fieller, p_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEFT_OUT = f"Rows about fewer than {FEWEST_PEOPLE} people are left out, so that nobody is singled out."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(Table):
    """Estimates with standard errors; `table_of` gives the fields.

    `frame` has `term`, `estimate` and `std_error`, and may have more columns. Tests and intervals use Student's t
    with each term's `dof`, which is infinite without clusters. A ratio's `std_error` is that of the ratio itself.
    `private` are the terms, or variables, that are about too few people to be shared.
    """

    terms: tuple[Term, ...]
    dof: Floats
    private: frozenset[str] = frozenset()

    def for_sharing(self) -> Self:
        if not self.private:
            return self
        # Notes and cautions quote such names, or list them between semicolons.
        spellings = "|".join(re.escape(text) for name in self.private for text in (name, repr(name)[1:-1]))
        mention = re.compile(f"(?<=['\"` ])(?:{spellings})(?=['\"`;]|\\.$)")
        kept = self.shared_rows
        return replace(
            self,
            frame=self.frame[kept].reset_index(drop=True),
            terms=tuple(compress(self.terms, kept)),
            dof=self.dof[kept],
            notes=(*(mention.sub("(not shown)", note) for note in self.notes), *[LEFT_OUT] * (not kept.all())),
            cautions=tuple(mention.sub("(not shown)", caution) for caution in self.cautions),
            private=frozenset(),
        )

    @property
    def shared_rows(self) -> Mask:
        return ~self.frame.get("variable", self.frame["term"]).isin(self.private).to_numpy()

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """`term, estimate, std_error, statistic, p_value, conf_low, conf_high`, then any further columns."""
        estimate, std_error = (self.frame[name].to_numpy(dtype=float) for name in ("estimate", "std_error"))
        ratio = np.array([term.ratio for term in self.terms], bool)
        with np.errstate(all="ignore"):
            centre = np.where(ratio, np.log(estimate), estimate)
            spread = np.where(ratio, std_error / estimate, std_error)
            statistic = centre / spread
            critical = critical_value(self.level if level is None else level, self.dof)
            margin = critical * spread
            low, high = (np.where(ratio, np.exp(end), end) for end in (centre - margin, centre + margin))
            if (staged := np.array([term.first_stage is not None for term in self.terms], bool) & ~ratio).any():
                weakness, correlation = np.array([term.first_stage or (0, 0) for term in self.terms]).T
                inverted = fieller(estimate, std_error, weakness, correlation, critical)
                statistic, low, high = np.where(staged, inverted, (statistic, low, high))
        first = ["term", "estimate", "std_error"]
        inference = self.frame[first].assign(
            statistic=statistic, p_value=p_values(statistic, self.dof), conf_low=low, conf_high=high
        )
        return pd.concat([inference, self.frame.drop(columns=first)], axis="columns")

    def display(self) -> pd.DataFrame:
        shown = format_cells(self.tidy().drop(columns="statistic"))
        # These describe groups, so a contrast or a slope has none.
        shown = shown.replace({name: {"n/a": ""} for name in ("control mean", "take up", "offer")})
        if "p adjusted" in shown:
            shown.insert(list(shown).index("p value") + 1, "p adjusted", shown.pop("p adjusted"))
        shown.insert(3, self.interval, shown.pop("conf low") + " to " + shown.pop("conf high"))
        labels = [name for name in self.frame.select_dtypes(exclude="number").columns if name != "term"]
        return shown[[*labels, *shown.columns.drop(labels)]].replace("n/a to n/a", "n/a")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each estimate with its interval. Ratios, which have another scale, are left out."""
        from hte_dask.results.plots import plot_ranges

        return plot_ranges(self.tidy()[[not term.ratio for term in self.terms]], ax, title=self.title)

    @property
    def groups(self) -> list[bool]:
        """Which rows are those of one sorted group."""
        return [term.group is not None for term in self.terms]


def table_of(estimate: Estimate, **columns: Any) -> dict[str, Any]:
    """The `frame`, `terms` and `dof` of a `Result`, with any further `columns`."""
    numbers = {
        "term": [term.name for term in estimate.terms],
        "estimate": estimate.values,
        "std_error": estimate.std_error,
    }
    return {"frame": pd.DataFrame(numbers | columns), "terms": estimate.terms, "dof": estimate.term_dof}
