"""Where a fit's repetitions are kept, across any number of stores."""

from collections.abc import Iterable
from typing import NamedTuple

from hte_dask.base.seeds import Key
from hte_dask.store.records import Arrays, Unusable
from hte_dask.store.store import Store


class Slot(NamedTuple):
    """A repetition and each store and column that should hold it."""

    key: Key
    copies: tuple[tuple[Store, int], ...]

    def read(self) -> Arrays | Unusable:
        """The first sound copy."""
        damage = None
        for store, column in self.copies:
            found = store.read(column, self.key)
            if not isinstance(found, Unusable):
                return found
            damage = damage or (found.damage and f"{store.path.name}: {found.damage}")
        return Unusable(self.key, damage)


def slots_of(store: Store) -> list[Slot]:
    return [Slot(key, ((store, column),)) for column, key in enumerate(store.keys)]


def join_slots(slots: Iterable[Slot]) -> list[Slot]:
    """The same repetition met twice counts once."""
    copies: dict[Key, tuple[tuple[Store, int], ...]] = {}
    for slot in slots:
        copies[slot.key] = copies.get(slot.key, ()) + slot.copies
    return [Slot(key, places) for key, places in copies.items()]
