"""How the table that is being shown wants its numbers and names written."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from hte_dask.results.labels import Labels


class Style(NamedTuple):
    """The `level` of the intervals, and the number of decimals; without `digits`, about four significant ones."""

    level: float = 0.95
    labels: Labels = Labels()
    digits: int | None = None

    @property
    def percent(self) -> str:
        return f"{100 * self.level:g}%"


# Like Matplotlib's own settings, so that no table's `display` or `plot` has to hand it on.
_CURRENT: ContextVar[Style | None] = ContextVar("style", default=None)


def current_style() -> Style:
    return _CURRENT.get() or Style()


@contextmanager
def styled(style: Style) -> Iterator[None]:
    token = _CURRENT.set(style)
    try:
        yield
    finally:
        _CURRENT.reset(token)
