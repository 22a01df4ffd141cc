"""A data file's bytes, and the user's answers to what the file leaves open."""

import tempfile
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xopen import xopen

from hte_dask.base import limits
from hte_dask.base.errors import InputError
from hte_dask.data.codebook import name_key

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_BLOCK_BYTES = 1 << 22


@dataclass(frozen=True)
class DataFile:
    """See `read_data`."""

    path: Path
    sheet: str | int | None
    separator: str | None
    decimal: str | None
    thousands: str | None
    encoding: str
    skip_rows: int | None
    categorical: list[str]

    def is_categorical(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.categorical)

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes, to be read once from the start."""
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.path.open("rb"))
            if self.path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(file))
                members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
                if len(members) != 1:
                    raise InputError(f"it holds {len(members)} files. Unpack the one with the data.")
                limits.check_file_size(members[0].file_size)
                file = stack.enter_context(archive.open(members[0]))
            yield stack.enter_context(xopen(file, "rb", threads=0))

    def blocks(self) -> Iterator[bytes]:
        """The decompressed bytes in pieces, or a refusal as soon as they pass the limit."""
        size = 0
        with self.stream() as stream:
            while block := stream.read(_BLOCK_BYTES):
                limits.check_file_size(size := size + len(block))
                yield block

    @contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes for a reader that jumps about in them, without holding them in memory."""
        if self.path.suffix.lower() not in COMPRESSED:
            with self.path.open("rb") as file:
                yield file
            return
        # Measured first, which is quicker than filling the disk.
        deque(self.blocks(), maxlen=0)
        with tempfile.TemporaryFile() as unpacked:
            unpacked.writelines(self.blocks())
            unpacked.seek(0)
            yield unpacked
