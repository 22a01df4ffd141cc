"""What a store holds. The estimator declares it; the store gives it no meaning."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

FORMAT_VERSION = 2
SEAL_BYTES = 32
_OWN_NAMES = {"seal", "data", "locks"}


class Variable(NamedTuple):
    """An array with one chunk per repetition. `sizes` are its dimensions before `repetition`.

    Two computations of one repetition give the same values, unless `repeatable` is false, as for timings.
    """

    dtype: str
    sizes: dict[str, int]
    meaning: str
    repeatable: bool = True

    @property
    def n_bytes(self) -> int:
        return math.prod(self.sizes.values()) * np.dtype(self.dtype).itemsize


SEAL = Variable("u1", {"seal_byte": SEAL_BYTES}, "The release that made a repetition, and a digest of all of it")


@dataclass(frozen=True)
class Analysis:
    """What makes repetitions comparable, besides the data. Everything in it is plain JSON.

    Attributes
    ----------
    roles
        The part that columns play. Every column that a role names, alone or in a list, is part of the analysis.
    options
        None for results that the user computed elsewhere.
    arrays
        Those of one repetition. Empty ones are not stored.
    labels
        What the positions along a dimension, or the codes in an array, stand for.
    """

    roles: dict[str, Any]
    options: dict[str, Any] | None
    arrays: dict[str, Variable]
    labels: dict[str, list[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        assert all(name.isidentifier() and name not in _OWN_NAMES for name in self.arrays), list(self.arrays)
        object.__setattr__(self, "arrays", {name: array for name, array in self.arrays.items() if array.n_bytes})

    def record(self) -> dict[str, Any]:
        # JSON's objects have no order, and dimensions do.
        arrays = {name: v._asdict() | {"sizes": list(map(list, v.sizes.items()))} for name, v in self.arrays.items()}
        return {"roles": self.roles, "options": self.options, "arrays": arrays, "labels": self.labels}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        arrays = {name: Variable(**v | {"sizes": dict(v["sizes"])}) for name, v in record["arrays"].items()}
        return cls(record["roles"], record["options"], arrays, record["labels"])

    @property
    def given_roles(self) -> dict[str, Any]:
        """A role that is None or empty is the same as one that the record's release did not have."""
        return {role: value for role, value in self.roles.items() if value is not None and value != []}

    @property
    def used_columns(self) -> set[str]:
        values = (value if isinstance(value, list) else [value] for value in self.roles.values())
        return {name for names in values for name in names if isinstance(name, str)}

    def differences(self, other: "Analysis", defaults: Mapping[str, Any]) -> list[str]:
        """Each setting that differs, with this value and then the other. An absent option has its default."""
        if (self.options is None) != (other.options is None):
            return ["one was fitted here and the other holds given predictions"]
        settings = ({**side.given_roles, **defaults, **(side.options or {})} for side in (self, other))
        shapes = (
            {f"array {name}": (np.dtype(v.dtype).name, *v.sizes.values()) for name, v in side.arrays.items()}
            for side in (self, other)
        )
        # Labels and shapes mostly follow from the settings, which say it better.
        return unequal(*settings) or unequal(self.labels, other.labels) or unequal(*shapes)


def unequal(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    names = [name for name in {**mine, **theirs} if mine.get(name) != theirs.get(name)]
    return [f"{name}: {mine.get(name)!r} against {theirs.get(name)!r}" for name in names]


def chunk_name(name: str, variable: Variable, column: int) -> str:
    return f"{name}/c{'.0' * len(variable.sizes)}.{column}"


def zarr_metadata(variables: Mapping[str, Variable], n_repetitions: int | None) -> dict[str, bytes]:
    """The `zarr.json` files of these arrays and of the store's subgroups, by relative path."""
    import zarr
    from zarr.codecs import BytesCodec, Crc32cCodec

    files: dict[str, Any] = {}
    root = zarr.create_group(zarr.storage.MemoryStore(files))
    for group in ("data", "locks"):
        root.create_group(group)
    repetitions = {} if n_repetitions is None else {"repetition": n_repetitions}
    for name, variable in variables.items():
        sizes = variable.sizes | repetitions
        root.create_array(
            name,
            shape=tuple(sizes.values()),
            chunks=(*variable.sizes.values(), *[1] * len(repetitions)),
            dtype=variable.dtype,
            fill_value={"f": np.nan, "i": -1}.get(np.dtype(variable.dtype).kind, 0),
            dimension_names=list(sizes),
            serializer=BytesCodec(endian="little"),
            compressors=[Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            attributes={"description": variable.meaning},
        )
    return {name: buffer.to_bytes() for name, buffer in files.items() if name != "zarr.json"}
