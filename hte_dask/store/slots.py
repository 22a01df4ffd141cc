"""Where a fit's repetitions are kept, across any number of stores."""

from collections.abc import Iterable
from typing import NamedTuple

from hte_dask.base.seeds import Key
from hte_dask.store.records import Sound, Unusable
from hte_dask.store.store import Store


class Slot(NamedTuple):
    """A repetition, each store and column that should hold it, and whether it is known to have finished."""

    key: Key
    copies: tuple[tuple[Store, int], ...]
    finished: bool = False

    def read(self) -> Sound | Unusable:
        """The first sound copy. One that has finished and cannot be found is damaged, not merely missing."""
        damage = None
        for store, column in self.copies:
            found = store.read(column, self.key)
            if not isinstance(found, Unusable):
                return found
            damage = damage or (found.damage and f"{store.path.name}: {found.damage}")
        return Unusable(self.key, damage or ("it had finished, but its seal is gone" if self.finished else None))


def slots_of(store: Store) -> list[Slot]:
    sealed = store.sealed_columns()
    return [Slot(key, ((store, column),), column in sealed) for column, key in enumerate(store.keys)]


def join_slots(slots: Iterable[Slot]) -> list[Slot]:
    """The same repetition met twice counts once."""
    joined: dict[Key, Slot] = {}
    for slot in slots:
        earlier = joined.get(slot.key, Slot(slot.key, ()))
        joined[slot.key] = Slot(slot.key, earlier.copies + slot.copies, earlier.finished or slot.finished)
    return list(joined.values())
