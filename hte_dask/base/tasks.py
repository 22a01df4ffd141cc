"""How statistics ask for work to be done, without knowing who does it."""

from collections.abc import Callable, Iterable
from typing import Any

# Called as run(function, shared, items), it returns [function(shared, item) for item in items].
TaskMap = Callable[[Callable[[Any, Any], Any], Any, Iterable[Any]], list[Any]]


def serially(function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> list[Any]:
    """The `TaskMap` of work that is already inside a task."""
    return [function(shared, item) for item in items]
