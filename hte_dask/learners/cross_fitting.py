"""Predictions for each row from models that did not see its fold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import LearnerError
from hte_dask.base.tasks import TaskMap, serially


class Model(NamedTuple):
    """``predict(train, held_out, fold)`` learns from the rows of one mask and predicts those of the other.

    It may append predictions for further rows. `name` and `place` are for messages; `place` has a slot for the fold.
    """

    name: str
    place: str
    predict: Callable[[Mask, Mask, int], Floats]


def cross_fit(model: Model, folds: Ints, run: TaskMap = serially) -> Floats:
    """Each row's held-out prediction, and then any further rows' mean over the folds."""
    (found,) = cross_fit_each([model], folds, run)
    if isinstance(found, LearnerError):
        raise found
    return found


def cross_fit_each(models: Sequence[Model], folds: Ints, run: TaskMap) -> list[Floats | LearnerError]:
    """`cross_fit` of several models, with one task for each fold of each. One that fails gives its error."""
    labels = np.flatnonzero(np.bincount(folds)).tolist()
    parts = run(_fit_or_fail, (models, folds), [(at, fold) for at in range(len(models)) for fold in labels])
    found: list[Floats | LearnerError] = []
    for start in range(0, len(parts), len(labels)):
        own = parts[start : start + len(labels)]
        errors = [part for part in own if isinstance(part, LearnerError)]
        found.append(errors[0] if errors else in_row_order(own, folds))
    return found


def fit_fold(model: Model, folds: Ints, fold: int) -> Floats:
    with blame(model.name, model.place.format(f"fold {fold + 1}")):
        return model.predict(folds != fold, folds == fold, fold)


def in_row_order(parts: Sequence[Floats], folds: Ints) -> Floats:
    """Join what `fit_fold` gave for each fold that has rows, in the order of the folds."""
    sizes = np.bincount(folds)
    joined, further = np.empty((len(folds), *parts[0].shape[1:])), []
    for fold, part in zip(sizes.nonzero()[0], parts, strict=True):
        joined[(folds == fold).nonzero()[0]] = part[: sizes[fold]]
        further.append(part[sizes[fold] :])
    return np.concatenate([joined, sum(further) / len(further)]) if len(further[0]) else joined


@contextmanager
def blame(name: str, where: str) -> Iterator[None]:
    """Turn whatever a learner raises into one message that names it, the place and the cause."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, LearnerError) else f"{type(error).__name__}: {error}"
        raise LearnerError(f"Learner {name!r} failed in {where}: {cause}") from error


def _fit_or_fail(shared: tuple[Sequence[Model], Ints], fit: tuple[int, int]) -> Floats | LearnerError:
    (models, folds), (at, fold) = shared, fit
    try:
        return fit_fold(models[at], folds, fold)
    except LearnerError as error:
        return error
