"""A store's header, and how its list of repetitions grows without a lock.

Whoever wants more than N columns creates the claim `locks/columns-N.json` with the longer list. Only one can, and
the others go on from that list. The header in `zarr.json` follows; until it has, the claims say what it will hold.
"""

import json
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import hte_dask
from hte_dask.base.errors import StoreError
from hte_dask.base.seeds import Key
from hte_dask.store import disk, format_1
from hte_dask.store.schema import FORMAT_VERSION

Header = dict[str, Any]
_LIBRARIES = ("numpy", "scipy", "numba", "pandas", "scikit-learn", "xgboost-cpu", "xgboost", "dask", "zarr")


def saved_header(store: Path) -> Header:
    return json.loads((store / "zarr.json").read_bytes())["attributes"]


def current_header(store: Path) -> Header:
    """The saved header in today's format, with every column that has been claimed."""
    header = saved_header(store)
    if header["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{store} has format version {header['format_version']}, which is newer than this release "
            f"reads ({FORMAT_VERSION}). Upgrade hte-dask."
        )
    if header["format_version"] == 1:
        header = format_1.translated(header)
    claims = disk.names_in(store / "locks")
    while (claim := store / next_claim(header)).name in claims:
        claims.remove(claim.name)
        header["repetitions"] = json.loads(claim.read_bytes())
    return header


def next_claim(header: Header) -> str:
    return f"locks/columns-{sum(stop - start for _, start, stop in header['repetitions'])}.json"


def header_file(header: Header) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": header}, indent=1).encode()


def as_runs(keys: Iterable[Key]) -> list[list[int]]:
    """Consecutive repetitions of one seed become [seed, first, stop]."""
    runs: list[list[int]] = []
    for seed, m in keys:
        if runs and (runs[-1][0], runs[-1][2]) == (seed, m):
            runs[-1][2] += 1
        else:
            runs.append([seed, m, m + 1])
    return runs


@cache
def installed_versions() -> dict[str, str]:
    found = {name: dist.version for name in _LIBRARIES for dist in metadata.distributions(name=name)}
    return {"hte-dask": hte_dask.__version__, "python": python_version(), **found}
