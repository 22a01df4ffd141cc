"""The clinical forest plot: a table of subgroups with their intervals drawn in its middle."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.textpath import TextPath
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter
from matplotlib.transforms import offset_copy

from hte_dask.base.text import for_plot, with_minus_signs
from hte_dask.results.plots import COLOURS, GREY, mark_open_ends, prepare_axes, within_reach
from hte_dask.results.style import current_style

_POINTS = 8.5
_GAP = 12
_LONGEST_NAME = 40
_RIGHT_COLUMNS = 3


def plot_forest(
    lines: pd.DataFrame,
    cells: pd.DataFrame,
    ax: Axes | None,
    title: str,
    xlabel: str,
    is_ratio: bool,
    size: tuple[float, float],
) -> Axes:
    """`lines` are tidy rows with `is_heading`, and `cells` their text, whose last three columns stand on the right."""
    ax = prepare_axes(ax, "", xlabel, size=size)
    drawn = within_reach(lines[~lines["is_heading"]])
    mark_open_ends(ax, drawn.index, drawn, True, COLOURS[0])
    groups, overall = drawn[drawn["factor"] != ""], drawn[drawn["factor"] == ""]
    ax.axvline(float(is_ratio), color="black", linewidth=0.8)
    ax.hlines(groups.index, groups["conf_low"], groups["conf_high"], color=COLOURS[0], linewidth=1.2)
    areas = 10 + 50 * groups["size"] / drawn["size"].max()
    ax.scatter(groups["estimate"], groups.index, areas, marker="s", color=COLOURS[0], zorder=3)
    for at, row in overall.iterrows():
        corners = row[["conf_low", "estimate", "conf_high", "estimate"]].to_numpy(float)
        ax.fill(corners, at + np.array([0, 0.3, 0, -0.3]), color=COLOURS[1], zorder=3)
        ax.axvline(row["estimate"], color=GREY, linestyle="--", linewidth=0.8)
    if is_ratio:
        _use_log_scale(ax)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set(ylim=(len(lines) - 0.4, -0.6), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.tick_params(labelsize=_POINTS)
    ax.xaxis.label.set_fontsize(_POINTS + 0.5)

    bold = (lines["is_heading"] | (lines["factor"] == "")).tolist()
    names = [name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in cells.iloc[:, 0]]
    left = 0.0
    for name in reversed(cells.columns[1:-_RIGHT_COLUMNS]):
        left -= _GAP + _write_column(ax, name, cells[name].tolist(), 0, left - _GAP)
    left -= _GAP + 1.12 * max(map(_width, [*names, "Subgroup"]))
    _write_column(ax, cells.columns[0], names, 0, left, bold)
    right = 0.0
    for name in cells.columns[-_RIGHT_COLUMNS:]:
        right += _GAP + _column_width(name, cells[name].tolist())
        _write_column(ax, name, cells[name].tolist(), 1, right)
    heading = "\n".join(map(for_plot, textwrap.wrap(current_style().labels(title), 100)))
    # The title is the axes' own, so that callers can change it, but it starts above the first column.
    shown = ax.set_title(heading, loc="left", fontsize=11, pad=32)
    shown.set_transform(offset_copy(shown.get_transform(), ax.get_figure(root=True), x=left, units="points"))
    return ax


def _use_log_scale(ax: Axes) -> None:
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    wide = LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,))
    ax.xaxis.set_major_locator(MaxNLocator(4) if high / low < 5 else wide)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(NullLocator())


def _write_column(
    ax: Axes, name: str, cells: list[str], side: int, offset: float, bold: list[bool] | None = None
) -> float:
    """Write it `offset` points from the axes' left or right `side`, and return its width. Only names have `bold`."""
    style: dict[str, Any] = {
        "xycoords": ax.get_yaxis_transform(),
        "xytext": (offset, 0),
        "textcoords": "offset points",
        "ha": "right" if bold is None else "left",
        "fontsize": _POINTS,
        "annotation_clip": False,
    }
    ax.annotate("\n".join(_header(name)), (side, -0.7), va="bottom", color=GREY, **style)
    for at, cell in enumerate(cells):
        text = with_minus_signs(cell) if bold is None else for_plot(cell)
        ax.annotate(text, (side, at), va="center", weight="bold" if bold and bold[at] else "normal", **style)
    return _column_width(name, cells)


def _header(name: str) -> list[str]:
    return textwrap.wrap(name if name.startswith("p ") else name.capitalize(), 12)


def _column_width(name: str, cells: list[str]) -> float:
    return max(map(_width, [*_header(name), *map(with_minus_signs, cells)]))


def _width(text: str) -> float:
    return TextPath((0, 0), for_plot(text), size=_POINTS).get_extents().x1 if text.strip() else 0.0
