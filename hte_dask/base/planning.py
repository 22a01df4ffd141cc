"""Public functions that check and plan first, and only then work."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output", covariant=True)


class Runnable(Protocol[Output]):
    def run(self) -> Output: ...


def planned(make_plan: Callable[Arguments, Runnable[Output]]) -> Callable[Arguments, Output]:
    """Turn a function that returns a plan into one that runs it. `plan_of` still gives the plan alone.

    Pipelines use plans to find every mistake before the first fit, and to share one pass over a store.
    """

    @functools.wraps(make_plan)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        return make_plan(*args, **kwargs).run()

    run.__signature__ = inspect.signature(make_plan).replace(return_annotation=inspect.Signature.empty)  # type: ignore[attr-defined]
    return run


def plan_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Check the arguments of a `planned` function, and return its plan without running it."""
    return inspect.unwrap(function)(*args, **kwargs)
