"""A tree of conditions with an arm in each leaf: plain data that can say itself and find its rows."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Ints, Mask
from hte_dask.data.conditions import Condition


@dataclass(frozen=True)
class Leaf:
    """`arm` counts from 0, the control. `share` is that of the study's people, by their weights."""

    arm: int
    n_rows: int
    share: float


@dataclass(frozen=True)
class Fork:
    """The two `conditions` are opposites, and lead to the two `branches`."""

    conditions: tuple[Condition, Condition]
    branches: tuple["Node", "Node"]
    share: float


Node = Leaf | Fork


def leaves(node: Node, path: tuple[Condition, ...] = ()) -> Iterator[tuple[tuple[Condition, ...], Leaf]]:
    """Each leaf with the conditions that lead to it, less those that a later one repeats."""
    if isinstance(node, Leaf):
        yield path, node
        return
    for condition, branch in zip(node.conditions, node.branches, strict=True):
        yield from leaves(branch, (*(each for each in path if not _implies(condition, each)), condition))


def _implies(later: Condition, earlier: Condition) -> bool:
    if later.covariate != earlier.covariate or later.or_missing > earlier.or_missing:
        return False
    if later.relation == "is missing":
        return earlier.or_missing
    if earlier.relation == "is not missing":
        return True
    if isinstance(later.value, float) and isinstance(earlier.value, float) and later.relation == earlier.relation:
        return later.value >= earlier.value if later.relation == ">" else later.value <= earlier.value
    return (later.relation, earlier.relation) == ("=", "!=")


def arms_for(node: Node, frame: pd.DataFrame, reached: Mask) -> Ints:
    """The arm of each row that has `reached` the node. One that fits neither condition follows the larger branch."""
    if isinstance(node, Leaf):
        return np.full(len(frame), node.arm)
    first, second = (condition.holds(frame) for condition in node.conditions)
    if (neither := reached & ~first & ~second).any():
        larger = int(node.branches[1].share > node.branches[0].share)
        warnings.warn(
            f"In {neither.sum():,} row(s) {node.conditions[0].covariate!r} is missing or has a value that the study "
            f"never had. They follow the larger branch, {node.conditions[larger]}.",
            stacklevel=2,
        )
        first = first | (neither & (larger == 0))
    return np.where(
        first, arms_for(node.branches[0], frame, reached & first), arms_for(node.branches[1], frame, reached & ~first)
    )
