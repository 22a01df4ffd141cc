"""R's serialization format, as far as data need it. Code is stepped over, never run.

The rdata package gives up on any workspace that holds a `glm`, a plot or a raw vector, and cannot stop early in a
file that expands hugely. The format is described in "R Internals", section 1.8.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import IO, Any

import numpy as np

from hte_dask.base import limits
from hte_dask.base.errors import InputError

NA_INTEGER = -(2**31)


class Kind(IntEnum):
    SYMBOL = 1
    PAIRLIST = 2
    FUNCTION = 3
    ENVIRONMENT = 4
    PROMISE = 5
    CALL = 6
    SPECIAL = 7
    BUILTIN = 8
    STRING = 9
    LOGICAL = 10
    INTEGER = 13
    NUMERIC = 14
    COMPLEX = 15
    CHARACTER = 16
    DOTS = 17
    LIST = 19
    EXPRESSION = 20
    BYTECODE = 21
    POINTER = 22
    WEAK_REFERENCE = 23
    RAW = 24
    S4 = 25
    COMPACT = 238
    PAIRLIST_WITH_ATTRIBUTES = 239
    CALL_WITH_ATTRIBUTES = 240
    BASE_ENVIRONMENT = 241
    EMPTY_ENVIRONMENT = 242
    REPEATED_CALL = 243
    CALL_TO_REPEAT = 244
    PERSISTENT = 247
    PACKAGE = 248
    NAMESPACE = 249
    BASE_NAMESPACE = 250
    NO_ARGUMENT = 251
    UNBOUND = 252
    GLOBAL_ENVIRONMENT = 253
    NULL = 254
    REFERENCE = 255


_LINKED = {Kind.PAIRLIST, Kind.FUNCTION, Kind.PROMISE, Kind.CALL, Kind.DOTS}
_WITH_ATTRIBUTES = {Kind.PAIRLIST_WITH_ATTRIBUTES, Kind.CALL_WITH_ATTRIBUTES}
_NUMBER_TYPES = {Kind.LOGICAL: "i4", Kind.INTEGER: "i4", Kind.NUMERIC: "f8", Kind.COMPLEX: "c16", Kind.RAW: "u1"}
_IS_OBJECT, _HAS_ATTRIBUTES, _HAS_TAG, _IS_LATIN_1, _IS_UTF_8 = (1 << bit for bit in (8, 9, 10, 14, 15))


@dataclass
class RObject:
    """`value` is an array of numbers, a list of texts or objects, or a pairlist's (name, object) pairs."""

    kind: Kind
    value: Any = None
    attributes: dict[str, "RObject"] = field(default_factory=dict)
    # A file saved with ascii = TRUE keeps 16 digits of a number, not its bits.
    from_text: bool = False

    def get(self, attribute: str, default: Any = ()) -> Any:
        found = self.attributes.get(attribute)
        return default if found is None or found.value is None else found.value


def read_objects(stream: IO[bytes], encoding: str) -> RObject:
    """The object of an .rds file, or the pairlist of a workspace's objects."""
    return _Parser(stream, encoding).item()


class _Parser:
    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self.stream, self.encoding, self.size = stream, encoding, 0
        self.references: list[RObject] = []
        form = stream.readline(8).strip()
        if form.startswith(b"RD"):
            form = stream.readline(8).strip()
        if form not in (b"X", b"B", b"A"):
            raise InputError("it was not written by R's `save` or `saveRDS`.")
        self.is_text, self.byte_order = form == b"A", ">" if form == b"X" else "<"
        if self.numbers("i4", 3)[0] == 3:
            native = self.characters(self.integer()).decode()
            if encoding == "utf-8" and native.startswith(("CP", "ISO")):
                self.encoding = native

    def read(self, n_bytes: int) -> bytes:
        self.size += n_bytes
        limits.check_file_size(self.size)
        if n_bytes > 1 << 20:
            limits.check_memory("it", 2 * self.size, "Save the data frame alone.")
        if n_bytes < 0 or len(contents := self.stream.read(n_bytes)) < n_bytes:
            raise InputError("it is cut short or damaged.")
        return contents

    def numbers(self, dtype: str, count: int) -> np.ndarray:
        if not self.is_text:
            return np.frombuffer(self.read(count * int(dtype[1:])), self.byte_order + dtype).astype(dtype)
        if dtype == "c16":
            return self.numbers("f8", 2 * count).view(dtype)
        words = [self.stream.readline(64).strip().decode() for _ in range(count)]
        if dtype == "f8":
            return np.array([float.fromhex(w) if "x" in w else float(w.replace("NA", "nan")) for w in words])
        return np.array([NA_INTEGER if w == "NA" else int(w, 16 if dtype == "u1" else 10) for w in words], dtype)

    def integer(self) -> int:
        if self.is_text:
            return int(self.numbers("i4", 1)[0])
        return int.from_bytes(self.read(4), "big" if self.byte_order == ">" else "little", signed=True)

    def characters(self, length: int) -> bytes:
        if not self.is_text:
            return self.read(length)
        return self.stream.readline().strip().replace(rb"\?", b"?").decode("unicode_escape").encode("latin-1")

    def string(self, flags: int) -> str | None:
        if (length := self.integer()) == -1:
            return None
        encoding = "utf-8" if flags & _IS_UTF_8 else "cp1252" if flags & _IS_LATIN_1 else self.encoding
        return self.characters(length).decode(encoding, "surrogateescape")

    def item(self, flags: int | None = None, depth: int = 0, n_columns: int = 0) -> RObject:
        """The next object. `n_columns` is the width of the data frame that it may be the first column of."""
        flags = self.integer() if flags is None else flags
        found = RObject(kind := Kind(flags & 0xFF), from_text=self.is_text)
        if kind == Kind.REFERENCE:
            return self.references[(flags >> 8 or self.integer()) - 1]
        if kind in _LINKED:
            return self.linked(flags, depth)
        if kind == Kind.COMPACT:
            return self.compact(n_columns)
        if kind in (Kind.SYMBOL, Kind.ENVIRONMENT, Kind.POINTER, Kind.WEAK_REFERENCE):
            self.references.append(found)
        if kind == Kind.SYMBOL:
            found.value = self.string(self.integer())
        elif kind in (Kind.PERSISTENT, Kind.PACKAGE, Kind.NAMESPACE):
            self.integer()
            found.value = [self.string(self.integer()) for _ in range(self.integer())]
            self.references.append(found)
        elif kind == Kind.ENVIRONMENT:
            self.integer()
            self.skip(4)
        elif kind == Kind.POINTER:
            self.skip(2)
        elif kind in (Kind.SPECIAL, Kind.BUILTIN, Kind.STRING):
            self.string(flags)
        elif kind == Kind.BYTECODE:
            self.integer()
            self.skip_bytecode()
        elif kind in _NUMBER_TYPES or kind in (Kind.CHARACTER, Kind.LIST, Kind.EXPRESSION):
            found.value = self.vector(kind, bool(flags & _IS_OBJECT) and not depth, n_columns)
        if flags & _HAS_ATTRIBUTES:
            found.attributes = dict(self.item(depth=1).value)
        return found

    def vector(self, kind: Kind, may_be_frame: bool, n_columns: int) -> Any:
        if (length := self.integer()) == -1:
            limits.check_file_size(np.inf)
        if n_columns:
            limits.check_file_table(length, n_columns)
        if kind in _NUMBER_TYPES:
            return self.numbers(_NUMBER_TYPES[kind], length)
        if kind == Kind.CHARACTER:
            return [self.string(self.integer()) for _ in range(length)]
        return [self.item(depth=1, n_columns=length * (may_be_frame and not at)) for at in range(length)]

    def linked(self, flags: int, depth: int) -> RObject:
        found = RObject(Kind(flags & 0xFF), [])
        while flags & 0xFF in _LINKED:
            if flags & _HAS_ATTRIBUTES:
                found.attributes |= dict(self.item(depth=1).value)
            name = self.item(depth=1).value if flags & _HAS_TAG else None
            found.value.append((name, self.item(depth=depth)))
            flags = self.integer()
        if (last := self.item(flags, depth=1)).kind != Kind.NULL:
            found.value.append((None, last))
        return found

    def compact(self, n_columns: int) -> RObject:
        """A vector that R keeps as a recipe, such as 1:n. One of an unknown recipe has no value."""
        recipe, state = self.item(depth=1).value[0][1].value, self.item(depth=1)
        found = RObject(Kind.COMPACT, None, dict(self.item(depth=1).value or ()))
        if recipe in ("compact_intseq", "compact_realseq"):
            length, start, step = state.value
            if n_columns:
                limits.check_file_table(int(length), n_columns)
            if length <= limits.MAX_ROWS:
                found.kind = Kind.INTEGER if recipe == "compact_intseq" else Kind.NUMERIC
                found.value = (start + step * np.arange(length)).astype(_NUMBER_TYPES[found.kind])
        elif recipe.startswith("wrap_"):
            inner = state.value[0] if state.kind == Kind.LIST else state.value[0][1]
            found.kind, found.value = inner.kind, inner.value
        elif recipe == "deferred_string":
            numbers = state.value[0][1].value.tolist()
            found.kind = Kind.CHARACTER
            found.value = [None if number != number or number == NA_INTEGER else f"{number:.15g}" for number in numbers]
        return found

    def skip(self, n_items: int) -> None:
        for _ in range(n_items):
            self.item(depth=1)

    def skip_bytecode(self) -> None:
        self.skip(1)
        for _ in range(self.integer()):
            if (kind := self.integer()) == Kind.BYTECODE:
                self.skip_bytecode()
            else:
                self.skip_compiled_call(kind)

    def skip_compiled_call(self, kind: int) -> None:
        while kind in (Kind.CALL_TO_REPEAT, Kind.CALL, Kind.PAIRLIST, *_WITH_ATTRIBUTES):
            if kind == Kind.CALL_TO_REPEAT:
                kind = self.numbers("i4", 2)[1]
            self.skip(1 + (kind in _WITH_ATTRIBUTES))
            self.skip_compiled_call(self.integer())
            kind = self.integer()
        if kind == Kind.REPEATED_CALL:
            self.integer()
        else:
            self.skip(1)
