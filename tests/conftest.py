import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("HTE_DASK_TEST_SLOW"):
        pytest.skip("takes long; set HTE_DASK_TEST_SLOW=1")


@pytest.fixture(scope="session")
def real_data():
    """Find a published data set by file name; they are other people's, so the repository has none."""

    def find(name):
        folder = os.environ.get("HTE_DASK_DATA")
        if not folder:
            pytest.skip("set HTE_DASK_DATA to the folder that holds the published data sets")
        return Path(folder).resolve() / name

    return find
