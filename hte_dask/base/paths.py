"""Paths that users give."""

import os
import re
from pathlib import Path

from hte_dask.base.errors import InputError

# `Path` turns s3://bucket into a folder named "s3:". A drive has only one letter.
_SCHEME = re.compile(r"[a-zA-Z][\w+.:-]+:")


def local_path(given: str | os.PathLike[str], argument: str) -> Path:
    """The absolute path, unless it is an address such as s3://bucket/name."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"`{argument}` must be a path, not {given!r:.80}.")
    path = Path(given).expanduser()
    schemes = [part for part in (path, *path.parents) if _SCHEME.fullmatch(part.name)]
    if schemes and ("://" in os.fspath(given) or not schemes[-1].is_dir()):
        raise InputError(
            f"`{argument}` is an address ({schemes[-1].name}//...), but it must be a path on a local or mounted disk."
        )
    return path.resolve()
