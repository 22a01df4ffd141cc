"""What an analysis can be given."""

import os
from typing import Any

from hte_dask.analysis.stored import StoredFit
from hte_dask.base.errors import InputError


def require_fit(fit: Any) -> StoredFit:
    if isinstance(fit, str | os.PathLike):
        return StoredFit.open(fit)
    if not isinstance(fit, StoredFit):
        raise InputError(f"Expected a fit, such as from ensemble_hte or open_fit, not {type(fit).__name__}.")
    return fit
