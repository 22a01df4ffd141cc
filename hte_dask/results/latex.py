"""A grid of text as LaTeX that needs no package and fits the page of an article at 10, 11 or 12 points."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from hte_dask.base.errors import InputError
from hte_dask.base.text import for_latex, with_minus_signs

# The width of that page's text in each size's own em, and its height in lines.
_WIDTHS = {"normalsize": 32.5, "small": 35.3, "footnotesize": 38.5, "scriptsize": 42.0}
_LINES = 42
_LETTERS_IN_A_NOTE_LINE = 80
_LETTERS_IN_A_HEADING = 56
_GAP = 0.8
_NARROWEST_LABEL = 7.0
# Upper bounds on the widths of Computer Modern's letters, in em.
_LETTERS = (
    dict.fromkeys("0123456789/_aceghosz$*", 0.51)
    | dict.fromkeys(" \N{NO-BREAK SPACE},.:;'-iljf!|[]", 0.34)
    | dict.fromkeys("()rtI", 0.4)
    | dict.fromkeys("bdknpquvxy", 0.56)
    | dict.fromkeys("mM%#", 0.92)
    | {"W": 1.03}
)
_OTHER_LETTER = 0.79


class Grid(NamedTuple):
    """A table's cells as text, and which of its columns hold labels rather than numbers.

    `joined` are the rows that must stay with the row before them. `headings` stand above the rows that they number.
    """

    header: list[str]
    rows: list[list[str]]
    left: list[bool]
    joined: frozenset[int] = frozenset()
    headings: Mapping[int, str] = MappingProxyType({})


class _Panel(NamedTuple):
    """Some columns at one size. A label column that has to wrap has its width among `wrapped`."""

    columns: list[int]
    size: str
    wrapped: dict[int, float]
    stacks_headers: bool = True


def latex_table(grid: Grid, caption: str, label: str | None, notes: Sequence[str]) -> str:
    """One float, or several that share a number if the table is too wide or too long for a page."""
    if label is not None and not re.fullmatch(r"[\w:./+-]+", str(label), re.ASCII):
        raise InputError(f"`label` may hold letters, digits and : . / + - _, such as 'tab:gates', not {label!r}.")
    note = rf"\textit{{Notes:}} {' '.join(map(_breakable, notes))}\par" * bool(notes)
    note_lines = math.ceil(sum(map(len, notes)) / _LETTERS_IN_A_NOTE_LINE)
    room = _LINES - math.ceil(len(caption) / 55)
    floats: list[list[str]] = [[]]
    left = room
    for panel in _panels(grid):
        for rows, height in _pages(grid, panel, room):
            if height > left:
                floats, left = [*floats, []], room
            floats[-1] += _tabular(grid, panel, rows)
            left -= height
    fits = 0.85 * note_lines <= left
    floats[-1] += [rf"{{\footnotesize\raggedright {note}}}"] * bool(note and fits)
    lines = []
    for at, body in enumerate(floats):
        heading = rf"\caption{{{_breakable(caption)}}}" + rf"\label{{{label}}}" * (label is not None)
        heading = r"\tablename~\thetable{} (continued)\par" if at else heading
        lines += [r"\begin{table}[htbp]", r"\centering\sloppy", heading, r"\smallskip", *body, r"\end{table}"]
    lines += [rf"{{\footnotesize\raggedright {note}}}"] * bool(note and not fits)
    return "\n".join(lines) + "\n"


def _panels(grid: Grid) -> list[_Panel]:
    """All columns together if they fit; otherwise as many numbers at a time as fit beside the leading labels."""
    whole = [max(map(_width, column)) for column in zip(grid.header, *grid.rows, strict=True)]
    if sum(whole) + _GAP * (len(whole) - 1) <= _WIDTHS["normalsize"]:
        return [_Panel(list(range(len(whole))), "normalsize", {}, stacks_headers=False)]
    n_leading = next((at for at, is_label in enumerate(grid.left) if not is_label), 1)
    leading, rest = list(range(n_leading)), list(range(n_leading, len(grid.header)))
    widths = [
        max(map(_width, [*(grid.header[at].split() or [""]), *(row[at] for row in grid.rows)]))
        for at in range(len(grid.header))
    ]

    def fitted(columns: list[int], size: str, narrowest: float) -> _Panel | None:
        labels = sorted((at for at in columns if grid.left[at]), key=widths.__getitem__)
        room = _WIDTHS[size] - _GAP * (len(columns) - 1) - sum(widths[at] for at in columns if at not in labels)
        wrapped = {}
        for done, at in enumerate(labels):
            if (share := room / (len(labels) - done)) < widths[at]:
                wrapped[at] = share
            room -= min(share, widths[at])
        return (
            _Panel(columns, size, wrapped) if room > -1e-9 and min(wrapped.values(), default=99) >= narrowest else None
        )

    def best(columns: list[int]) -> _Panel | None:
        tries = [(size, 16.0) for size in ("normalsize", "small", "footnotesize")]
        tries += [("footnotesize", 11.0), ("scriptsize", _NARROWEST_LABEL)]
        return next(filter(None, (fitted(columns, *each) for each in tries)), None)

    for count in range(1, len(rest) + 1):
        step = math.ceil(len(rest) / count)
        panels = [best(leading + rest[at : at + step]) for at in range(0, len(rest), step)]
        if all(panels):
            return list(filter(None, panels))
    columns = leading + rest
    return [best(columns) or fitted(columns, "scriptsize", 1) or _Panel(columns, "scriptsize", {})]


def _pages(grid: Grid, panel: _Panel, room: int) -> list[tuple[list[int], int]]:
    """The rows of each page, and the lines that they take with their header."""
    header = 2 + max(len(_header_lines(grid, panel, at)) for at in panel.columns)
    pages: list[tuple[list[int], int]] = [([], header)]
    for number, row in enumerate(grid.rows):
        # Words do not fill their lines.
        lines = max([1, *(math.ceil(1.25 * _width(row[at]) / width) for at, width in panel.wrapped.items())])
        lines += math.ceil(len(grid.headings.get(number, "")) / _LETTERS_IN_A_HEADING) * 4 // 3
        if pages[-1][0] and pages[-1][1] + lines >= room and number not in grid.joined:
            pages.append(([], header))
        pages[-1] = ([*pages[-1][0], number], pages[-1][1] + lines)
    return pages


def _tabular(grid: Grid, panel: _Panel, rows: list[int]) -> list[str]:
    def kind(at: int) -> str:
        return f"p{{{panel.wrapped[at]:.2f}em}}" if at in panel.wrapped else "l" if grid.left[at] else "r"

    def heading(at: int) -> str:
        lines = list(map(for_latex, _header_lines(grid, panel, at)))
        if len(lines) < 2:
            return "".join(lines)
        stacked = r"\\".join(lines)
        return rf"\begin{{tabular}}[b]{{@{{}}{'l' if grid.left[at] else 'r'}@{{}}}}{stacked}\end{{tabular}}"

    def cell(row: list[str], at: int) -> str:
        if at in panel.wrapped:
            return rf"\raggedright {_breakable(row[at])}"
        return for_latex(row[at] if grid.left[at] else with_minus_signs(row[at]))

    # A ragged cell redefines the usual end of a row.
    end = r" \tabularnewline" if panel.columns[-1] in panel.wrapped else r" \\"

    def lines_of(number: int) -> list[str]:
        lines = [" & ".join(cell(grid.rows[number], at) for at in panel.columns) + end]
        if number not in grid.headings:
            return lines
        spanning = [
            rf"\multicolumn{{{len(panel.columns)}}}{{@{{}}l@{{}}}}{{\textit{{{for_latex(part)}}}}} \\"
            for part in textwrap.wrap(grid.headings[number], _LETTERS_IN_A_HEADING)
        ]
        return [*[r"\noalign{\smallskip}"] * (number != rows[0]), *spanning, *lines]

    return [
        rf"{{\{panel.size}\setlength{{\tabcolsep}}{{{_GAP / 2}em}}",
        rf"\begin{{tabular}}{{@{{}}{''.join(map(kind, panel.columns))}@{{}}}}",
        r"\hline\noalign{\smallskip}",
        " & ".join(map(heading, panel.columns)) + r" \\",
        r"\noalign{\smallskip}\hline\noalign{\smallskip}",
        *(line for number in rows for line in lines_of(number)),
        r"\noalign{\smallskip}\hline",
        r"\end{tabular}\par}\smallskip",
    ]


def _header_lines(grid: Grid, panel: _Panel, at: int) -> list[str]:
    """A heading is no wider than its column's cells or its own longest word."""
    if not panel.stacks_headers:
        return [grid.header[at]]
    words = grid.header[at].split()
    widest = panel.wrapped.get(at) or max(map(_width, ["", *words, *(row[at] for row in grid.rows)]))
    lines: list[str] = []
    for word in words:
        if lines and _width(f"{lines[-1]} {word}") <= widest:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _breakable(text: str) -> str:
    """Escaped, with places to break inside words that could be wider than a narrow column."""

    def word(letters: str) -> str:
        if _width(letters) <= _NARROWEST_LABEL:
            return for_latex(re.sub(r"^(\(?)-(?=\d)", r"\1−", letters))
        pieces = [piece for part in re.split(r"(?<=[_=/])", letters) for piece in re.findall(".{1,6}", part, re.DOTALL)]
        # The penalty keeps TeX from breaking there unless it has to.
        return r"\penalty500{}".join(map(for_latex, pieces))

    # Notes put names between straight quotes or backticks, and TeX opens a quotation with a backtick.
    return " ".join(map(word, re.sub(r"(?<![^ (\[])['`]([^'`]+)['`](?!\w)", r"`\1'", text).split(" ")))


def _width(text: str) -> float:
    """A hyphen before a digit may become a minus sign."""
    letters = sum(_LETTERS.get(letter, _OTHER_LETTER) for letter in text)
    return letters + 0.45 * with_minus_signs(text).count("−")
