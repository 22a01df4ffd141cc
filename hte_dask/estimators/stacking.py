"""The Super Learner, with each member's folds run as tasks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import LearnerError
from hte_dask.base.seeds import derive_seed
from hte_dask.causal.nuisances import in_row_order
from hte_dask.engine.tasks import run_tasks
from hte_dask.learners.base import blame
from hte_dask.learners.super_learner import Member, Predictor, Problem, stacking_weights

Output = TypeVar("Output")

_ALL_ROWS = -1


class Stack(NamedTuple):
    """Predictions, rows by scenarios; the weight and risk of each member that worked; why the others failed.

    A risk is a cross-validated mean squared error.
    """

    predictions: Floats
    weights: dict[str, float]
    risks: dict[str, float]
    failures: list[str]


def super_learn(
    problem: Problem,
    members: list[Member],
    folds: Ints,
    seed: int,
    *,
    model: str,
    cross_fit: bool = True,
    n_cores: int | None = None,
    client: Any = None,
) -> Stack:
    """Cross-validate the members, weight them, and combine their predictions.

    With `cross_fit` those are the held-out predictions; without, the members are fitted again to all rows.
    A member that fails anywhere is left out. `model` names the problem in messages.
    """
    run = partial(run_tasks, n_cores=n_cores, client=client)
    failures: dict[str, str] = {}
    predictors = {}
    for member, prepared in zip(members, run(partial(_prepare, model=model), problem, members), strict=True):
        if isinstance(prepared, str):
            failures[member.name] = prepared
        else:
            predictors[member.name] = prepared
    held_out = np.unique(folds).tolist()
    fits = [(name, fold) for name in predictors for fold in held_out + [_ALL_ROWS] * (not cross_fit)]
    task = partial(_fit_member, model=model, seed=seed)
    outputs: dict[tuple[str, int], Any] = dict(zip(fits, run(task, (predictors, folds), fits), strict=True))
    for (name, _), output in outputs.items():
        if isinstance(output, str):
            failures.setdefault(name, output)
    names = [name for name in predictors if name not in failures]
    if not names:
        raise LearnerError(f"No learner is left for the {model} model. {' '.join(failures.values())}")

    predictions = [in_row_order([outputs[name, fold] for fold in held_out], folds) for name in names]
    observed = np.column_stack([problem.observed(each) for each in predictions])
    weights = stacking_weights(observed, problem.sample.y)
    risks = np.square(observed - problem.sample.y[:, None]).mean(axis=0)
    if not cross_fit:
        predictions = [outputs[name, _ALL_ROWS] for name in names]
    return Stack(
        np.tensordot(weights, predictions, axes=1).clip(0, 1),
        dict(zip(names, weights.tolist(), strict=True)),
        dict(zip(names, risks.tolist(), strict=True)),
        list(failures.values()),
    )


def _prepare(problem: Problem, member: Member, model: str) -> Predictor | str:
    return _or_failure(lambda: member.prepare(problem), member.name, f"the {model} model")


def _fit_member(shared: tuple[dict[str, Predictor], Ints], fit: tuple[str, int], model: str, seed: int) -> Floats | str:
    (predictors, folds), (name, fold) = shared, fit
    train = folds != fold
    query, where = (train, "all rows") if fold == _ALL_ROWS else (~train, f"fold {fold + 1}")
    seed = derive_seed(seed, model, name, fold + 1)
    return _or_failure(lambda: predictors[name](train, query, seed), name, f"the {model} model of {where}")


def _or_failure(step: Callable[[], Output], name: str, where: str) -> Output | str:
    try:
        with blame(name, where):
            return step()
    except LearnerError as error:
        return f"{str(error).rstrip('.')}."
