"""A store on disk: reserving its columns, and reading and writing one repetition."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hte_dask
from hte_dask.base.errors import StoreError
from hte_dask.base.paths import local_path
from hte_dask.base.seeds import Key
from hte_dask.data import codebook
from hte_dask.store import chunks, disk, format_1, frames, locks, seals
from hte_dask.store.differences import frame_differences, overlaid
from hte_dask.store.header import Header, as_runs, current_header, header_file, next_claim, saved_header
from hte_dask.store.records import Arrays, Sound, Unusable
from hte_dask.store.schema import SEAL, Analysis, Variable, chunk_name, zarr_metadata

# The data that the store was created with, and the unused columns that have changed since.
DATA, REVISED = "data/parquet", "data/revised"
# Roles that change no repetition, and so may themselves change.
PREFERENCES = "data/preferences"
_DISK_BLOCK = 4096


class Store:
    """Columns of repetitions of one analysis. Pickles as a path and a header, so tasks can carry it."""

    def __init__(self, path: Path, header: Header, durable: bool = True) -> None:
        self.path, self.header, self.durable = path, header, durable
        self.analysis = Analysis.from_record(header["analysis"])
        self._fingerprint = seals.fingerprint(header)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Store":
        path = local_path(path, "store")
        if not path.exists():
            raise StoreError(f"There is no store at {path}.")
        try:
            return cls(path, current_header(path))
        except (OSError, ValueError, KeyError, TypeError, AssertionError) as error:
            raise StoreError(
                f"{path} is not an hte-dask store, or its zarr.json cannot be read ({error!r}). It was left alone."
            ) from error

    @property
    def keys(self) -> list[Key]:
        """The seed and number of the repetition that belongs in each column."""
        return [Key(seed, m) for seed, start, stop in self.header["repetitions"] for m in range(start, stop)]

    def require_in_place(self) -> None:
        """Refuse to go on if the path no longer leads to the store that was opened."""
        try:
            if self.header["id"].encode() in (self.path / "zarr.json").read_bytes():
                return
            fate = "has been replaced by another one since it was opened"
        except OSError as error:
            fate = f"has been deleted or moved, or is out of this machine's reach ({error.strerror})"
        raise StoreError(f"The store at {self.path} {fate}.")

    def refresh(self) -> None:
        self.require_in_place()
        header = Store.open(self.path).header
        if header["id"] == self.header["id"]:
            self.header = header

    def frame(self) -> pd.DataFrame:
        frame, revised = self.first_frame(), self.revised_columns()
        return frame if revised is None else overlaid(frame, revised)

    @property
    def began_in_format_1(self) -> bool:
        return "format_1_columns" in self.header

    def first_frame(self) -> pd.DataFrame:
        """The data as the store was created with them, which is what the seals cover."""
        frame = frames.frame_from_bytes(self.read_data(DATA))
        return codebook.as_format_1(frame, self.analysis.used_columns) if self.began_in_format_1 else frame

    def revised_columns(self) -> pd.DataFrame | None:
        exists = "c.0" in disk.names_in(self.path / REVISED)
        return frames.frame_from_bytes(self.read_data(REVISED)) if exists else None

    def preferences(self) -> dict[str, Any]:
        if "c.0" not in disk.names_in(self.path / PREFERENCES):
            return {}
        return json.loads(self.read_data(PREFERENCES, "with `better=`"))

    def prefer(self, preferences: dict[str, Any]) -> None:
        with suppress(StoreError):
            if preferences == self.preferences():
                return
        self.write_data(PREFERENCES, json.dumps(preferences).encode(), "Roles that change no repetition, as JSON")

    def read_data(self, name: str, how: str = "on its original data") -> bytes:
        try:
            data, _ = chunks.read_chunk(
                f"{self.path}/{name}/c.0", self.header["data"]["bytes"] if name == DATA else None
            )
            if name == DATA and not self.was_created_with(data):
                raise chunks.BadChunk("holds other data")
        except chunks.BadChunk as problem:
            self.require_in_place()
            raise StoreError(
                f"{self.path / name / 'c.0'} {problem}. Run the analysis again {how} to repair it."
            ) from None
        return data

    def was_created_with(self, data: bytes) -> bool:
        return hashlib.sha256(data).hexdigest() == self.header["data"]["sha256"]

    def write_data(self, name: str, data: bytes, meaning: str = "The data, as a Parquet file") -> None:
        array = Variable("u1", {"byte": len(data)}, meaning)
        self._write_files(zarr_metadata({name: array}, None) | {f"{name}/c.0": chunks.with_checksum(data)})

    def differences(self, other: "Store", defaults: Mapping[str, Any]) -> list[str]:
        differences = self.analysis.differences(other.analysis, defaults)
        if (self.header["data"], self.began_in_format_1) != (other.header["data"], other.began_in_format_1):
            differences += frame_differences(self.first_frame(), other.first_frame(), self.analysis)
        return differences

    @contextmanager
    def sole_run(self) -> Iterator[Callable[[], None]]:
        """Keep other runs out, so that none repeats our work. Yields a check that the lock still holds."""
        if not self.durable:
            # No other process knows a temporary store.
            yield lambda: None
            return
        self.require_in_place()
        with disk.explaining_errors(self.path), locks.hold(self.path) as check_lock:
            self.refresh()
            for folder in ("", "*/", "data/*/"):
                for leftover in self.path.glob(f"{folder}*{disk.PARTIAL_SUFFIX}"):
                    leftover.unlink(missing_ok=True)

            def check() -> None:
                self.require_in_place()
                check_lock()

            yield check

    def reserve(self, keys: Sequence[Key]) -> None:
        """Add an empty column for each key that has none. Any number of processes may do so at once."""
        self.refresh()
        while len(wanted := list(dict.fromkeys([*self.keys, *keys]))) > (n_columns := len(self.keys)):
            disk.check_room(self.path, (len(wanted) - n_columns) * bytes_per_repetition(self.analysis))
            self._write_files({next_claim(self.header): json.dumps(as_runs(wanted)).encode()}, exclusive=self.durable)
            if not disk.shows_in_time(self._has_grown):
                raise StoreError(f"Cannot read {self.path / next_claim(self.header)}, though it exists.")
        with disk.explaining_errors(self.path):
            # If the list grew while we wrote, we may have overwritten a longer one, and so write again.
            behind = saved_header(self.path) != self.header
            while behind:
                self.write_metadata()
                self._write_files({"zarr.json": header_file(self.header)})
                behind = self._has_grown()

    def _has_grown(self) -> bool:
        before = self.header["repetitions"]
        self.refresh()
        return self.header["repetitions"] != before

    def write_metadata(self) -> None:
        """What other Zarr readers need. This package reads only the header."""
        self._write_files(zarr_metadata({**self.analysis.arrays, "seal": SEAL}, len(self.keys)))

    def write(self, column: int, key: Key, arrays: Arrays) -> None:
        """The seal goes last, so a repetition counts only once all of it is on disk."""
        files, checksums = {}, {}
        for name, variable in self.analysis.arrays.items():
            values = np.asarray(arrays[name], variable.dtype).reshape(tuple(variable.sizes.values()))
            files[chunk_name(name, variable, column)] = chunk = chunks.with_checksum(values.tobytes())
            checksums[name] = chunk[-4:]
        release = arrays.release if isinstance(arrays, Sound) else hte_dask.__version__
        seal = seals.make_seal(self._fingerprint, key, release, self._sealed(checksums))
        self._write_files(files | {chunk_name("seal", SEAL, column): chunks.with_checksum(seal)})

    def read(self, column: int, key: Key) -> Sound | Unusable:
        found = self._read(column, key)
        if isinstance(found, Unusable):
            disk.look_again(self.path / "seal")
            found = found if found.damage else self._read(column, key)
        # A seal of today's format shows by itself that the repetition is this analysis's.
        if isinstance(found, Unusable) or "format_1_columns" in self.header:
            self.require_in_place()
        return found

    def _read(self, column: int, key: Key) -> Sound | Unusable:
        arrays, checksums = {}, {}
        for name, variable in {"seal": SEAL, **self.analysis.arrays}.items():
            file = chunk_name(name, variable, column)
            try:
                payload, checksums[name] = chunks.read_chunk(f"{self.path}/{file}", variable.n_bytes)
            except chunks.BadChunk as problem:
                unfinished = name == "seal" and isinstance(problem, chunks.MissingChunk)
                return Unusable(key, None if unfinished else f"{file} {problem}")
            arrays[name] = np.frombuffer(payload, variable.dtype).reshape(tuple(variable.sizes.values()))
        seal, sealed = arrays.pop("seal").tobytes(), self._sealed(checksums)
        release = seals.release_in(seal, self._fingerprint, key, sealed)
        release = release or format_1.release_in(seal, self.header, column, key, sealed)
        if release is None:
            return Unusable(key, f"the chunks of column {column} are not those sealed for this analysis")
        return Sound(arrays, release)

    def _sealed(self, checksums: Mapping[str, bytes]) -> bytes:
        """A late worker of a killed run may write a repetition again, so only what it repeats is sealed."""
        return b"".join(checksums[name] for name, array in sorted(self.analysis.arrays.items()) if array.repeatable)

    def sealed_columns(self) -> set[int]:
        numbers = (name.removeprefix("c.0.") for name in disk.names_in(self.path / "seal"))
        return {int(number) for number in numbers if number.isdecimal()}

    def unusable(self, places: Iterable[tuple[int, Key]]) -> dict[int, Unusable]:
        """Of these columns and their keys, those that are missing or damaged."""
        sealed = self.sealed_columns()
        self.require_in_place()
        found = (
            (column, self.read(column, key) if column in sealed else Unusable(key, None)) for column, key in places
        )
        return {column: problem for column, problem in found if isinstance(problem, Unusable)}

    def wait_for(self, places: Sequence[tuple[int, Key]], announce: Callable[[str], None]) -> None:
        """Return once this machine can read these repetitions, which workers have written."""
        unseen = dict(places)

        def all_seen() -> bool:
            nonlocal unseen
            unseen = {column: found.key for column, found in self.unusable(unseen.items()).items()}
            return not unseen

        if not disk.shows_in_time(all_seen, lambda: announce("Waiting for the file system to show what was written.")):
            raise StoreError(
                f"Workers wrote {len(unseen):,} repetition(s), such as number {next(iter(unseen.values())).number}, "
                f"that cannot be read here after {disk.LAG_SECONDS:g} seconds. Check that they all share {self.path}."
            )

    def _write_files(self, files: Mapping[str, bytes], exclusive: bool = False) -> None:
        """In order, with the access that the owner has given to the header. An exclusive write may lose."""
        self.require_in_place()
        like = self.path / "zarr.json" if self.durable else None
        try:
            for name, contents in files.items():
                try:
                    disk.write_file(self.path / name, contents, like, self.durable, exclusive)
                except FileNotFoundError:
                    self._make_folders(name)
                    disk.write_file(self.path / name, contents, like, self.durable, exclusive)
        except FileExistsError:
            pass
        except OSError:
            self.require_in_place()
            with disk.explaining_errors(self.path):
                raise

    def _make_folders(self, name: str) -> None:
        self.require_in_place()
        for folder in reversed(Path(name).parents[:-1]):
            with suppress(FileExistsError):
                (self.path / folder).mkdir(mode=0o700)
                disk.share_like(self.path / folder, self.path)


def bytes_per_repetition(analysis: Analysis) -> int:
    return sum(math.ceil((v.n_bytes + 4) / _DISK_BLOCK) * _DISK_BLOCK for v in (*analysis.arrays.values(), SEAL))
