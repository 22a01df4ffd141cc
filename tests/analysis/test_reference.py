"""Every analysis against what R's ensembleHTE 0.3.1 reports for the same predictions."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hte_dask as hd

FOLDER = Path(__file__).parent / "reference"
RECORD = json.loads((FOLDER / "cases.json").read_text())


@cache
def recorded_fit(name):
    table = pd.read_csv(FOLDER / f"{name}.csv")
    predictions, folds, baseline = (table.filter(like=kind) for kind in ("prediction", "fold", "baseline"))
    return hd.from_predictions(
        predictions,
        folds,
        baseline if baseline.size else None,
        data=FOLDER / "data.csv",
        X=RECORD["covariates"],
        **RECORD["fits"][name],
    )


@pytest.mark.parametrize("case", RECORD["cases"], ids=lambda case: f"{case['fit']}-{case['function']}")
def test_agrees_with_r(case):
    is_clan = case["function"] == "clan"
    rule = {} if is_clan else {"se": "published"}
    ours = getattr(hd, case["function"])(recorded_fit(case["fit"]), **case["arguments"], **rule).tidy()
    expected = pd.DataFrame(case["expected"])
    keys = [name for name in ("term", "variable", "strategy") if name in expected]
    both = expected.merge(ours, on=keys, suffixes=("_r", ""), validate="one_to_one")
    assert len(both) == len(expected)
    np.testing.assert_allclose(both["estimate"], both["estimate_r"], rtol=1e-7, atol=1e-12)
    # R's CLAN uses another small-sample factor.
    np.testing.assert_allclose(both["std_error"], both["std_error_r"], rtol=0.01 if is_clan else 1e-7, atol=1e-12)
