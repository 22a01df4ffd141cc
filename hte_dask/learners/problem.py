"""A sample that many folds and learners will work on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.learners.sample import Sample
from hte_dask.stats.groups import examples_of, row_patterns

# Trains on the rows of a mask and predicts those of another, rows by scenarios, given a seed.
Predictor = Callable[[Mask, Mask, int], Floats]


@dataclass(frozen=True)
class Problem:
    """A target to predict.

    With `by_arm`, the first covariate is the treatment, and each row is predicted in both arms. `distinct`
    holds the different rows of covariates, filled in and scaled by `prepare`, and `pattern` each row's position in it.
    """

    sample: Sample
    by_arm: bool
    prepare: Preprocessor
    distinct: Floats
    pattern: Ints

    @classmethod
    def of(cls, sample: Sample, d: Floats | None = None) -> "Problem":
        """The problem of predicting `sample`, from the treatment `d` too if it is given."""
        if d is not None:
            sample = replace(sample, X=np.column_stack([d, sample.X]))
        pattern = row_patterns(sample.X)
        # This sees no outcome, so doing it once for all folds leaks nothing.
        X = sample.X[examples_of(pattern)]
        prepare = Preprocessor.fit(X)
        return cls(sample, d is not None, prepare, np.asfortranarray(prepare(X)), pattern)

    def scenarios(self, X: Floats) -> list[Floats]:
        """The rows to predict: `X` itself, or `X` untreated and `X` treated."""
        if not self.by_arm:
            return [X]
        return [np.column_stack([np.full(len(X), arm), X[:, 1:]]) for arm in (0.0, 1.0)]

    def observed(self, predictions: Floats) -> Floats:
        """From predictions for every row and scenario, those for the arm that each row was in."""
        if not self.by_arm:
            return predictions[:, 0]
        return np.where(self.sample.X[:, 0] == 1, predictions[:, 1], predictions[:, 0])
