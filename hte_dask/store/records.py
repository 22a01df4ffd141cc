"""What reading a repetition gives."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from hte_dask.base.seeds import Key

# A repetition: the arrays that its estimator declared, by name.
Arrays = dict[str, NDArray[Any]]


class Sound(Arrays):
    """A repetition that matches its seal, and the `release` that made it."""

    def __init__(self, arrays: Arrays, release: str) -> None:
        super().__init__(arrays)
        self.release = release


class Unusable(NamedTuple):
    """A repetition that cannot be used: `damage` says what is wrong, or is None if it was never finished."""

    key: Key
    damage: str | None
