"""A store on disk: creating and opening it, and reading and writing one repetition."""

import hashlib
import json
import math
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd

from hte_dask import __version__
from hte_dask.base.errors import StoreError
from hte_dask.base.limits import size_in_words
from hte_dask.base.seeds import Key
from hte_dask.store import chunks, frames, locks
from hte_dask.store.differences import frame_differences
from hte_dask.store.records import Arrays, Unusable
from hte_dask.store.schema import FORMAT_VERSION, Analysis, array_metadata

_DATA_CHUNK = "data/parquet/c.0"
_DISK_BLOCK = 4096


class Store:
    """Columns of repetitions of one analysis. Pickles as a path and a header, so tasks can carry it."""

    def __init__(self, path: Path, header: dict[str, Any], durable: bool = True) -> None:
        self.path, self.header, self.durable = path, header, durable
        self.analysis = Analysis(**header["analysis"])

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Store":
        path = Path(path).expanduser().resolve()
        if not path.exists():
            raise StoreError(f"There is no store at {path}.")
        try:
            header = json.loads((path / "zarr.json").read_bytes())["attributes"]
            if header["format_version"] > FORMAT_VERSION:
                raise StoreError(
                    f"{path} has format version {header['format_version']}, which is newer than this release "
                    f"reads ({FORMAT_VERSION}). Upgrade hte-dask."
                )
            return cls(path, header)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StoreError(
                f"{path} is not an hte-dask store, or its zarr.json cannot be read ({error!r}). It was left alone."
            ) from error

    @classmethod
    def open_or_create(
        cls, path: str | os.PathLike[str] | None, frame: pd.DataFrame, analysis: Analysis, keys: Sequence[Key]
    ) -> "Store":
        """The store at `path` if it holds this analysis of these data, or a new one with columns for `keys`.

        Without a path the store is temporary, and is removed with the last reference to it.
        """
        data = frames.frame_to_bytes(frame)
        if path is None:
            store = cls._build(Path(tempfile.mkdtemp(prefix="hte-dask-")), data, analysis, keys, durable=False)
            weakref.finalize(store, _remove_if_owner, store.path, os.getpid())
            return store
        path = Path(path).expanduser().resolve()
        if not exists(path):
            with _explaining_disk_errors(path):
                check_room(path, len(data) + len(keys) * bytes_per_repetition(analysis))
                path.parent.mkdir(parents=True, exist_ok=True)
                # Built aside and renamed, so that nobody meets half a store and racing creators agree.
                draft = Path(tempfile.mkdtemp(dir=path.parent, prefix=f".{path.name}-"))
                try:
                    cls._build(draft, data, analysis, keys, durable=True)
                    if not exists(path):
                        draft.replace(path)
                        chunks.sync_directory(path.parent)
                except OSError:
                    if not exists(path):
                        raise
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
        store = cls.open(path)
        store._require_same(analysis, data)
        return store

    @classmethod
    def _build(cls, path: Path, data: bytes, analysis: Analysis, keys: Sequence[Key], durable: bool) -> "Store":
        header = {
            "format_version": FORMAT_VERSION,
            "id": uuid.uuid4().hex,
            "versions": installed_versions(),
            "analysis": asdict(analysis),
            "data": {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()},
            "repetitions": [],
        }
        store = cls(path, header, durable)
        store._write_header(keys)
        store._write_file(_DATA_CHUNK, chunks.with_checksum(data))
        return store

    @property
    def keys(self) -> list[Key]:
        """The seed and number of the repetition that belongs in each column."""
        return [Key(seed, m) for seed, start, stop in self.header["repetitions"] for m in range(start, stop)]

    def frame(self) -> pd.DataFrame:
        try:
            data, _ = chunks.read_chunk(f"{self.path}/{_DATA_CHUNK}", self.header["data"]["bytes"])
        except chunks.BadChunk as problem:
            raise StoreError(
                f"{self.path / _DATA_CHUNK} {problem}. Run the analysis again on its original data to repair it."
            ) from None
        return frames.frame_from_bytes(data)

    def differences(self, other: "Store") -> list[str]:
        differences = self.analysis.differences(other.analysis)
        if self.header["data"] != other.header["data"]:
            differences += frame_differences(self.frame(), other.frame())
        return differences

    @contextmanager
    def writer(self, partition: tuple[int, int] | None = None) -> Iterator[Callable[[], None]]:
        """The right to write every repetition, or those of one partition; yields a check that it still holds."""
        if not self.durable:
            # No other process knows a temporary store.
            yield lambda: None
            return
        with _explaining_disk_errors(self.path), locks.writer(self.path, partition) as check:
            self.header = Store.open(self.path).header
            if partition is None:
                for leftover in self.path.glob(f"*/*{chunks.PARTIAL_SUFFIX}"):
                    leftover.unlink(missing_ok=True)
            yield check

    def reserve(self, keys: Sequence[Key]) -> None:
        """Add an empty column for each key that has none. Call it as a writer."""
        if set(keys) <= set(self.keys):
            return
        with locks.hold(self.path, "header", wait=120):
            self.header = Store.open(self.path).header
            all_keys = list(dict.fromkeys([*self.keys, *keys]))
            check_room(self.path, (len(all_keys) - len(self.keys)) * bytes_per_repetition(self.analysis))
            self._write_header(all_keys)

    def write(self, column: int, key: Key, arrays: Arrays) -> None:
        """The seal goes last, so a repetition counts only once all of it is on disk."""
        checksums: dict[str, bytes] = {}
        with _explaining_disk_errors(self.path):
            for name, variable in self.analysis.variables.items():
                payload = _seal(key, checksums) if name == "seal" else arrays[name].astype(variable.dtype).tobytes()
                chunk = chunks.with_checksum(payload)
                checksums[name] = chunk[-4:]
                self._write_file(self._chunk_name(name, column), chunk)

    def read(self, column: int, key: Key) -> Arrays | Unusable:
        payloads, checksums = {}, {}
        for name, variable in reversed(self.analysis.variables.items()):
            file = self._chunk_name(name, column)
            try:
                payloads[name], checksums[name] = chunks.read_chunk(f"{self.path}/{file}", variable.n_bytes)
            except chunks.BadChunk as problem:
                unfinished = name == "seal" and not (self.path / file).exists()
                return Unusable(key, None if unfinished else f"{file} {problem}")
        if payloads.pop("seal") != _seal(key, checksums):
            return Unusable(key, f"the chunks of column {column} do not match their seal")
        variables = self.analysis.variables
        return {
            name: np.frombuffer(data, variables[name].dtype).reshape(*variables[name].sizes.values())
            for name, data in payloads.items()
        }

    def _chunk_name(self, name: str, column: int) -> str:
        return f"{name}/c{'.0' * len(self.analysis.variables[name].sizes)}.{column}"

    def _write_file(self, name: str, contents: bytes) -> None:
        path = self.path / name
        for folder in reversed(Path(name).parents[:-1]):
            (self.path / folder).mkdir(mode=0o700, exist_ok=True)
        chunks.write_file(path, contents, self.durable)

    def _write_header(self, keys: Sequence[Key]) -> None:
        """Arrays grow before the header names their new columns, so a crash in between is harmless."""
        for name, contents in array_metadata(self.analysis, len(keys), self.header["data"]["bytes"]).items():
            self._write_file(name, contents)
        runs: list[list[int]] = []
        for seed, m in keys:
            if runs and (runs[-1][0], runs[-1][2]) == (seed, m):
                runs[-1][2] += 1
            else:
                runs.append([seed, m, m + 1])
        header = {**self.header, "repetitions": runs}
        group = {"zarr_format": 3, "node_type": "group", "attributes": header}
        self._write_file("zarr.json", json.dumps(group, indent=1).encode())
        self.header = header

    def _require_same(self, analysis: Analysis, data: bytes) -> None:
        differences = self.analysis.differences(analysis)
        if hashlib.sha256(data).hexdigest() != self.header["data"]["sha256"]:
            differences += frame_differences(self.frame(), frames.frame_from_bytes(data))
        else:
            try:
                chunks.read_chunk(f"{self.path}/{_DATA_CHUNK}", len(data))
            except chunks.BadChunk:
                with _explaining_disk_errors(self.path):
                    self._write_file(_DATA_CHUNK, chunks.with_checksum(data))
        if differences:
            raise different_analysis(self.path, differences)


def different_analysis(path: Path, differences: list[str]) -> StoreError:
    return StoreError(
        f"{path} holds a different analysis (stored against asked for): {'; '.join(differences)}. "
        "It was left alone; name another store."
    )


def exists(path: Path) -> bool:
    """Whether something other than an empty folder is at `path`."""
    return path.is_file() or (path.is_dir() and any(path.iterdir()))


def bytes_per_repetition(analysis: Analysis) -> int:
    return sum(math.ceil((v.n_bytes + 4) / _DISK_BLOCK) * _DISK_BLOCK for v in analysis.variables.values())


def check_room(path: Path, n_bytes: int) -> None:
    free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
    if n_bytes > free:
        raise StoreError(
            f"The store at {path} needs {size_in_words(n_bytes)} more, but the disk has {size_in_words(free)} "
            "free. Free some space, lower `M`, or put `store` on another disk."
        )


def installed_versions() -> dict[str, str]:
    libraries = (
        "numpy",
        "scipy",
        "numba",
        "pandas",
        "scikit-learn",
        "xgboost-cpu",
        "xgboost",
        "dask",
        "zarr",
    )
    found = {name: dist.version for name in libraries for dist in metadata.distributions(name=name)}
    return {"hte-dask": __version__, "python": python_version(), **found}


def _seal(key: Key, checksums: dict[str, bytes]) -> bytes:
    """Timings are left out: a late worker of a killed run may rewrite them, and nothing else, differently."""
    sealed = b"".join(checksums[name] for name in sorted(checksums.keys() - {"seal", "seconds"}))
    return hashlib.sha256(f"{key.seed},{key.number},".encode() + sealed).digest()


def _remove_if_owner(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _explaining_disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {path}: {error.strerror or error}. Finished repetitions are safe; once that is "
            "put right, running again continues."
        ) from error
