"""The notes and cautions of several results, each said once."""

from collections.abc import Sequence

import pandas as pd


def attributed(keys: pd.DataFrame, remarks: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """`keys` has a row that names each result. A remark that only some have follows their names, in brackets."""
    names = [tuple(row) for row in keys.to_numpy().tolist()]
    common, by_owners = [], dict[str, list[str]]()
    for text in dict.fromkeys(text for own in remarks for text in own):
        about = [name for name, own in zip(names, remarks, strict=True) if text in own]
        if len(about) == len(names):
            common.append(text)
        else:
            by_owners.setdefault(_briefly(about, names), []).append(text)
    return (*common, *(f"[{owners}] {' '.join(texts)}" for owners, texts in by_owners.items()))


def _briefly(some: list[tuple[str, ...]], names: list[tuple[str, ...]]) -> str:
    """By one of their keys, such as the arm, if that tells them from the rest; otherwise by all that vary."""
    varying = [at for at in range(len(names[0])) if len({name[at] for name in names}) > 1]
    for at in varying:
        own = dict.fromkeys(name[at] for name in some)
        if sum(name[at] in own for name in names) == len(some):
            return "; ".join(own)
    return "; ".join(", ".join(name[at] for at in varying) for name in some)
