"""The one result table: printed, shown in a notebook, exported and plotted from the same frame."""

import html
import os
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import pandas as pd

from hte_dask.base import text
from hte_dask.base.errors import InputError
from hte_dask.results.labels import PLAIN_TERMS, Labels, given_labels
from hte_dask.results.latex import Grid, latex_table
from hte_dask.results.style import Style, current_style, styled
from hte_dask.results.writing import write_file

Destination = str | os.PathLike[str] | None
FIGURE_SIZE = (6.4, 4.0)
# Columns that a narrow page may hide.
_SECONDARY = ("std error", "all")
_NAMING_COLUMNS = ("term", "variable", "outcome")
_NUMBERS = re.compile(r"(?:[-+<(\[\]),.%/* \d]|e[-+]|to|n/a|inf)*")
_MOST_DIGITS = 10


class Request(NamedTuple):
    """The `analysis` that gave a table, its `options`, and the description of its `fit`."""

    analysis: str
    options: dict[str, Any]
    fit: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Table:
    """A titled frame. `cautions` stand above it and `notes` below.

    `level` is that of its intervals. `labels` replace the names of columns wherever people read it.
    """

    title: str
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    level: float = 0.95
    labels: Labels = field(default_factory=Labels)
    request: Request | None = None

    def __init_subclass__(cls) -> None:
        if "plot" in vars(cls):
            cls.plot = _in_its_style(vars(cls)["plot"])  # type: ignore[attr-defined]

    @property
    def parts(self) -> "list[Table]":
        """The single tables that it consists of."""
        return [self]

    @property
    def interval(self) -> str:
        """What to call its intervals."""
        return f"{Style(self.level).percent} interval"

    @property
    def heading(self) -> str:
        """The title with its labels."""
        return self.labels(self.title)

    @property
    def figure_size(self) -> tuple[float, float]:
        """The inches that its plot needs."""
        return FIGURE_SIZE

    def changed(self, change: "Callable[[Table], dict[str, Any]]") -> Self:
        """With the fields that `change` gives it, and likewise any tables inside it."""
        return replace(self, **change(self))

    def at_level(self, level: float | None) -> Self:
        """The same result, with intervals at `level` wherever it is printed, plotted or exported."""
        if level is None:
            return self
        checked = check_level(level)
        return self.changed(lambda _: {"level": checked})

    def with_labels(self, labels: Mapping[str, str]) -> Self:
        """The same result, with text in place of columns, terms or levels: ``{"y": "Income", "arm=1": "Cash"}``."""
        given = given_labels(labels)
        return self.changed(lambda table: {"labels": table.labels.under(given)})

    def labelled_from(self, labels: Labels) -> Self:
        """With these labels for whatever has none yet."""
        return self.changed(lambda table: {"labels": labels.under(table.labels)})

    def in_plain_terms(self) -> Self:
        return self.labelled_from(Labels(PLAIN_TERMS))

    def for_sharing(self) -> Self:
        """The table as a report shows it, with nothing that could single a person out."""
        return self

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """The table as a DataFrame, at full precision. `level` is that of the intervals, if it has any."""
        return self.frame.copy()

    def display(self) -> pd.DataFrame:
        """The table as people read it: every cell is text."""
        return format_cells(self.frame)

    def __repr__(self) -> str:
        return self.to_string()

    def to_string(self, *, level: float | None = None, digits: int | None = None) -> str:
        """The table as it prints, with intervals at `level` and numbers with `digits` decimals."""
        grid = self.at_level(level).grid(digits)
        header = [grid.header]
        if any(": " in name for name in grid.header):
            # A name such as "Income: cash" takes two lines.
            header = [[name.rpartition(": ")[part] for name in grid.header] for part in (0, 2)]
        rows = [list(map(text.for_terminal, row)) for row in (*header, *grid.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if side else cell.rjust(width)
                for cell, width, side in zip(row, widths, grid.left, strict=True)
            ).rstrip()
            for row in rows
        ]
        for at in sorted(grid.headings, reverse=True):
            lines.insert(at + len(header), f"[{text.for_terminal(grid.headings[at])}]")
        lines.insert(len(header), "-" * (sum(widths) + 2 * len(widths) - 2))
        above = [self.heading, *(f"Caution: {caution}" for caution in self.cautions)]
        return "\n".join([*map(wrapped, above), *lines, *map(wrapped, self.at_level(level).footnotes)])

    def _repr_html_(self) -> str:
        # The two class names keep a notebook from typesetting text between dollar signs.
        return "\n".join(
            [
                f'<div class="result tex2jax_ignore mathjax_ignore"><h3>{html.escape(self.heading)}</h3>',
                *(f'<p class="caution"><b>Caution:</b> {html.escape(c)}</p>' for c in self.cautions),
                html_table(self.grid()),
                *(f'<p class="note">{html.escape(note)}</p>' for note in self.footnotes),
                "</div>",
            ]
        )

    def to_markdown(self, path: Destination = None, *, level: float | None = None, digits: int | None = None) -> str:
        """The table with its title and notes in Markdown, also written to `path` if given."""
        table = self.at_level(level)
        grid = table.grid(digits)
        rows = [list(map(text.for_markdown, row)) for row in (grid.header, *grid.rows)]
        for at in sorted(grid.headings, reverse=True):
            rows.insert(at + 1, [f"**{text.for_markdown(grid.headings[at])}**", *[""] * (len(grid.header) - 1)])
        rows.insert(1, [":--" if side else "--:" for side in grid.left])
        lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        notes = map(text.for_markdown, (*self.cautions, *table.footnotes))
        return write_text("\n\n".join([f"**{text.for_markdown(self.heading)}**", lines, *notes]) + "\n", path)

    def to_latex(
        self,
        path: Destination = None,
        *,
        caption: str | None = None,
        label: str | None = None,
        digits: int | None = None,
        level: float | None = None,
        notes: bool | str | list[str] = True,
    ) -> str:
        """A LaTeX table that needs no package and fits an article's page, also written to `path` if given.

        `caption` is plain text, by default the title, and `label` is for ``\\ref``. `digits` is the number of
        decimals. `notes` may be false, or your own text in place of ours; cautions always stay.
        """
        table = self.at_level(level).in_plain_terms()
        grid = table.grid(digits)
        header = list(map(self.formal_header, grid.header))
        below = table.footnotes if notes is True else [notes] if isinstance(notes, str) else notes or ()
        if not isinstance(below, list | tuple) or not all(isinstance(each, str) for each in (caption or "", *below)):
            raise InputError(f"`caption` and `notes` must be text, not {caption!r:.40} and {notes!r:.40}.")
        latex = latex_table(grid._replace(header=header), caption or self.heading, label, [*self.cautions, *below])
        return write_text(latex, path)

    def to_csv(self, path: Destination = None, *, level: float | None = None) -> str:
        """The tidy table as CSV, also written to `path` if given."""
        return write_text(frame_to_csv(self.at_level(level).tidy(), index=False), path)

    @property
    def footnotes(self) -> tuple[str, ...]:
        """The notes as they are shown."""
        return self.notes

    def formal_header(self, name: str) -> str:
        """A column's name as a paper prints it."""
        name = name.replace("std error", "std. error").replace("take up", "take-up")
        name = re.sub("-(?=bottom$|all$)", "\N{NO-BREAK SPACE}− ", name)
        return name if name.startswith("p ") else name[:1].upper() + name[1:]

    def grid(self, digits: int | None = None) -> Grid:
        """What `display` gives, with labels, and numbers with `digits` decimals."""
        check_digits(digits)
        with styled(Style(self.level, self.labels, digits)):
            shown = self.display().astype(str)
        worded = {name.replace("_", " ") for name in self.frame.select_dtypes(exclude="number").columns}
        left = [name in worded or not all(map(_NUMBERS.fullmatch, cells)) for name, cells in shown.items()]
        for name, label in {**dict.fromkeys(_NAMING_COLUMNS, self.labels), "arm": self.labels.arm}.items():
            if name in shown:
                shown[name] = shown[name].map(label)
        return Grid(list(shown.columns), shown.to_numpy().tolist(), left)


def _in_its_style(plot: Callable[..., Any]) -> Callable[..., Any]:
    """Every table's plot takes `level`, and shows the table's labels."""

    @wraps(plot)
    def styled_plot(self: Table, *arguments: Any, level: float | None = None, **options: Any) -> Any:
        table = self.at_level(level)
        with styled(Style(table.level, table.labels)):
            return plot(table, *arguments, **options)

    return styled_plot


def check_level(level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


def check_digits(digits: Any) -> None:
    if digits is not None and not (isinstance(digits, Integral) and 0 <= int(digits) <= _MOST_DIGITS):
        raise InputError(f"`digits` must be a number of decimals from 0 to {_MOST_DIGITS}, not {digits!r}.")


def format_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers rounded for reading, under headers without underscores."""
    digits = current_style().digits

    def formatted(name: str, column: pd.Series) -> pd.Series:
        if column.dtype.kind == "f" and name.startswith("p_"):
            return column.map(text.format_p).astype(str)
        if column.dtype.kind == "f":
            return column.map(lambda value: text.format_number(value, digits)).astype(str)
        return column.map("{:,}".format if column.dtype.kind in "iu" else str).astype(str)

    return pd.DataFrame({name.replace("_", " "): formatted(name, column) for name, column in frame.items()})


def html_table(grid: Grid, spell: Callable[[str], str] = str) -> str:
    attributes = [
        f'style="text-align:{"left" if side else "right"}"' + ' class="secondary"' * (name in _SECONDARY)
        for name, side in zip(grid.header, grid.left, strict=True)
    ]

    def row(cells: list[str], tag: str) -> str:
        both = zip(cells, attributes, strict=True)
        return f"<tr>{''.join(f'<{tag} {each}>{html.escape(cell)}</{tag}>' for cell, each in both)}</tr>"

    spanning = f'<tr class="heading"><th colspan="{len(grid.header)}" style="text-align:left">{{}}</th></tr>'
    headings = {at: spanning.format(html.escape(name)) for at, name in grid.headings.items()}
    body = "\n".join(headings.get(at, "") + row(cells, "td") for at, cells in enumerate(grid.rows))
    head = row(list(map(spell, grid.header)), "th")
    return f'<div class="scroll"><table><thead>{head}</thead><tbody>\n{body}\n</tbody></table></div>'


def frame_to_csv(frame: pd.DataFrame, index: bool) -> str:
    """CSV in which no name or label can act as a spreadsheet formula."""
    safe = frame.reset_index(allow_duplicates=True) if index else frame.copy()
    for at, (_, column) in enumerate(safe.items()):
        if column.dtype.kind == "O":
            safe.isetitem(at, column.astype(object).map(text.for_spreadsheet))
    return safe.rename(columns=text.for_spreadsheet).to_csv(index=False, lineterminator="\n")


def wrapped(paragraph: str) -> str:
    return textwrap.fill(text.for_terminal(paragraph), 100, subsequent_indent="  ", break_on_hyphens=False)


def write_text(content: str, path: Destination) -> str:
    if path is not None:
        write_file(content.encode(), path)
    return content
