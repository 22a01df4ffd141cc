"""The options that shape a forest's trees."""

from dataclasses import dataclass
from numbers import Integral, Real

from hte_dask.base.errors import InputError

COMPILING = "Compiling the forest for this machine. This happens once."
_MOST = 2**31 - 1


@dataclass(frozen=True)
class ForestSettings:
    """How many honest trees to grow, and how.

    Attributes
    ----------
    n_trees
        The number of trees.
    sample_fraction
        The share of the rows, or of the clusters, that a tree draws without replacement. Half of the draw
        places the splits and the other half fills the leaves.
    min_node_size
        A regression node with this many rows or fewer is a leaf. In a causal tree, each child must hold this
        many rows on either side of its parent's mean treatment.
    alpha
        The least share of its parent that a child keeps: of the rows, or in a causal tree of the treatment's
        sum of squares.
    mtry
        The mean of the Poisson number of covariates tried in a node. For p covariates the default is
        ``min(p, ceil(sqrt(p) + 20))``.
    """

    n_trees: int = 2000
    sample_fraction: float = 0.5
    min_node_size: int = 5
    alpha: float = 0.05
    mtry: int | None = None

    def __post_init__(self) -> None:
        check_count("n_trees", self.n_trees)
        check_count("min_node_size", self.min_node_size)
        if self.mtry is not None:
            check_count("mtry", self.mtry)
        if not (isinstance(self.sample_fraction, Real) and 0 < self.sample_fraction < 1):
            raise InputError(f"sample_fraction must lie above 0 and below 1, not {self.sample_fraction!r}.")
        if not (isinstance(self.alpha, Real) and 0 <= self.alpha <= 0.25):
            raise InputError(f"alpha must lie between 0 and 0.25, not {self.alpha!r}.")


def check_count(name: str, value: object, least: int = 1, most: int = _MOST) -> None:
    """Refuse anything but a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"{least} or more" if most == _MOST else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number, {limits}, not {value!r}.")
