"""Working with stores: opening, appending, combining and checking."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from hte_dask.analysis.stored import Location
from hte_dask.base.errors import InputError, StoreError
from hte_dask.base.seeds import Key
from hte_dask.engine.progress import say
from hte_dask.estimators.ensemble.fit import Fit, as_fit
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.running import Run, advising, check_repetitions
from hte_dask.estimators.ensemble.several import ensemble_of
from hte_dask.results.table import Table
from hte_dask.store.creating import left_out_note, open_or_create
from hte_dask.store.records import Arrays, Unusable
from hte_dask.store.slots import join_slots, slots_of
from hte_dask.store.store import Store


def open_fit(store: Location, *, n_cores: int | None = None, client: Any = None) -> Fit:
    """The fit in a store, finished or not. It needs no data file, and opening it runs no stored code."""
    return Fit.open(store, n_cores, client)


def stored_options(fit: Fit, objects: dict[str, Any]) -> EnsembleOptions:
    if fit.pick is not None and fit.pick.control is not None:
        raise InputError("The learners predict each arm against the fit's own control. Subtract two arms' predictions.")
    if fit.options is None:
        raise InputError("This fit holds predictions that were computed elsewhere, so it has no learners to run.")
    return EnsembleOptions.from_record(fit.options, objects)


def append(
    store: Fit | Location,
    M: int = 100,
    *,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **objects: Any,
) -> Fit:
    """Add `M` repetitions to a store, and compute any earlier ones that are missing or damaged.

    The result equals, bit for bit, one run of the total. ``M=0`` only finishes what was started. A store
    keeps no Python objects, so options that held some, such as your own `algorithms`, must be passed again.
    """
    check_repetitions(M, least=0)
    fit = as_fit(store).whole
    if len(fit.stores) > 1:
        raise InputError("This fit spans several stores. Write it to one with combine_ensembles(..., store=).")
    target = fit.stores[0]
    ensemble = ensemble_of(fit.study, stored_options(fit, {**fit.objects, **objects}))

    def wanted() -> list[Key]:
        keys = target.keys
        start = max(key.number for key in keys if key.seed == keys[0].seed) + 1
        return [*keys, *(Key(keys[0].seed, m) for m in range(start, start + M))]

    target.refresh()
    n_before = len(target.keys)

    def advice() -> str:
        if len(target.keys) == n_before:
            return "No repetition was added, so the same command can be repeated."
        return (
            f"Finished repetitions are safe, and the store has room for all {len(target.keys):,}. Finish them with "
            f"`hte-dask append {shlex.quote(str(target.path))} -M 0`, or append(store, M=0); "
            f"M={M} again would add {M:,} more."
        )

    with advising(target, advice):
        return Run(fit.study, ensemble, n_before + M, fit.seed, target.path, n_cores, client, progress).fill(
            target, wanted
        )


def combine_ensembles(*fits: Any, store: Location | None = None) -> Fit:
    """Join fits or stores of the same data and options into one fit, without refitting or loading them.

    A repetition with the same seed and number counts once, so runs that should add up need different seeds.
    With `store`, the union is also written there.
    """
    sources = fits[0] if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits
    if not sources:
        raise InputError("There is nothing to combine: give at least one fit or store.")
    first = as_fit(sources[0]).whole
    slots, reference = list(first.slots), first.stores[0]
    for position, source in enumerate(sources[1:], start=2):
        more = source.slots if isinstance(source, Fit) else slots_of(Store.open(source))
        other = more[0].copies[0][0]
        if differences := reference.differences(other, EnsembleOptions.default_record()):
            raise StoreError(
                f"Fits 1 and {position} ({other.path.name}) are different analyses: {'; '.join(differences)}."
            )
        slots += more
        if first.study.roles["better"] is None:
            first = first.assuming(
                source.study.roles["better"] if isinstance(source, Fit) else other.preferences().get("better")
            )
    combined = replace(first, slots=join_slots(slots))
    if store is None:
        return combined
    return write_repetitions(
        combined, store, [slot.key for slot in combined.slots], (slot.read() for slot in combined.slots)
    )


def write_repetitions(
    fit: Fit, path: Location | None, keys: Sequence[Key], repetitions: Iterable[Arrays | Unusable]
) -> Fit:
    """Add finished repetitions of `fit`'s analysis to a store, one at a time. Unusable ones stay missing."""
    defaults = EnsembleOptions.default_record()
    store = open_or_create(path, fit.study.frame, fit.analysis, keys, defaults=defaults, announce=say)
    with store.sole_run() as check:
        store.reserve(keys)
        columns = {key: column for column, key in enumerate(store.keys)}
        needed = store.unusable((columns[key], key) for key in keys)
        for key, arrays in zip(keys, repetitions, strict=True):
            if not isinstance(arrays, Unusable) and columns[key] in needed:
                check()
                store.write(columns[key], key, arrays)
    return replace(fit, slots=slots_of(store)).sharing_preferences_with(store)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Status(Table):
    """Repetitions by position: lists of those `done` and `missing`, and what is wrong with each `damaged` one.

    `releases` lists, for each release of this package, the finished repetitions that it made.
    """

    done: list[int]
    missing: list[int]
    damaged: dict[int, str]
    releases: dict[str, list[int]]


def status(store: Fit | Location) -> Status:
    """Which repetitions are done, missing or damaged, and which release made them. Every chunk is read and checked."""
    fit = as_fit(store)
    problems, releases = {}, defaultdict(list)
    for at, slot in enumerate(fit.slots):
        if isinstance(found := slot.read(), Unusable):
            problems[at] = found.damage
        else:
            releases[found.release].append(at)
    states: dict[str, Any] = {
        "done": [at for at in range(fit.M) if at not in problems],
        "missing": [at for at, damage in problems.items() if damage is None],
        "damaged": {at: damage for at, damage in problems.items() if damage},
    }
    rows = [(state, len(which), _ranges(list(which))) for state, which in states.items()]
    left_out = fit.stores[0].header.get("left_out")
    notes = [
        *fit.describe(),
        *([left_out_note(left_out)] if left_out else []),
        *(f"Release {release} made repetition(s) {_ranges(which)}." for release, which in releases.items()),
        *(f"Repetition {at} is damaged: {why}." for at, why in states["damaged"].items()),
    ]
    if problems:
        notes.append("Run the analysis again, or append 0 repetitions, to compute what is missing or damaged.")
    frame = pd.DataFrame(rows, columns=["state", "count", "repetitions"])
    return Status(title=f"Status of {fit.store}", frame=frame, notes=tuple(notes), releases=dict(releases), **states)


def _ranges(numbers: list[int]) -> str:
    present = set(numbers)
    ends = zip(
        (n for n in numbers if n - 1 not in present),
        (n for n in numbers if n + 1 not in present),
        strict=True,
    )
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in ends]
    return ", ".join(parts[:12]) + ", ..." * (len(parts) > 12)
