"""The notes and cautions of several results, each said once."""

import re
from collections.abc import Sequence

import pandas as pd

_FIGURE = re.compile(r"('[^' ]+(?: [^' ]+)*'|(?<= )[=<] [\d.]*\d|\d(?:[\d,.]*\d)?%?)")
_IN_ORDER = "Figures between slashes are in the order of the comparisons."


def merged(keys: pd.DataFrame, remarks: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """As `attributed`, but a remark that every result has, with figures of its own, is said once with all of them."""
    by_wording = [{tuple(_FIGURE.split(text)[::2]): text for text in own} for own in remarks]
    replacements: list[dict[str, str]] = [{} for _ in remarks]
    for wording in by_wording[0]:
        if all(wording in own for own in by_wording) and len({own[wording] for own in by_wording}) > 1:
            pieces = zip(*(_FIGURE.split(own[wording]) for own in by_wording), strict=True)
            text = "".join(
                each[0] if len(set(each)) == 1 else " / ".join(each).replace("/ = ", "/ ") for each in pieces
            )
            for own, replaced in zip(by_wording, replacements, strict=True):
                replaced[own[wording]] = text
    alike = [[replaced.get(text, text) for text in own] for own, replaced in zip(remarks, replacements, strict=True)]
    return (*[_IN_ORDER] * bool(replacements[0]), *attributed(keys, alike))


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
