"""Options from calls and TOML files. A mistake in them is one `InputError`."""

import os
import tomllib
from pathlib import Path
from typing import Any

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
