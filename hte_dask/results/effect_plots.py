"""Box plots of effects by a column, and the overlap of the arms. Neither draws a single row."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.text import format_number
from hte_dask.data import values
from hte_dask.results.plots import COLOURS, GREY, prepare_axes, wrap_label

_MOST_GROUPS = 12
_N_BINS = 5
_BOX_QUANTILES = {"whislo": 0.05, "q1": 0.25, "med": 0.5, "q3": 0.75, "whishi": 0.95}


class EffectSeries(NamedTuple):
    """One result's effects, with the column to group them by if there is one."""

    label: str
    effects: Floats
    by: pd.Series | None


def plot_effects(series: list[EffectSeries], ax: Axes | None, subject: str) -> Axes:
    """A box for each result in each group; without groups, one for each result."""
    columns = [each.by for each in series if each.by is not None]
    name = str(columns[0].name) if columns else ""
    title = f"Effects of {subject}" + (f" by {name}" if columns else "")
    ax = prepare_axes(ax, title, name, "Predicted effect (whiskers: 5% to 95%)")
    ax.axhline(0, color=GREY, linewidth=0.8)
    sizes = [len(each.effects) for each in series]
    if columns:
        codes, labels = group_rows(pd.concat(columns, ignore_index=True))
        width = 0.8 / len(series)
        shifts = (np.arange(len(series)) - (len(series) - 1) / 2) * width
    else:
        codes, labels = np.repeat(np.arange(len(series)), sizes), [each.label for each in series]
        width, shifts = 0.5, np.zeros(len(series))
    handles = []
    for at, (each, groups) in enumerate(zip(series, np.split(codes, np.cumsum(sizes)[:-1]), strict=True)):
        present = np.unique(groups)
        drawn = ax.bxp(
            [_box(each.effects[groups == group]) for group in present],
            positions=present + shifts[at],
            widths=0.85 * min(width, 0.5),
            showfliers=False,
            patch_artist=True,
            manage_ticks=False,
            boxprops={"facecolor": (COLOURS[at % len(COLOURS)], 0.7)},
            medianprops={"color": "black"},
        )
        handles.append(drawn["boxes"][0])
    ax.set_xticks(range(len(labels)), [wrap_label(label, 14) for label in labels])
    if len(labels) * min(max(map(len, labels)), 14) > 70:
        for tick in ax.get_xticklabels():
            tick.set(rotation=45, ha="right", rotation_mode="anchor")
    ax.set_xlim(-0.6, len(labels) - 0.4)
    if columns and len(series) > 1:
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.12 * (high - low) * -(-len(series) // 2))
        names = [wrap_label(each.label, 40) for each in series]
        ax.legend(handles, names, frameon=False, ncols=2, loc="upper left", fontsize=9)
    return ax


def plot_overlap(d: Floats, propensity: Floats, arms: tuple[str, str], ax: Axes | None) -> Axes:
    """The distribution of the propensity in each arm."""
    ax = prepare_axes(ax, "Overlap of the arms", "Propensity: the probability of treatment", "Share of the arm")
    # A rare treatment's propensities would all fall in the first bins.
    top = 1 if propensity.max() > 0.1 else 2 * propensity.max()
    edges = np.linspace(0, top, 41)
    for arm, name in enumerate(
        wrap_label(f"{role}: {arm}", 40) for role, arm in zip(("Control", "Treated"), arms, strict=True)
    ):
        own = propensity[d == arm]
        shares = np.histogram(own, edges)[0] / len(own)
        ax.stairs(shares, edges, fill=True, alpha=0.5, color=COLOURS[arm], label=f"{name} ({len(own):,} rows)")
    ax.set_xlim(0, top)
    ax.legend(frameon=False)
    return ax


def group_rows(column: pd.Series) -> tuple[Ints, list[str]]:
    """Each row's group and the groups' labels: a few values as they are, many numbers in fifths."""
    many = column.nunique() > _MOST_GROUPS
    numbers = values.numbers_or_none(column) if many else None
    codes, labels = _levels(column) if numbers is None else _bins(numbers, dates=column.dtype.kind == "M")
    if (codes < 0).any():
        return np.where(codes < 0, len(labels), codes), [*labels, "missing"]
    return codes, labels


def _levels(column: pd.Series) -> tuple[Ints, list[str]]:
    codes, labels = values.ordered_levels(column)
    order = np.arange(len(labels))
    if len(labels) > _MOST_GROUPS:
        order = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[: _MOST_GROUPS - 1]
    elif column.dtype.kind == "f":
        labels = [label if len(label) < 7 else format_number(float(label)) for label in labels]
    position = np.append(np.full(len(labels), len(order)), -1)
    position[order] = np.arange(len(order))
    return position[codes], [labels[at] for at in order] + ["other"] * (len(order) < len(labels))


def _bins(numbers: Floats, dates: bool) -> tuple[Ints, list[str]]:
    present = ~np.isnan(numbers)
    cuts = np.quantile(numbers[present], np.arange(1, _N_BINS) / _N_BINS, method="lower")
    codes = np.full(len(numbers), -1)
    codes[present] = np.unique(np.searchsorted(cuts, numbers[present]), return_inverse=True)[1]

    def spell(number: float) -> str:
        if dates:
            return str(np.datetime64(int(np.floor(number)), "D"))
        return str(int(number)) if number.is_integer() else format_number(number)

    ranges = pd.Series(numbers[present]).groupby(codes[present]).agg(["min", "max"]).to_numpy().tolist()
    return codes, [" to ".join(dict.fromkeys(map(spell, ends))) for ends in ranges]


def _box(effects: Floats) -> dict[str, float]:
    return dict(zip(_BOX_QUANTILES, np.quantile(effects, list(_BOX_QUANTILES.values())), strict=True))
