"""Temporary: the five estimators' outputs before the restructuring. Run this file to record them."""

import json
from pathlib import Path

import numpy as np
import pytest

import hte_dask as hd

RECORD = Path(__file__).with_suffix(".json")
X = ["x1", "x2", "x3"]
QUIET = {"seed": 1, "progress": False}
TREES = {"grf": {"n_trees": 20}}


def data(binary=False):
    frame = hd.simulate_trial(900, p=3, seed=3).assign(c=np.arange(900) // 3)
    return frame.assign(y=1 * (frame.y > 0.5)) if binary else frame


def ensemble(frame, **options):
    fit = hd.ensemble_hte("y", "d", X, frame, M=2, learner_params=TREES, **QUIET, **options)
    return [hd.gates(fit), hd.blp(fit), hd.clan(fit), hd.targeting(fit), hd.subgroups(fit, frame.x1 > 0)]


CASES = {
    "ensemble": lambda: ensemble(data()),
    "ensemble_clusters": lambda: ensemble(data(), se_cluster_id="c", metalearner="dr"),
    "ensemble_unconstrained": lambda: ensemble(data(), ensemble_strategy="unconstrained"),
    "pred": lambda: [hd.ensemble_pred("y", X, data(), M=2, learner_params=TREES, **QUIET).summary()],
    "cate": lambda: [hd.cate("y", "d", X, data(), **QUIET)],
    "cate_r": lambda: [hd.cate("y", "d", X, data(True), metalearner="r", algorithm="lm", se_cluster_id="c", **QUIET)],
    "tmle": lambda: [hd.tmle("y", "d", X, data(), **QUIET)],
    "tmle_binary": lambda: [hd.tmle("y", "d", X, data(True), library="flexible", cv_folds=3, **QUIET)],
    "tmle_classic": lambda: [hd.tmle("y", "d", X, data(), cross_fit=False, estimator="aipw", **QUIET)],
    "forest": lambda: [hd.causal_forest("y", "d", X, data(), n_trees=200, se_cluster_id="c", **QUIET)],
    "cre": lambda: [hd.cre("y", "d", X, data(), **QUIET)],
    "cre_known": lambda: [hd.cre("y", "d", X, data(), prop_score=0.5, ite_method="cf", **QUIET)],
}


def numbers(name):
    found = {}
    for at, result in enumerate(CASES[name]()):
        for row in result.tidy().fillna(0).itertuples():
            found[f"{at} {row.term} {getattr(row, 'variable', '')}"] = [row.estimate, row.std_error]
    return found


@pytest.mark.parametrize("name", CASES)
def test_unchanged(name):
    found = numbers(name)
    for key, expected in json.loads(RECORD.read_text())[name].items():
        assert found[key] == pytest.approx(expected, rel=1e-6, abs=1e-9), key


if __name__ == "__main__":
    RECORD.write_text(json.dumps({name: numbers(name) for name in CASES}))
