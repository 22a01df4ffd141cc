"""Drawing that several results share. Every function takes and returns Matplotlib axes."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text

from hte_dask.base.errors import InputError
from hte_dask.base.text import for_plot
from hte_dask.results.style import current_style
from hte_dask.results.table import FIGURE_SIZE

# Told apart with any kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
MARKERS = "osD^vP"
GREY = "#666666"


def prepare_axes(
    ax: Axes | None, title: str = "", xlabel: str = "", ylabel: str = "", size: tuple[float, float] = FIGURE_SIZE
) -> Axes:
    """The given axes, or new ones, labelled in the common style."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.set_title(wrap_label(title, 52), loc="left", fontsize=11)
    ax.set_xlabel(wrap_label(xlabel, 60))
    ax.set_ylabel(wrap_label(ylabel, 42))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def retitle(ax: Axes, title: str) -> None:
    """Change the title's text but not its place, which `set_title` would reset."""
    old = ax.get_title("left")
    for text in ax.get_children():
        if old and isinstance(text, Text) and text.get_text() == old:
            text.set_text(title)


def wrap_label(label: object, width: int) -> str:
    return "\n".join(map(for_plot, textwrap.wrap(current_style().labels(str(label)), width)))


def _interval() -> str:
    return f"{current_style().percent} interval"


def within_reach(rows: pd.DataFrame) -> pd.DataFrame:
    """Tidy rows whose infinite ends lie just past all the finite ones, and are marked `open_low` and `open_high`."""
    if "open_low" in rows:
        return rows
    numbers = rows[["estimate", "conf_low", "conf_high"]].to_numpy(float)
    finite = np.append(numbers[np.isfinite(numbers)], 0)
    margin = 0.3 * (np.ptp(finite) or 1)
    return rows.assign(
        open_low=np.isneginf(numbers[:, 1]),
        open_high=np.isposinf(numbers[:, 2]),
        conf_low=rows["conf_low"].clip(lower=finite.min() - margin),
        conf_high=rows["conf_high"].clip(upper=finite.max() + margin),
    )


def mark_open_ends(ax: Axes, at: Any, rows: pd.DataFrame, horizontal: bool, colour: str) -> None:
    """Arrowheads where the intervals of rows from `within_reach` go on for ever."""
    for end, marker in zip(("low", "high"), "<>" if horizontal else "v^", strict=True):
        if (is_open := rows[f"open_{end}"].to_numpy()).any():
            place = rows[f"conf_{end}"].to_numpy()[is_open], np.asarray(at)[is_open]
            ax.plot(*(place if horizontal else place[::-1]), marker, color=colour)


def draw_intervals(ax: Axes, at: Any, rows: pd.DataFrame, *, horizontal: bool = False, **style: Any) -> None:
    """A dot and an interval for each row of a tidy table, at the positions `at`."""
    rows, estimate = within_reach(rows), rows["estimate"].to_numpy()
    reach = np.abs([estimate - rows["conf_low"].to_numpy(), rows["conf_high"].to_numpy() - estimate])
    style = {"fmt": "o", "capsize": 3, "color": COLOURS[0], **style}
    if horizontal:
        ax.errorbar(estimate, at, xerr=reach, **style)
    else:
        ax.errorbar(at, estimate, yerr=reach, **style)
    mark_open_ends(ax, at, rows, horizontal, style["color"])


def plot_ranges(
    rows: pd.DataFrame,
    ax: Axes | None = None,
    *,
    title: str = "",
    xlabel: str = "",
    labels: str = "term",
) -> Axes:
    """A horizontal interval for each row of a tidy table, first row on top, with a line at zero."""
    ax = prepare_axes(ax, title, xlabel or f"Estimate with {_interval()}")
    ax.axvline(0, color=GREY, linewidth=0.8)
    draw_intervals(ax, np.arange(len(rows)), rows, horizontal=True)
    ax.set_yticks(np.arange(len(rows)), [wrap_label(label, 32) for label in rows[labels]])
    ax.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    return ax


def plot_columns(rows: pd.DataFrame, ax: Axes | None, title: str, size: tuple[float, float]) -> Axes:
    """A horizontal interval for each tidy row, gathered by its `row` and coloured by its `column`."""
    ax = prepare_axes(ax, title, f"Estimate with {_interval()}", size=size)
    ax.axvline(0, color=GREY, linewidth=0.8)
    rows = within_reach(rows)
    places, names = pd.factorize(rows["row"])
    columns = rows["column"].unique()
    for at, column in enumerate(columns):
        own = (rows["column"] == column).to_numpy()
        shift = 0.7 * ((at + 0.5) / len(columns) - 0.5)
        style = {
            "color": COLOURS[at % len(COLOURS)],
            "fmt": MARKERS[at % len(MARKERS)],
            "label": wrap_label(column, 24),
        }
        draw_intervals(ax, places[own] + shift, rows[own], horizontal=True, **style)
    ax.set_yticks(np.arange(len(names)), [wrap_label(name, 24) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_panels(
    tables: Sequence[Any],
    names: list[str],
    scales: list[str] | None,
    ax: Axes | None,
    across: int,
    size: tuple[float, float],
) -> Axes:
    """Each table's plot in a part of the space of `ax`, which is left blank. Equal `scales` share a vertical axis."""
    ax = prepare_axes(ax, size=size)
    place = ax.get_subplotspec()
    if place is None:
        raise InputError("Several panels need axes made by `subplots`. Or draw one, with `.select(arm=, outcome=)`.")
    ax.set_axis_off()
    grid, first = place.subgridspec(-(-len(tables) // across), across), dict[str, Axes]()
    for at, (table, name) in enumerate(zip(tables, names, strict=True)):
        panel = ax.figure.add_subplot(grid[at], sharey=first.get(scales[at]) if scales else None)
        table.plot(ax=panel)
        retitle(panel, wrap_label(name, 38 if across > 1 else 90))
        if scales:
            first.setdefault(scales[at], panel)
            panel.set_ylabel(
                wrap_label(f"Effect on {table.outcome}" if table.measure.startswith("Effect") else table.measure, 30)
            )
        if at and across > 1 and scales and (legend := panel.get_legend()):
            legend.remove()
    return ax


def plot_groups(
    tidy: pd.DataFrame, is_group: list[bool], ax: Axes | None, title: str, xlabel: str, ylabel: str
) -> Axes:
    """Sorted groups with the overall line; two strategies stand side by side."""
    ax = prepare_axes(ax, title, xlabel, ylabel)
    tidy, compared = within_reach(tidy), "strategy" in tidy
    series = tidy[is_group].groupby("strategy", sort=False) if compared else [("group", tidy[is_group])]
    for at, (name, groups) in enumerate(series):
        positions = np.arange(1, len(groups) + 1)
        shift = 0.2 * (at - 0.5) * compared
        draw_intervals(ax, positions + shift, groups, color=COLOURS[at], fmt="os"[at], label=f"{name}, {_interval()}")
    overall = tidy[tidy["term"] == "all"].iloc[0]
    ax.axhspan(overall["conf_low"], overall["conf_high"], color=GREY, alpha=0.12, linewidth=0)
    ax.axhline(overall["estimate"], color=GREY, linestyle="--", linewidth=1, label="overall")
    if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
        ax.axhline(0, color="black", linewidth=0.8)
    ax.set_xticks(positions, ["1\nlowest", *map(str, positions[1:-1]), f"{positions[-1]}\nhighest"])
    ax.set_xlim(0.5, positions[-1] + 0.5)
    ax.legend(frameon=False, fontsize=9)
    return ax


def plot_level_and_slope(tidy: pd.DataFrame, ax: Axes | None, title: str, outcome: str) -> Axes:
    """Two coefficients in different units: the first on the left scale, the second on the right, zeros aligned."""
    ax = prepare_axes(ax, title, ylabel=f"{tidy['term'][0]}, in units of {outcome}")
    tidy = pd.concat([within_reach(tidy[:1]), within_reach(tidy[1:])])
    reach = tidy[["conf_low", "conf_high"]].abs().max(axis="columns").fillna(1).replace(0, 1)
    factor = reach[0] / reach[1]
    draw_intervals(ax, [0], tidy[:1])
    draw_intervals(ax, [1], tidy[1:].assign(**tidy[["estimate", "conf_low", "conf_high"]] * factor), color=COLOURS[1])
    right = ax.secondary_yaxis("right", functions=(lambda y: y / factor, lambda y: y * factor))
    right.set_ylabel(f"{tidy['term'][1]}, a slope", color=COLOURS[1])
    ax.yaxis.label.set_color(COLOURS[0])
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_xticks([0, 1], tidy["term"])
    ax.set_xlim(-0.6, 1.6)
    ax.set_xlabel(f"Estimate with {_interval()}")
    return ax


def plot_band(x: Any, rows: pd.DataFrame, ax: Axes | None, title: str, xlabel: str, ylabel: str, line: str) -> Axes:
    """A curve of estimates inside the band of their intervals."""
    ax = prepare_axes(ax, title, xlabel, ylabel)
    rows = within_reach(rows)
    ax.fill_between(x, rows["conf_low"], rows["conf_high"], color=COLOURS[0], alpha=0.2, linewidth=0)
    ax.plot(x, rows["estimate"], line, color=COLOURS[0])
    return ax


def plot_curve(
    x: Any, rows: pd.DataFrame, average: float, ax: Axes | None, title: str, xlabel: str, ylabel: str
) -> Axes:
    """Effects in their simultaneous band, with lines at the `average` and at zero."""
    ax = plot_band(x, rows, ax, title, xlabel, ylabel, "-")
    handles = [ax.collections[-1], ax.axhline(average, color=GREY, linestyle="--", linewidth=1)]
    if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
        ax.axhline(0, color="black", linewidth=0.8)
    if x.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.legend(handles, [f"{current_style().percent} band for the whole curve", "average"], frameon=False, fontsize=9)
    return ax


def plot_p_values(labels: list[str], p_values: Any, level: float, ax: Axes | None, title: str) -> Axes:
    """Bars that grow as the p-values shrink, to 0.0001, with a line at the `level`."""
    ax = plot_bars(labels, -np.log10(p_values.clip(1e-4)), ax, title, "Adjusted p value")
    ax.axvline(-np.log10(level), color="black", linewidth=0.8, linestyle="--")
    ax.set_xticks([0, -np.log10(level), 2, 3, 4], ["1", f"{level:g}", "0.01", "0.001", "≤0.0001"])
    return ax


def plot_bars(labels: Any, lengths: Any, ax: Axes | None, title: str, xlabel: str) -> Axes:
    ax = prepare_axes(ax, title, xlabel)
    ax.barh(np.arange(len(labels)), lengths, height=0.6, color=COLOURS[0])
    ax.set_yticks(np.arange(len(labels)), [wrap_label(label, 32) for label in labels])
    ax.invert_yaxis()
    return ax


def draw_figure(draw: Callable[[Axes], Any], size: tuple[float, float] = FIGURE_SIZE) -> Figure:
    """A figure for a file, made without pyplot, so it needs no display and leaves none open."""
    figure = Figure(figsize=size, layout="constrained")
    draw(figure.subplots())
    return figure
