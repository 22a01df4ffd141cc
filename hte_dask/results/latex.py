"""A grid of text as LaTeX that needs no package and fits the page of an article at 10, 11 or 12 points."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import groupby
from types import MappingProxyType
from typing import NamedTuple

from hte_dask.base.errors import InputError
from hte_dask.base.text import for_latex, with_minus_signs

# The width of that page's text in each size's own em, and its height in lines.
_WIDTHS = {"normalsize": 32.5, "small": 35.3, "footnotesize": 38.5, "scriptsize": 42.0}
_LINES = 37
_LINE_HEIGHTS = {"normalsize": 1.0, "small": 0.94, "footnotesize": 0.83, "scriptsize": 0.7}
_LONGEST_NOTE = 800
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
    """Some columns at one size, and the width that each may take. The label columns in `wrapped` need more."""

    widths: dict[int, float]
    size: str
    wrapped: frozenset[int] = frozenset()

    @property
    def columns(self) -> list[int]:
        return sorted(self.widths)


def latex_table(grid: Grid, caption: str, label: str | None, notes: Sequence[str]) -> str:
    """One float, or several that share a number if the table is too wide or too long for a page."""
    if label is not None and not re.fullmatch(r"[\w:./+-]+", str(label), re.ASCII):
        raise InputError(f"`label` may hold letters, digits and : . / + - _, such as 'tab:gates', not {label!r}.")
    room = _LINES - math.ceil(1.1 * _width(f"Table 10: {caption}") / _WIDTHS["normalsize"])
    floats: list[list[str]] = [[]]
    left: float = room
    for panel in _panels(grid):
        for rows, height in _pages(grid, panel, room):
            if height > left:
                floats, left = [*floats, []], room
            floats[-1] += _tabular(grid, panel, rows)
            left -= height
    # Notes stay in the floats, since running text would part from its table.
    sentences = [part for note in notes for part in textwrap.wrap(note, _LONGEST_NOTE, break_on_hyphens=False)]
    below: list[list[str]] = [[] for _ in floats]
    spare = left
    for at, sentence in enumerate(sentences):
        if (height := _LINE_HEIGHTS["footnotesize"] * _width(sentence) / _WIDTHS["footnotesize"] * 1.08) > spare - 1:
            floats, below, spare = [*floats, []], [*below, []], room
        below[-1].append(r"\textit{Notes:} " * (not at) + _breakable(sentence))
        spare -= height
    for body, own in zip(floats, below, strict=True):
        body += [rf"{{\footnotesize\raggedright {' '.join(own)}\par}}"] * bool(own)
    lines = []
    for at, body in enumerate(floats):
        heading = rf"\caption{{{_breakable(caption)}}}" + rf"\label{{{label}}}" * (label is not None)
        heading = r"\tablename~\thetable{} (continued)\par" if at else heading
        lines += [r"\begin{table}[htbp]", r"\centering\sloppy", heading, r"\smallskip", *body, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _panels(grid: Grid) -> list[_Panel]:
    """All columns together if they fit; otherwise as many numbers at a time as fit beside the leading labels."""
    n_leading = next((at for at, is_label in enumerate(grid.left) if not is_label), 1)
    leading, rest = list(range(n_leading)), list(range(n_leading, len(grid.header)))
    needed = [
        max(map(_width, ["", *name.split(" "), *cells])) for name, *cells in zip(grid.header, *grid.rows, strict=True)
    ]

    def fitted(columns: list[int], size: str, narrowest: float) -> _Panel | None:
        widths = {at: needed[at] for at in columns if not grid.left[at]}
        room = _WIDTHS[size] - _GAP * (len(columns) - 1) - sum(widths.values())
        for at in sorted(set(columns) - widths.keys(), key=needed.__getitem__):
            widths[at] = min(needed[at], room / (len(columns) - len(widths)))
            room -= widths[at]
        wrapped = frozenset(at for at in columns if widths[at] < needed[at])
        if room < -1e-9 or any(widths[at] < narrowest for at in wrapped):
            return None
        # What is left goes to the headers, first to those that it spares a second line.
        wishes = {at: max(_width(grid.header[at]) - widths[at], 0) for at in columns}
        for done, at in enumerate(sorted(columns, key=wishes.__getitem__)):
            extra = min(wishes[at], room / (len(columns) - done))
            widths[at], room = widths[at] + extra, room - extra
        return _Panel(widths, size, wrapped)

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
    return [best(columns) or fitted(columns, "scriptsize", 1) or _Panel(dict(enumerate(needed)), "scriptsize")]


def _pages(grid: Grid, panel: _Panel, room: float) -> list[tuple[list[int], float]]:
    """The rows of each page, and the lines that they take with their header."""
    line = _LINE_HEIGHTS[panel.size]
    header = 1.5 + line * max(len(_lines(grid.header[at], width)) for at, width in panel.widths.items())
    pages: list[tuple[list[int], float]] = [([], header)]
    for number, row in enumerate(grid.rows):
        # Words do not fill their lines.
        lines = line * max([1, *(math.ceil(1.25 * _width(row[at]) / panel.widths[at]) for at in panel.wrapped)])
        lines += (line + 0.25) * math.ceil(len(grid.headings.get(number, "")) / _LETTERS_IN_A_HEADING)
        if pages[-1][0] and pages[-1][1] + lines > room - 2 and number not in grid.joined:
            pages.append(([], header))
        pages[-1] = ([*pages[-1][0], number], pages[-1][1] + lines)
    return pages


def _tabular(grid: Grid, panel: _Panel, rows: list[int]) -> list[str]:
    def kind(at: int) -> str:
        return f"p{{{panel.widths[at]:.2f}em}}" if at in panel.wrapped else "l" if grid.left[at] else "r"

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
        *_header(grid, panel),
        r"\noalign{\smallskip}\hline\noalign{\smallskip}",
        *(line for number in rows for line in lines_of(number)),
        r"\noalign{\smallskip}\hline",
        r"\end{tabular}\par}\smallskip",
    ]


def _header(grid: Grid, panel: _Panel) -> list[str]:
    """Neighbours such as "Income: cash" and "Income: food" share a line above them."""
    split = {at: grid.header[at].partition(": ") for at in panel.columns}
    spans = [(name, list(own)) for name, own in groupby(panel.columns, lambda at: split[at][0] * bool(split[at][1]))]
    names, above = dict(enumerate(grid.header)), []
    if any(name and len(own) > 1 for name, own in spans):
        names |= {at: rest for at, (_, colon, rest) in split.items() if colon}
        for name, own in spans:
            width = sum(panel.widths[at] for at in own) + _GAP * (len(own) - 1)
            # The table's outer columns have no margin.
            kind = "@{}" * (own[0] == panel.columns[0]) + "c" + "@{}" * (own[-1] == panel.columns[-1])
            above.append(rf"\multicolumn{{{len(own)}}}{{{kind}}}{{{_stacked(name, width, 'c')}}}")
    below = [_stacked(names[at], panel.widths[at], "l" if grid.left[at] else "r") for at in panel.columns]
    return [" & ".join(cells) + r" \\" for cells in (above, below) if cells]


def _stacked(text: str, width: float, side: str) -> str:
    lines = list(map(for_latex, _lines(text, width)))
    inside = r"\\".join(lines)
    return inside if len(lines) < 2 else rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{inside}\end{{tabular}}"


def _lines(text: str, width: float) -> list[str]:
    lines: list[str] = []
    for word in text.split(" "):
        if lines and _width(f"{lines[-1]} {word}") <= width + 1e-9:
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
