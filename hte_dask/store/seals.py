"""The seal ties a repetition's chunks to each other, to its seed and number, and to the data and options."""

import hashlib
import json
from typing import Any

from hte_dask.base.seeds import Key
from hte_dask.store.schema import SEAL_BYTES

_RELEASE_BYTES = 16


def fingerprint(header: dict[str, Any]) -> bytes:
    return hashlib.sha256(json.dumps([header["analysis"], header["data"]["sha256"]], sort_keys=True).encode()).digest()


def make_seal(fingerprint: bytes, key: Key, release: str, checksums: bytes) -> bytes:
    name = release.encode()[:_RELEASE_BYTES].ljust(_RELEASE_BYTES)
    digest = hashlib.sha256(fingerprint + name + f"{key.seed},{key.number},".encode() + checksums).digest()
    return (name + digest)[:SEAL_BYTES]


def release_in(seal: bytes, fingerprint: bytes, key: Key, checksums: bytes) -> str | None:
    """The release that the seal names, or None if it is not the seal of these chunks."""
    release = seal[:_RELEASE_BYTES].decode(errors="replace").rstrip()
    return release if seal == make_seal(fingerprint, key, release, checksums) else None
