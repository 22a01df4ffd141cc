"""Random streams that depend only on the run's seed and a task's identity."""

import secrets
import zlib
from numbers import Integral
from typing import NamedTuple

import numpy as np

from hte_dask.base.errors import InputError


def resolve_seed(seed: int | None) -> int:
    """The user's seed, or a fresh one that the caller records."""
    if seed is None:
        return secrets.randbits(31)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def derive_seed(seed: int, *identity: int | str) -> int:
    """An independent 63-bit seed for the task named by `identity`, such as `(m, "fit", fold)`."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in identity]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0]) >> 1


def generator(seed: int, *identity: int | str) -> np.random.Generator:
    """The random stream of the task named by `identity`."""
    return np.random.default_rng(derive_seed(seed, *identity))


class Key(NamedTuple):
    """With the data and the options, these decide every bit of a repetition."""

    seed: int
    number: int
