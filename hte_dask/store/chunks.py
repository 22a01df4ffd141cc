"""Checksummed chunk files.

Zarr's own writer never syncs to disk and its reader fills in a missing chunk silently, so chunks are read
and written here, in the encoding that the arrays' metadata declares: little-endian bytes, then CRC-32C.
"""

import google_crc32c


class BadChunk(Exception):
    """The message completes a sentence that starts with the file's name."""


class MissingChunk(BadChunk):
    pass


def with_checksum(payload: bytes) -> bytes:
    return payload + google_crc32c.value(payload).to_bytes(4, "little")


def read_chunk(path: str, n_bytes: int | None) -> tuple[bytes, bytes]:
    """The payload and its checksum."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (pathlib would double the cost of a read)
            chunk = file.read()
    except FileNotFoundError:
        raise MissingChunk("is missing") from None
    except OSError as error:
        raise BadChunk(f"cannot be read ({error.strerror})") from None
    if n_bytes is not None and len(chunk) != n_bytes + 4:
        raise BadChunk(f"has {len(chunk):,} bytes instead of {n_bytes + 4:,}")
    payload, checksum = chunk[:-4], chunk[-4:]
    if not payload or google_crc32c.value(payload) != int.from_bytes(checksum, "little"):
        raise BadChunk("fails its checksum")
    return payload, checksum
