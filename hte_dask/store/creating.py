"""Creating a store, or making sure that the one at a path holds the same analysis."""

import hashlib
import os
import uuid
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hte_dask.base import temporary
from hte_dask.base.errors import StoreError, listing
from hte_dask.base.paths import local_path
from hte_dask.base.seeds import Key
from hte_dask.store import disk, frames
from hte_dask.store.differences import frame_differences, overlaid, same
from hte_dask.store.header import Header, as_runs, header_file, installed_versions
from hte_dask.store.identifiers import unused_identifiers, without_columns
from hte_dask.store.schema import FORMAT_VERSION, Analysis
from hte_dask.store.store import DATA, REVISED, Store, bytes_per_repetition


def open_or_create(
    path: str | os.PathLike[str] | None,
    frame: pd.DataFrame,
    analysis: Analysis,
    keys: Sequence[Key],
    *,
    defaults: Mapping[str, Any],
    announce: Callable[[str], None],
    seed: int | None = None,
) -> Store:
    """The store at `path` if it holds this analysis of these data, or a new one with columns for `keys`.

    Options that the store's record lacks count as their `defaults`, and a `seed` must be one of the store's.
    Without a path the store is temporary, and is removed with the last reference to it.
    """
    left_out = unused_identifiers(frame, analysis.used_columns)
    data = frames.frame_to_bytes(without_columns(frame, left_out))
    n_bytes = len(data) + len(keys) * bytes_per_repetition(analysis)
    if path is None:
        store = temporary_store(_new_header(analysis, data, left_out, keys), {})
        disk.check_room(store.path, n_bytes)
    else:
        path = local_path(path, "store")
        if not exists(path):
            disk.check_room(path, n_bytes)
            _create(path, _new_header(analysis, data, left_out, keys))
            if left_out:
                announce(left_out_note(left_out))
        store = Store.open(path)

    differences = store.analysis.differences(analysis, defaults)
    if seed is not None and seed not in (seeds := [run[0] for run in store.header["repetitions"]]):
        differences.append(f"seed: {seeds[0]} against {seed}")
    if not differences:
        _complete(store, data, frame)
    unchanged = store.was_created_with(data) and not store.began_in_format_1
    given = None if unchanged else frames.frame_from_bytes(data)
    if given is not None:
        differences += frame_differences(store.first_frame(), given, analysis)
    if differences:
        raise different_analysis(store.path, differences)
    if given is not None or disk.names_in(store.path / REVISED):
        _revise(store, frames.frame_from_bytes(data) if given is None else given, announce)
    return store


def temporary_store(header: Header, files: Mapping[str, bytes]) -> Store:
    store = Store(temporary.make_folder(), header, durable=False)
    weakref.finalize(store, temporary.remove_folder, store.path)
    with disk.explaining_errors(store.path):
        for name, contents in {"zarr.json": header_file(header), **files}.items():
            (store.path / name).parent.mkdir(parents=True, exist_ok=True)
            disk.write_file(store.path / name, contents, None, durable=False)
    return store


def exists(path: Path) -> bool:
    """Whether something is at `path`, other than a folder that holds nothing finished."""
    return path.is_file() or (path.is_dir() and any(file.suffix != disk.PARTIAL_SUFFIX for file in path.iterdir()))


def different_analysis(path: Path, differences: list[str]) -> StoreError:
    return StoreError(
        f"{path} holds a different analysis (stored against asked for): {'; '.join(differences)}. "
        "It was left alone; name another store."
    )


def left_out_note(names: Sequence[str]) -> str:
    return f"Left out of the store, as text that has no role and could identify people: {listing(names, 20)}."


def _new_header(analysis: Analysis, data: bytes, left_out: list[str], keys: Sequence[Key]) -> Header:
    return {
        "format_version": FORMAT_VERSION,
        "id": uuid.uuid4().hex,
        "versions": installed_versions(),
        "analysis": analysis.record(),
        "data": {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()},
        "left_out": left_out,
        "repetitions": as_runs(keys),
    }


def _create(path: Path, header: Header) -> None:
    """Only the header, and in place: of racing creators one wins, and a killed one leaves no data elsewhere."""
    file = path / "zarr.json"
    with disk.explaining_errors(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            disk.write_file(file, header_file(header), None, durable=True, exclusive=True)
        except FileExistsError:
            disk.shows_in_time(lambda: file.name in disk.names_in(path) and file.exists())
            return
        disk.sync_directory(path.parent)
        folder = path.stat()
        # A folder that is open to everybody was left so by the umask; one open to a group alone is meant to share.
        if folder.st_mode & 0o070 and not folder.st_mode & 0o007:
            disk.share_like(file, path)
            file.chmod(file.stat().st_mode & 0o660)


def _complete(store: Store, data: bytes, frame: pd.DataFrame) -> None:
    """Write the data if they are not there yet, or are damaged."""
    try:
        store.read_data(DATA)
    except StoreError:
        # Format 1 left no column out.
        original = data if store.was_created_with(data) else frames.frame_to_bytes(frame)
        if not store.was_created_with(original):
            raise
        store.write_metadata()
        store.write_data(DATA, original)


def _revise(store: Store, given: pd.DataFrame, announce: Callable[[str], None]) -> None:
    """Bring unused columns up to date, since an analysis of the store may take one as its outcome."""
    try:
        stored, damaged = store.frame(), False
    except StoreError:
        stored, damaged = store.first_frame(), True
    changed = [name for name in given if name not in stored or not same(stored[name], given[name])]
    if not (changed or damaged):
        return
    earlier = None if damaged else store.revised_columns()
    revised = without_columns(given, given.columns.difference(changed))
    if earlier is not None:
        revised = overlaid(earlier, revised)
    try:
        store.write_data(REVISED, frames.frame_to_bytes(revised))
        announce(f"Updated in the store, with no effect on the repetitions: {listing(changed, 20)}.")
    except StoreError as error:
        warnings.warn(f"{error} So it lacks your new values of {listing(changed, 20)}.", stacklevel=2)
