"""From the columns that describe a study's design to its arrays."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError, listing
from hte_dask.data import columns, values
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.design import FEWEST_OF_AN_ARM, MOST_IN_SMALL_STRATUM, Design
from hte_dask.stats.groups import crossed, examples_of, joined


def read_weights(frame: pd.DataFrame, name: str | None, rows: Mask) -> Floats:
    """Each row's weight, checked on `rows`. Elsewhere a missing one is 0."""
    if name is None:
        return np.ones(len(frame))
    weights = values.numbers(frame[name], "weight")
    columns.require_present(np.isnan(weights) & rows, name, "weight", "Fill it in; 0 leaves a row out.")
    if (weights < 0).any() or not weights[rows].any():
        raise InputError(
            f"`weights` or sample_weight must be 0 or more, and above 0 in some rows; {name!r} has "
            f"{listing(np.unique(weights))}."
        )
    return np.nan_to_num(weights)


def declared_design(frame: pd.DataFrame, roles: dict[str, Any], d: Floats | None, rows: Mask) -> Design:
    """The groups that the `roles` name, checked on `rows`."""
    ids = [roles[role] for role in ("individual_id", "se_cluster_id") if roles[role] is not None]
    codes: list[Any] = [columns.group_codes(frame[name], "cluster identifier", rows) for name in ids] or [None]
    strata = crossed(*(columns.group_codes(frame[name], "stratum", rows) for name in roles["strata"] or []))
    balance: Any = None
    for name in roles["balance_folds_by"]:
        balance = pd.factorize(crossed(balance, values.labels_of(frame[name])[0] + 1))[0]
    design = Design(units=codes[0], clusters=codes[-1], randomised=codes[-1], strata=strata, balance=balance)
    return design if d is None else design.randomised_for(d, rows)


def in_one_armed_strata(design: Design, d: Floats | None, rows: Mask) -> Mask:
    """Those of the `rows` whose stratum has only one arm among them."""
    if design.strata is None or d is None:
        return np.zeros(len(rows), bool)
    return rows & (design.arm_counts(d, rows).min(axis=1) == 0)[design.strata]


def one_armed_error(frame: pd.DataFrame, names: list[str], strata: Ints, rows: Mask) -> InputError:
    examples = np.flatnonzero(rows)[examples_of(pd.factorize(strata[rows])[0])]
    labels = [", ".join(map(values.label_text, row)) for row in frame[names].iloc[examples[:7]].to_numpy()]
    return InputError(
        f"{len(examples):,} of the `strata` ({rows.sum():,} rows) have only one arm, so they say nothing about the "
        f'effect: {listing(labels[:6])}{" and more" * (len(labels) > 6)}. Leave them out with train_idx="complete", '
        "or merge them with others."
    )


def finished_design(design: Design, d: Floats | None, weights: Floats, train: Mask) -> Design:
    """With weights unless they are all alike, and with small strata whole."""
    if np.ptp(weights[weights > 0]):
        design = replace(design, weights=weights / weights[train].mean())
    if design.strata is None:
        return design
    counts = design.arm_counts(np.zeros(len(train)) if d is None else d, train)
    small = counts.sum(axis=1) <= MOST_IN_SMALL_STRATUM
    return design.keeping_small_strata(small if d is None else small | (counts.min(axis=1) < FEWEST_OF_AN_ARM), train)


def with_groups_of(design: Design, others: list[Design]) -> Design:
    """The design that also keeps the units and the clusters of the `others` whole."""
    groups: dict[str, Any] = {}
    for name in ("units", "clusters"):
        given = [codes for each in (*others, design) if (codes := getattr(each, name)) is not None]
        groups[name] = reduce(joined, given) if given else None
    same = groups["units"] is None or np.array_equal(groups["units"], groups["clusters"])
    return replace(design, units=groups["units"], clusters=groups["units" if same else "clusters"])


def describe_structure(roles: dict[str, Any], own: Design, n_rows: int) -> list[str]:
    """The clusters, strata and weights of some rows, a sentence each."""
    lines = []
    name = roles["se_cluster_id"] or roles["individual_id"]
    if own.strata is not None:
        line = f"Strata {listing(roles['strata'])}: {np.count_nonzero(np.bincount(own.strata)):,}"
        lines.append(
            line
            + (
                ", as fixed effects."
                if own.absorbs_strata
                else "; no fixed effects, which would change whom the estimates are about."
            )
        )
    if own.clusters is not None:
        whole = own.strata is not None and own.small_strata()[own.strata].any()
        what = f" {name!r}" * bool(name) + " (small strata count as one each)" * bool(whole)
        lines.append(f"Clusters{what}: {count_clusters(own.clusters):,}.")
    if own.weights is not None:
        effective = own.weights.sum() ** 2 / (own.weights**2).sum()
        lines.append(f"Weights {roles['weights']!r}: the {n_rows:,} rows are worth {effective:,.0f} of equal weight.")
    return lines


def describe_left_out(design: Design, d: Floats | None, observed: Mask, train: Mask) -> tuple[str, ...]:
    """Say how many strata were left out that have outcomes in one arm only."""
    if design.strata is None or d is None or train.all():
        return ()
    rows = in_one_armed_strata(design, d, train | (observed & ~np.isnan(d)))
    count = len(np.unique(design.strata[rows]))
    return (f"Strata with only one arm were left out: {count:,} ({rows.sum():,} rows).",) if count else ()
