"""The pictures of who gets what."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from hte_dask.data.decision_tree import Leaf, Node, leaves
from hte_dask.results.plots import COLOURS, GREY, plot_band, prepare_axes, wrap_label
from hte_dask.results.style import current_style


def arm_colour(arm: int) -> str:
    """Of an arm counted from 0, the control."""
    return COLOURS[(arm - 1) % len(COLOURS)] if arm else GREY


def plot_tree(
    root: Node, actions: Sequence[str], ax: Axes | None, title: str, caption: str, size: tuple[float, float]
) -> Axes:
    """Questions from the top down, and in each leaf its arm's entry of `actions`."""
    is_new, ax = ax is None, prepare_axes(ax, title, caption)
    if is_new:
        ax.figure.set(size_inches=size)
    places, n_leaves, labels = count(), len(list(leaves(root))), current_style().labels

    def box(x: float, y: float, text: str, colour: str, tint: float) -> None:
        style = {
            "boxstyle": "round,pad=0.45",
            "edgecolor": colour,
            "facecolor": 1 - tint * (1 - np.array(to_rgb(colour))),
        }
        ax.text(x, y, text, ha="center", va="center", fontsize=9, bbox=style, zorder=3)

    def draw(node: Node, y: float) -> tuple[float, float]:
        """Where the node stands, and how far down its leaves go."""
        if isinstance(node, Leaf):
            x, action = next(places), wrap_label(actions[node.arm][:1].upper() + actions[node.arm][1:], 14)
            box(x, y, f"{action}\n({node.share:.0%} of people)", arm_colour(node.arm), 0.2)
            return x, y
        ends, lowest = zip(*(draw(branch, y - 1) for branch in node.branches), strict=True)
        middle, asked = sum(ends) / 2, node.conditions[0]
        for end, answer in zip(ends, ("yes", "no"), strict=True):
            ax.plot([middle, end], [y, y - 1], color=GREY, linewidth=1)
            blank = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
            ax.text((middle + end) / 2, y - 0.5, answer, ha="center", va="center", fontsize=8, color=GREY, bbox=blank)
        question = asked.labelled(labels(asked.covariate)).removeprefix("(" * asked.or_missing)
        box(middle, y, wrap_label(question.removesuffix(")" * asked.or_missing) + "?", 24), "black", 0)
        return middle, min(lowest)

    lowest = draw(root, 0)[1]
    ax.set(xlim=(-0.55, n_leaves - 0.45), ylim=(lowest - 0.4, 0.4), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    return ax


def plot_rankings(curve: pd.DataFrame, ax: Axes | None, title: str, ylabel: str) -> Axes:
    """The gain at each share treated, in its band; one curve for each `arm`, if there is such a column."""
    ax = prepare_axes(ax, title, "Share treated, top-ranked first (%)", ylabel)
    for at, (arm, rows) in enumerate(curve.groupby("arm", sort=False) if "arm" in curve else [("", curve)], 1):
        x, name = 100 * rows["share"], wrap_label(arm, 40)
        ax.fill_between(x, rows["conf_low"], rows["conf_high"], color=arm_colour(at), alpha=0.2, linewidth=0)
        ax.plot(x, rows["estimate"], ".-", color=arm_colour(at), label=name)
    ax.axhline(0, color="black", linewidth=0.8)
    if "arm" in curve:
        ax.legend(frameon=False, fontsize=9)
    return ax


def plot_budgets(
    curve: pd.DataFrame, lotteries: pd.DataFrame, budgets: Sequence[float], ax: Axes | None, title: str, ylabel: str
) -> Axes:
    """The gain at each budget in its band, beside that of each arm at random, up to its mean `cost` and `effect`."""
    ends = curve[["budget", "estimate", "conf_low", "conf_high"]]
    ends = pd.concat([0 * ends.head(1), ends])
    ax = plot_band(ends["budget"], ends, ax, title, "Budget per person", ylabel, "-")
    ax.lines[-1].set(color="black", label=f"best allocation, {current_style().percent} interval")
    ax.collections[-1].set_color(GREY)
    most = ends["budget"].max()
    for at, (name, cost, effect) in enumerate(lotteries.itertuples(), 1):
        label = wrap_label(f"{name} at random", 40)
        ax.plot([0, cost, most], [0, effect, effect], "--", color=arm_colour(at), linewidth=1.2, label=label)
    for budget in budgets:
        ax.axvline(min(budget, most), color=GREY, linestyle=":", linewidth=1)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.legend(frameon=False, fontsize=9)
    return ax
