"""Options from calls and TOML files. A mistake in them is one `InputError`."""

import inspect
import os
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from hte_dask.base.errors import InputError, unknown_name


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    def __init__(self, **given: Any) -> None:
        given = {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}
        try:
            super().__init__(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            name = problem["loc"][0]
            if problem["type"] == "extra_forbidden":
                raise unknown_name("option", name, type(self).model_fields) from None
            if problem["type"] == "missing":
                raise InputError(f"The option `{name}` is needed.") from None
            rule = problem["msg"].removeprefix("Input ")
            raise InputError(f"`{name}` {rule[0].lower()}{rule[1:]}, not {problem['input']!r}.") from None


def read_toml(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the {kind} {path}: {getattr(error, 'strerror', error)}.") from error


def check_keywords(given: Iterable[str], declared: Any) -> None:
    """Refuse a keyword that the `TypedDict` behind a function's ``**options`` does not declare."""
    for name in given:
        if name not in declared.__annotations__:
            raise unknown_name("option", name, declared.__annotations__)


def keywords_of(function: Callable[..., Any]) -> dict[str, bool]:
    """Each keyword that `function` takes, those of its ``**options`` included, and whether it is needed."""
    keywords = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            keywords[name] = parameter.default is parameter.empty
        elif unpacked := get_args(parameter.annotation):
            keywords |= dict.fromkeys(unpacked[0].__annotations__, False)
    return keywords
