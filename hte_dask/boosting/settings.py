"""The options of the boosted learner."""

from dataclasses import dataclass
from numbers import Real

from hte_dask.base.errors import InputError
from hte_dask.forest.settings import check_count

_DEEPEST = 8


@dataclass(frozen=True)
class BoostSettings:
    """The limits of a boosted model. Within them it stops by itself.

    Attributes
    ----------
    n_folds
        The number of models that are averaged. Each leaves out one fold, whose rows say when its trees should stop.
    max_terms
        The most steps of the search for terms. With 0 the model has only slopes and trees.
    max_rounds, learning_rate, max_depth, min_node_size
        The most trees of a model, the share of each that is kept, its depth, and the fewest rows of a leaf among
        the half that it draws. A leaf of the effect has twice as many.
    """

    n_folds: int = 4
    max_terms: int = 80
    max_rounds: int = 500
    learning_rate: float = 0.15
    max_depth: int = 3
    min_node_size: int = 10

    def __post_init__(self) -> None:
        for name, least, most in (("n_folds", 2, 100), ("max_terms", 0, 500), ("max_rounds", 0, 100_000)):
            check_count(name, getattr(self, name), least, most)
        check_count("max_depth", self.max_depth, 1, _DEEPEST)
        check_count("min_node_size", self.min_node_size)
        if not (isinstance(self.learning_rate, Real) and 0 < self.learning_rate <= 1):
            raise InputError(f"learning_rate must lie above 0 and be at most 1, not {self.learning_rate!r}.")
