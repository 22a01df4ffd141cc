"""Stores of release 0.1.0, whose arrays were fixed and whose seals covered neither the data nor the options.

Their header is translated as it is read. The first write saves that translation, and no chunk is touched.
"""

import hashlib
from typing import Any

from hte_dask.base.seeds import Key
from hte_dask.store.schema import Analysis, Variable


def translated(header: dict[str, Any]) -> dict[str, Any]:
    old = header["analysis"]
    unit, learner = {"unit": old["n_units"]}, {"learner": len(old["learners"])}
    models = {"baseline_model": old["n_baselines"]} if old["n_baselines"] != 1 else {}
    arrays = {
        "ite": Variable("<f8", unit, "Out-of-fold predicted effect, or predicted outcome"),
        "fold": Variable("<i2", unit, "The fold that held the row out"),
        "baseline": Variable("<f8", unit | models, "Out-of-fold predicted outcome"),
        "weights": Variable("<f8", learner, "Weight in the ensemble"),
        "performance": Variable("<f8", learner | {"measure": 2}, "Out-of-sample fit"),
        "seconds": Variable("<f8", learner, "Time spent fitting", repeatable=False),
    }
    labels = {"learner": old["learners"], "fold": list(range(old["n_folds"]))}
    return header | {
        "format_version": 2,
        "analysis": Analysis(old["roles"], old["options"], arrays, labels).record(),
        "format_1_columns": sum(stop - start for _, start, stop in header["repetitions"]),
    }


def release_in(seal: bytes, header: dict[str, Any], column: int, key: Key, checksums: bytes) -> str | None:
    """The release that created the store, if this is a seal of format 1 in a column that may have one."""
    if column >= header.get("format_1_columns", 0):
        return None
    sound = seal == hashlib.sha256(f"{key.seed},{key.number},".encode() + checksums).digest()
    return header["versions"]["hte-dask"] if sound else None
