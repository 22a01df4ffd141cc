"""Drawing that several results share. Every function takes and returns Matplotlib axes."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hte_dask.report.text import for_plot

# Told apart with any kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
GREY = "#666666"
FIGURE_SIZE = (6.4, 4.0)


def prepare_axes(ax: Axes | None, title: str = "", xlabel: str = "", ylabel: str = "") -> Axes:
    """The given axes, or new ones, labelled in the common style."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=FIGURE_SIZE, layout="constrained")[1]
    ax.set_title(wrap_label(title, 52), loc="left", fontsize=11)
    ax.set_xlabel(wrap_label(xlabel, 60))
    ax.set_ylabel(wrap_label(ylabel, 42))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def wrap_label(label: object, width: int) -> str:
    return "\n".join(map(for_plot, textwrap.wrap(str(label), width)))


def draw_intervals(ax: Axes, at: Any, rows: pd.DataFrame, *, horizontal: bool = False, **style: Any) -> None:
    """A dot and an interval for each row of a tidy table, at the positions `at`."""
    estimate = rows["estimate"].to_numpy()
    reach = np.abs([estimate - rows["conf_low"].to_numpy(), rows["conf_high"].to_numpy() - estimate])
    style = {"fmt": "o", "capsize": 3, "color": COLOURS[0], **style}
    if horizontal:
        ax.errorbar(estimate, at, xerr=reach, **style)
    else:
        ax.errorbar(at, estimate, yerr=reach, **style)


def plot_ranges(
    rows: pd.DataFrame,
    ax: Axes | None = None,
    *,
    title: str = "",
    xlabel: str = "Estimate with 95% interval",
    labels: str = "term",
) -> Axes:
    """A horizontal interval for each row of a tidy table, first row on top, with a line at zero."""
    ax = prepare_axes(ax, title, xlabel)
    ax.axvline(0, color=GREY, linewidth=0.8)
    draw_intervals(ax, np.arange(len(rows)), rows, horizontal=True)
    ax.set_yticks(np.arange(len(rows)), [wrap_label(label, 32) for label in rows[labels]])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax
