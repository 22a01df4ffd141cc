"""Slots in a pickle. A temporary store ends with its process, so its files go into the pickle too."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hte_dask.base import limits
from hte_dask.store.creating import temporary_store
from hte_dask.store.slots import Slot


class PackedSlots(NamedTuple):
    slots: Sequence[Slot]
    files: dict[Path, dict[str, bytes]]

    @classmethod
    def of(cls, slots: Sequence[Slot]) -> "PackedSlots":
        files = {}
        for store in {store for slot in slots for store, _ in slot.copies if not store.durable}:
            store.require_in_place()
            paths = [path for path in store.path.rglob("*") if path.is_file()]
            n_bytes = 2 * sum(path.stat().st_size for path in paths)
            limits.check_memory("Pickling this fit", n_bytes, "Write it with combine_ensembles(fit, store=PATH).")
            files[store.path] = {path.relative_to(store.path).as_posix(): path.read_bytes() for path in paths}
        return cls(slots, files)

    def unpacked(self) -> list[Slot]:
        packed = {store.path: store for slot in self.slots for store, _ in slot.copies if store.path in self.files}
        fresh = {path: temporary_store(store.header, self.files[path]) for path, store in packed.items()}
        return [
            slot._replace(copies=tuple((fresh.get(store.path, store), column) for store, column in slot.copies))
            for slot in self.slots
        ]
