"""What a store holds: its header and its arrays, each declared once."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

FORMAT_VERSION = 1
SEAL_BYTES = 32


class Variable(NamedTuple):
    """An array with one chunk per repetition. `sizes` are its dimensions before `repetition`."""

    dtype: str
    sizes: dict[str, int]
    meaning: str

    @property
    def n_bytes(self) -> int:
        return math.prod(self.sizes.values()) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Analysis:
    """What makes repetitions comparable, besides the data. Everything in it is plain JSON.

    `options` is None for predictions that the user computed elsewhere.
    """

    roles: dict[str, Any]
    options: dict[str, Any] | None
    n_units: int
    n_folds: int
    n_baselines: int
    learners: list[str]

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The arrays, in the order of writing; the seal comes last."""
        unit, learner = {"unit": self.n_units}, {"learner": len(self.learners)}
        models = {"baseline_model": self.n_baselines} if self.n_baselines != 1 else {}
        variables = {
            "ite": Variable("<f8", unit, "Out-of-fold predicted effect, or predicted outcome"),
            "fold": Variable("<i2", unit, "The fold that held the row out"),
            "baseline": Variable("<f8", unit | models, "Out-of-fold predicted outcome"),
            "weights": Variable("<f8", learner, "Weight in the ensemble"),
            "performance": Variable("<f8", learner | {"measure": 2}, "Out-of-sample fit"),
            "seconds": Variable("<f8", learner, "Time spent fitting"),
            "seal": Variable("u1", {"seal_byte": SEAL_BYTES}, "SHA-256 that ties a repetition's chunks together"),
        }
        return {name: variable for name, variable in variables.items() if variable.n_bytes}

    def differences(self, other: "Analysis") -> list[str]:
        """Each setting that differs, with this value and then the other."""
        mine, theirs = (
            {**side.roles, "K": side.n_folds, "baselines": side.n_baselines, **(side.options or {})}
            for side in (self, other)
        )
        if (self.options is None) != (other.options is None):
            return ["one was fitted here and the other holds given predictions"]
        names = [name for name in {**mine, **theirs} if mine.get(name) != theirs.get(name)]
        return [f"{name}: {mine.get(name)!r} against {theirs.get(name)!r}" for name in names]


def array_metadata(analysis: Analysis, n_repetitions: int, n_data_bytes: int) -> dict[str, bytes]:
    """The `zarr.json` files of every array and subgroup, by relative path."""
    import zarr
    from zarr.codecs import BytesCodec, Crc32cCodec

    files: dict[str, Any] = {}
    root = zarr.create_group(zarr.storage.MemoryStore(files))
    for group in ("data", "locks"):
        root.create_group(group)
    arrays = {name: (variable, {"repetition": n_repetitions}) for name, variable in analysis.variables.items()}
    arrays["data/parquet"] = (
        Variable("u1", {"byte": n_data_bytes}, "The data as given, as a Parquet file"),
        {},
    )
    for name, (variable, repetitions) in arrays.items():
        sizes = variable.sizes | repetitions
        root.create_array(
            name,
            shape=tuple(sizes.values()),
            chunks=(*variable.sizes.values(), *[1] * len(repetitions)),
            dtype=variable.dtype,
            fill_value={"<f8": np.nan, "<i2": -1, "u1": 0}[variable.dtype],
            dimension_names=list(sizes),
            serializer=BytesCodec(endian="little"),
            compressors=[Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            attributes={"description": variable.meaning},
        )
    return {name: buffer.to_bytes() for name, buffer in files.items() if name != "zarr.json"}
