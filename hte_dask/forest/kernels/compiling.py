"""How the kernels are compiled and cached."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba compiles a function anew for each integer type, and its int() keeps a number unsigned.
signed = cast(Callable[[Any], int], np.int64)

# Kernels allocate nothing, so they need no reference counts, which would cost more than a small node's
# split. There is no fastmath: every processor must add in the same order to grow the same trees.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk with the kernels that it uses."""
    # Numba watches only the function's own file. It names the cache after the function, so a
    # digest in the name retires the cache when any kernel changes.
    function.__qualname__ += f"_{_DIGEST}"
    cached, uncached = (numba.njit(**_OPTIONS)(function) for _ in range(2))
    # Numba tries NUMBA_CACHE_DIR, the package and the user's cache folder, and raises if none is writable.
    with suppress(RuntimeError):
        cached.enable_caching()

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        # Kernels touch no file, so these errors are the cache's, and come before the kernel has run. If saving
        # failed, the second try finds the code in memory; if loading failed, it fails again.
        for _ in range(2):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return cached(*arguments)
        return uncached(*arguments)

    return cast(Function, call)


class _FirstCompilation(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self._pending = [announce]

    def on_start(self, started: event.Event) -> None:
        if self._pending and started.data["dispatcher"].py_func.__qualname__.endswith(_DIGEST):
            self._pending.pop()()

    def on_end(self, ended: event.Event) -> None:
        """The end needs no announcement."""


def announcing_compilation(announce: Callable[[], None]) -> Any:
    """A context that calls `announce` once, before the first entry point that is not in the cache."""
    return event.install_listener("numba:compile", _FirstCompilation(announce))
