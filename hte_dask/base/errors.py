"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class HteError(Exception):
    """A problem whose message names the cause and the way on."""


class InputError(HteError, ValueError):
    """The data or the options cannot be used as given."""


class LearnerError(HteError):
    """A learner raised or returned values that are not finite."""


class StoreError(HteError):
    """A store cannot be read, written or combined."""


class ClusterError(HteError):
    """Workers could not be started or reached."""


def unknown_name(kind: str, name: object, known: Iterable[object], way_on: str = "") -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    by_lower = {str(option).lower(): str(option) for option in known}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1)
    if nearest:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {by_lower[nearest[0]]!r}?")
    return InputError(f"Unknown {kind} {name!r}. The choices are {listing(by_lower.values(), most=20)}.{way_on}")


def listing(values: Iterable[object], most: int = 6) -> str:
    """Quote the first few values for a message."""
    shown = [repr(value.item() if hasattr(value, "item") else value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return (", ".join(shown[:most]) or "none") + rest
