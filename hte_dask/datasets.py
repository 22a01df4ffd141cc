"""Published trials, downloaded on first use."""

import os

import pandas as pd
import pooch

from hte_dask.base.errors import InputError
from hte_dask.data.files import read_data

MICROCREDIT_URL = (
    "https://raw.githubusercontent.com/bfava/ensembleHTE/1a64d156edf7aa8c97bc9e928b4cda6e706cc9de/data/microcredit.rda"
)
MICROCREDIT_SHA256 = "7f998dd5bc21d1e32b258728b9af8922a0b5417894fe8b37cbb406734aa86f55"


def fetch_microcredit(cache: str | os.PathLike[str] | None = None, url: str = MICROCREDIT_URL) -> pd.DataFrame:
    """1,113 loan applicants in the Philippines, randomly approved with known probabilities.

    From Karlan and Zinman (2011), as prepared by Athey, Fava, Karlan, Osman and Zinman (2025) for the R package
    ensembleHTE (Apache-2.0). The file is checked against its SHA-256 and kept in `cache`, by default the user's
    cache folder. `url` may name a mirror.
    """
    folder = cache or pooch.os_cache("hte-dask")
    try:
        path = pooch.retrieve(url, f"sha256:{MICROCREDIT_SHA256}", "microcredit.rda", folder)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not fetch the microcredit data from {url}: {error} Download it another way, and pass it as "
            "`data` (--data on the command line)."
        ) from error
    return read_data(path)
