"""The one result table: printed, shown in a notebook, exported and plotted from the same frame."""

import html
import os
import textwrap
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from hte_dask.base import text
from hte_dask.results.writing import write_file

Destination = str | os.PathLike[str] | None
# Columns that a narrow page may hide.
_SECONDARY = ("std error", "all")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Table:
    """A titled frame. `cautions` stand above it and `notes` below."""

    title: str
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()

    @property
    def parts(self) -> "list[Table]":
        """The single tables that it consists of."""
        return [self]

    def for_sharing(self) -> Self:
        """The table as a report shows it, with nothing that could single a person out."""
        return self

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The table as a DataFrame, at full precision. `level` is that of the intervals, if it has any."""
        return self.frame.copy()

    def display(self) -> pd.DataFrame:
        """The table as people read it: every cell is text."""
        return format_cells(self.frame)

    def __repr__(self) -> str:
        rows, left = self._grid(text.for_terminal)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(c.ljust(w) if side else c.rjust(w) for c, w, side in zip(row, widths, left, strict=True)).rstrip()
            for row in rows
        ]
        lines.insert(1, "-" * (sum(widths) + 2 * len(widths) - 2))
        above = [self.title, *(f"Caution: {caution}" for caution in self.cautions)]
        return "\n".join([*map(wrapped, above), *lines, *map(wrapped, self.notes)])

    def _repr_html_(self) -> str:
        (header, *body), left = self._grid(html.escape)

        attributes = [
            f'style="text-align:{"left" if side else "right"}"' + ' class="secondary"' * (name in _SECONDARY)
            for name, side in zip(header, left, strict=True)
        ]

        def row(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag} {a}>{c}</{tag}>' for c, a in zip(cells, attributes, strict=True))}</tr>"

        # The two class names keep a notebook from typesetting text between dollar signs.
        return "\n".join(
            [
                f'<div class="result tex2jax_ignore mathjax_ignore"><h3>{html.escape(self.title)}</h3>',
                *(f'<p class="caution"><b>Caution:</b> {html.escape(c)}</p>' for c in self.cautions),
                f'<div class="scroll"><table><thead>{row(header, "th")}</thead><tbody>',
                *(row(cells, "td") for cells in body),
                "</tbody></table></div>",
                *(f'<p class="note">{html.escape(note)}</p>' for note in self.notes),
                "</div>",
            ]
        )

    def to_markdown(self, path: Destination = None) -> str:
        """The table with its title and notes in Markdown, also written to `path` if given."""
        rows, left = self._grid(text.for_markdown)
        rows.insert(1, [":--" if side else "--:" for side in left])
        grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        notes = map(text.for_markdown, (*self.cautions, *self.notes))
        return write_text("\n\n".join([f"**{text.for_markdown(self.title)}**", grid, *notes]) + "\n", path)

    def to_latex(self, path: Destination = None) -> str:
        """A LaTeX table that needs no extra package, also written to `path` if given."""
        rows, left = self._grid(text.for_latex)
        header, *body = (" & ".join(row) + r" \\" for row in rows)
        notes = " ".join(map(text.for_latex, (*self.cautions, *self.notes)))
        lines = [
            *(r"\begin{table}", r"\centering", rf"\caption{{{text.for_latex(self.title)}}}"),
            rf"\begin{{tabular}}{{{''.join('l' if side else 'r' for side in left)}}}",
            *(r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"),
            *(rf"\par\smallskip{{\footnotesize {notes}}}", r"\end{table}"),
        ]
        return write_text("\n".join(lines) + "\n", path)

    def to_csv(self, path: Destination = None) -> str:
        """The tidy table as CSV, also written to `path` if given."""
        return write_text(frame_to_csv(self.tidy(), index=False), path)

    def _grid(self, escape: Any) -> tuple[list[list[str]], list[bool]]:
        """The header and the rows, escaped, and which columns hold labels rather than numbers."""
        shown = self.display()
        labels = set(self.frame.select_dtypes(exclude="number").columns)
        rows = [[escape(str(cell)) for cell in row] for row in [list(shown.columns), *shown.to_numpy().tolist()]]
        return rows, [name in labels for name in shown.columns]


def format_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers rounded for reading, under headers without underscores."""

    def formatted(name: str, column: pd.Series) -> pd.Series:
        if column.dtype.kind == "f":
            return column.map(text.format_p if name.startswith("p_") else text.format_number).astype(str)
        return column.map("{:,}".format if column.dtype.kind in "iu" else str).astype(str)

    return pd.DataFrame({name.replace("_", " "): formatted(name, column) for name, column in frame.items()})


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
