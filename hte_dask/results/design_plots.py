"""Plots of survival curves and of the sensitivity to confounding."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hte_dask.base.text import for_plot
from hte_dask.results.plots import COLOURS, GREY, prepare_axes, wrap_label
from hte_dask.results.style import current_style


def plot_survival(curves: pd.DataFrame, ax: Axes | None, title: str, xlabel: str) -> Axes:
    """A panel for each group, side by side within the axes, with a curve for each arm."""
    ax = prepare_axes(ax, title)
    ax.set_axis_off()
    groups = curves.groupby("group", sort=False)
    for at, (group, own) in enumerate(groups):
        panel = ax.inset_axes((at / len(groups), 0, 0.88 / len(groups), 0.9))
        prepare_axes(panel, "", xlabel * (at == len(groups) // 2), "Share free of the event" * (at == 0))
        ends = {0: ", lowest", len(groups) - 1: ", highest"}
        panel.set_title(f"Group {group}{ends.get(at, '') * (len(groups) <= 4)}", fontsize=9)
        for number, (arm, curve) in enumerate(own.groupby("curve", sort=False)):
            style: dict[str, Any] = {"color": COLOURS[0]} if number else {"color": GREY, "linestyle": "--"}
            label = for_plot(current_style().labels.arm(str(arm)))
            panel.step(curve["time"], curve["survival"], where="post", label=label, **style)
        panel.set_ylim(max(curves["survival"].min() - 0.1, 0), 1.01)
        panel.tick_params(labelleft=at == 0, labelsize=8)
        if at == 0:
            panel.legend(frameon=False, fontsize=8, loc="lower left")
    return ax


def plot_sensitivity(
    bound: Callable[..., Any], level: float, robustness: float, marks: pd.DataFrame, ax: Axes | None, title: str
) -> Axes:
    """Contours of ``bound(c_y, c_d)`` and where it, or its limit at `level`, is zero; `marks` are the covariates."""
    ax = prepare_axes(ax, title, "c_d: the confounder's share of the weights", "c_y: its share of the residual outcome")
    reach = [min(1.25 * max(robustness, *marks[name], 0.02), top) for name, top in (("c_d", 0.99), ("c_y", 1.02))]
    c_d, c_y = np.meshgrid(*(end * np.linspace(0, 1, 150) ** 2 for end in reach))
    ax.clabel(ax.contour(c_d, c_y, bound(c_y, c_d), 6, colors=GREY, linewidths=0.6, linestyles="-"), fontsize=8)
    handles = []
    for values, line, name in (
        (bound(c_y, c_d), "-", "the bound is zero"),
        (bound(c_y, c_d, level=level), "--", f"its {current_style().percent} limit is zero"),
    ):
        if values.min() < 0 < values.max():
            ax.contour(c_d, c_y, values, [0], colors=COLOURS[1], linewidths=1.6, linestyles=line)
            handles.append(ax.plot([], [], line, color=COLOURS[1], label=name)[0])
    handles += ax.plot(robustness, robustness, "D", color=COLOURS[1], clip_on=False, label="robustness value")
    handles += ax.plot(marks["c_d"], marks["c_y"], "o", color=COLOURS[0], clip_on=False, label="observed covariates")
    for name, x, y in marks[["variable", "c_d", "c_y"]].itertuples(index=False):
        # Names would pile up at the origin.
        if max(x / reach[0], y / reach[1]) > 0.06:
            ax.annotate(wrap_label(name, 24), (x, y), xytext=(5, 4), textcoords="offset points", fontsize=8)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(handles=handles, fontsize=8, loc="best", framealpha=0.9, edgecolor="none")
    return ax
