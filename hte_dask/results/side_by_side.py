"""Several results in one table, a column each, as papers show them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.base.text import in_words
from hte_dask.results.labels import Labels
from hte_dask.results.latex import Grid
from hte_dask.results.remarks import attributed, merged
from hte_dask.results.result import Result
from hte_dask.results.style import current_style
from hte_dask.results.table import Table, format_cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BELOW = {"std_error": "standard errors", "interval": "{}s", "p_value": "p values", "p_adjusted": "adjusted p values"}
_BRACKETS = {"round": "({})", "square": "[{}]"}
# With the term, these tell a table's rows apart.
_KEYS = ("strategy", "budget", "variable")
_STARS = (0.1, 0.05, 0.01)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SideBySide(Table):
    """`results` are the columns, which have `names` if the user gave them. `terms` are the rows, if not all."""

    results: tuple[Result, ...]
    names: tuple[str, ...] | None
    terms: tuple[str, ...] | None
    below: tuple[str, ...]
    stars: bool

    @property
    def columns(self) -> list[str]:
        """The names; or else whichever of outcome and arm tell the results apart, and failing that numbers."""
        if self.names is not None:
            return list(self.names)
        firsts = [result.terms[0] for result in self.results]
        outcomes = [self.labels(term.outcome or "") for term in firsts]
        arms = [self.labels.arm_in_words(term.arm or "") for term in firsts]
        differing = [each for each in (outcomes, arms) if len(set(each)) > 1]
        found = [": ".join(parts) for parts in zip(*differing, strict=True)] or [""] * len(firsts)
        return (
            found if len(set(found)) == len(found) else [f"({at}) {name}".strip() for at, name in enumerate(found, 1)]
        )

    @property
    def footnotes(self) -> tuple[str, ...]:
        kinds = zip(self.below, _BRACKETS, strict=False)
        meaning = in_words([f"{_BELOW[name].format(self.interval)} in {kind} brackets" for name, kind in kinds])
        stars = " * p < 0.1, ** p < 0.05, *** p < 0.01." * self.stars
        notes = merged(self._keys, [result.footnotes for result in self.results])
        return (f"Estimates, with {meaning}.{stars}", *self.notes, *notes)

    @property
    def figure_size(self) -> tuple[float, float]:
        return 6.4, max(3.0, 1.6 + 0.2 * len(self.tidy()))

    def changed(self, change: Callable[[Table], dict[str, Any]]) -> Self:
        return replace(self, **change(self), results=tuple(result.changed(change) for result in self.results))

    def formal_header(self, name: str) -> str:
        return name

    def for_sharing(self) -> Self:
        results = tuple(result.for_sharing() for result in self.results)
        return replace(self, results=results, cautions=attributed(self._keys, [each.cautions for each in results]))

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """The results' tidy tables one below another, with the name of each one's `column`."""
        frames = [each.tidy(level).assign(column=name) for name, each in zip(self.columns, self.results, strict=True)]
        tidy = pd.concat(frames, ignore_index=True)
        return tidy if self.terms is None else tidy[tidy["term"].isin(self.terms)].reset_index(drop=True)

    def display(self) -> pd.DataFrame:
        tidy = self._rows()
        cells = format_cells(tidy.filter(["estimate", "conf_low", "conf_high", *_BELOW]))
        cells["interval"] = cells["conf low"] + ", " + cells["conf high"]
        stars = np.less.outer(tidy["p_value"].to_numpy(), _STARS).sum(axis=1) * self.stars
        above = tidy.assign(line=0, cell=cells["estimate"] + ["*" * count for count in stars])
        beneath = [
            tidy.assign(line=line, cell=cells[name.replace("_", " ")].map(brackets.format))
            for line, (name, brackets) in enumerate(zip(self.below, _BRACKETS.values(), strict=False), 1)
        ]
        wide = pd.concat([above, *beneath]).pivot(index=["row", "line"], columns="column", values="cell")
        rows = pd.MultiIndex.from_product([tidy["row"].unique(), range(len(beneath) + 1)])
        wide = wide.reindex(index=rows, columns=self.columns).fillna("")
        wide.insert(0, " ", ["" if line else row for row, line in rows], allow_duplicates=True)
        return wide.reset_index(drop=True)

    def grid(self, digits: int | None = None) -> Grid:
        grid = super().grid(digits)
        left = [at == 0 for at in range(len(grid.header))]
        return Grid(
            ["", *grid.header[1:]], grid.rows, left, frozenset(at for at, row in enumerate(grid.rows) if not row[0])
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each term's intervals, in a colour for each column."""
        from hte_dask.results.plots import plot_columns

        return plot_columns(self._rows(), ax, self.title, self.figure_size)

    @property
    def _keys(self) -> pd.DataFrame:
        split = [name.split(": ") for name in self.columns]
        return pd.DataFrame(split if len(set(map(len, split))) == 1 else self.columns)

    def _rows(self) -> pd.DataFrame:
        """The tidy table in the order of `terms`, with the name of each `row`."""
        tidy, labels = self.tidy(), current_style().labels
        if self.terms is not None:
            tidy = tidy.sort_values("term", key=lambda terms: terms.map(self.terms.index), kind="stable")
        keys = tidy[[*(key for key in _KEYS if key in tidy), "term"]]
        return tidy.assign(row=[", ".join(labels(str(key)) for key in row if pd.notna(key)) for row in keys.to_numpy()])


def side_by_side(
    *results: Any,
    terms: str | Sequence[str] | None = None,
    below: str | Sequence[str] = "std_error",
    stars: bool = False,
    title: str | None = None,
) -> SideBySide:
    """One table with a column for each result, and a row for each term. It prints, plots and exports like any other.

    Parameters
    ----------
    *results
        Tables of estimates, a list of them, or a mapping from the columns' names to them. A result for several arms
        or outcomes gives a column for each.
    terms
        The rows to show, in order; by default all.
    below
        In brackets under each estimate: "std_error", "interval", "p_value" or "p_adjusted", or two of those.
    stars
        Whether to mark p-values below 0.1, 0.05 and 0.01.
    """
    lines = check_below(below)
    given: Any = results[0] if len(results) == 1 and isinstance(results[0], Mapping | list | tuple) else results
    tables = list(given.values() if isinstance(given, Mapping) else given)
    for table in tables or [None]:
        if not isinstance(table, Table) or not all(isinstance(part, Result) for part in table.parts):
            raise InputError(
                f"Only tables of estimates, such as those of `gates` or `tmle`, can stand side by side, not "
                f"{type(table).__name__}."
            )
    parts = tuple(part for table in tables for part in table.parts)
    if len(levels := {part.level for part in parts}) > 1:
        raise InputError(f"The results have different levels, {sorted(levels)}. Give them one with `at_level`.")
    names = None
    if isinstance(given, Mapping):
        names = tuple(
            f"{name}: {column}" if len(table.parts) > 1 else str(name)
            for name, table in given.items()
            for column in side_by_side(table).columns
        )
    frame = pd.concat([part.frame for part in parts], ignore_index=True)
    chosen = None if terms is None else (terms,) if isinstance(terms, str) else tuple(terms)
    for term in set(chosen or ()) - set(frame["term"]):
        raise unknown_name("term", term, frame["term"].unique())
    adjusting = dict.fromkeys(table.notes[0] for table in tables if len(table.parts) > 1 and "p_adjusted" in lines)
    if "p_adjusted" in lines and not all("p_adjusted" in part.tidy() for part in parts):
        raise InputError("Only `clan`, and results for several arms or outcomes, have adjusted p values.")
    labels = Labels()
    for part in parts:
        labels = part.labels.under(labels)
    found = SideBySide(
        title=title or shared_title([part.title for part in parts]),
        frame=frame,
        level=levels.pop(),
        labels=labels,
        results=parts,
        names=names,
        terms=chosen,
        below=lines,
        notes=tuple(adjusting),
        stars=stars,
    )
    return replace(found, cautions=attributed(found._keys, [part.cautions for part in parts]))


def check_below(below: Any) -> tuple[str, ...]:
    lines = tuple(below) if isinstance(below, list | tuple) else (below,)
    if not 1 <= len(lines) <= len(_BRACKETS) or not all(line in list(_BELOW) for line in lines):
        raise InputError(f"`below` must be one or two of {listing(_BELOW)}, not {below!r}.")
    return lines


def shared_title(titles: Sequence[str]) -> str:
    """The titles' kinds, and then the words with which their subjects all begin and end."""
    kinds, _, subjects = zip(*(title.partition(": ") for title in titles), strict=True)
    if len(set(subjects)) == 1:
        return ": ".join(filter(None, [in_words(list(dict.fromkeys(kinds))), subjects[0]]))
    words = takewhile(
        lambda each: len(set(each)) == 1, zip(*(subject.split(" ") for subject in subjects), strict=False)
    )
    start = re.sub(r"( \([^)]*| of| on|,? by)$", "", " ".join(each[0] for each in words))
    ends = {"".join(re.findall(r"(?: on [^,]*)?(?:, by .*)?$", subject)) for subject in subjects}
    ends = ends if len(ends) == 1 else {"".join(re.findall(", by .*$", subject)) for subject in subjects}
    end = ends.pop() if len(ends) == 1 and start else ""
    return ": ".join(
        filter(None, [in_words(list(dict.fromkeys(kinds))), "" if start + end == "effect" else start + end])
    )
