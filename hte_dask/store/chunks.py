"""Checksummed chunk files, written so that a crash leaves either the whole file or none.

Zarr's own writer never syncs to disk and its reader fills in a missing chunk silently, so chunks are read
and written here, in the encoding that the arrays' metadata declares: little-endian bytes, then CRC-32C.
"""

import os
import tempfile
from pathlib import Path

import google_crc32c

PARTIAL_SUFFIX = ".partial"


class BadChunk(Exception):
    """The message completes a sentence that starts with the file's name."""


def with_checksum(payload: bytes) -> bytes:
    return payload + google_crc32c.value(payload).to_bytes(4, "little")


def read_chunk(path: str, n_bytes: int) -> tuple[bytes, bytes]:
    """The payload and its checksum."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (pathlib would double the cost of a read)
            chunk = file.read()
    except FileNotFoundError:
        raise BadChunk("is missing") from None
    except OSError as error:
        raise BadChunk(f"cannot be read ({error.strerror})") from None
    if len(chunk) != n_bytes + 4:
        raise BadChunk(f"has {len(chunk):,} bytes instead of {n_bytes + 4:,}")
    payload, checksum = chunk[:-4], chunk[-4:]
    if google_crc32c.value(payload) != int.from_bytes(checksum, "little"):
        raise BadChunk("fails its checksum")
    return payload, checksum


def write_file(path: Path, contents: bytes, durable: bool) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=PARTIAL_SUFFIX)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(contents)
            if durable:
                file.flush()
                os.fsync(descriptor)
        Path(partial).replace(path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise
    if durable:
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    """Make a new name in the directory survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
