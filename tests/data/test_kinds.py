"""The options that make a study another kind than a plain trial."""

import numpy as np
import pytest

import hte_dask as hd
from hte_dask.data.arguments import load_study


@pytest.fixture(scope="module")
def frame():
    trial = hd.simulate_trial(n=200, seed=1)[["y", "d", "x1", "x2"]]
    return trial.assign(time=np.exp(trial.y), seen=1 * (trial.x2 < 1), took=trial.d * (trial.x1 > 0), site=trial.x1 > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": "seen"}, "needs a `horizon`"),
        ({"horizon": 2}, "need `event`"),
        ({"event": "seen", "horizon": 2, "survival": "median"}, "survival"),
        ({"event": "seen", "horizon": 2, "missing_outcomes": "weight"}, "cannot go with `event`"),
        ({"event": "seen", "horizon": 2}, "negative"),
        ({"received": "time"}, "must be 0/1"),
        ({"received": "x1"}, "among the covariates"),
        ({"observational": "yes"}, "true or false"),
        ({"observational": True, "strata": "site"}, "cannot go with observational"),
        ({"better": "more"}, '"higher" or "lower"'),
        ({"better": {"z": "lower"}}, "'z'"),
    ],
)
def test_bad_options_are_refused_by_name(frame, options, message):
    with pytest.raises(hd.InputError, match=message):
        load_study("y", "d", ["x1"], frame, **options)


def test_a_dot_leaves_out_the_take_up_and_the_event(frame):
    study = load_study("time ~ . - y", "d", data=frame, received="took", event="seen", horizon=2)
    assert study.roles["X"] == ["x1", "x2", "site"]
    assert study.roles["survival"] == "rmst"
    np.testing.assert_array_equal(study.received, frame.took)
    np.testing.assert_array_equal(study.event, frame.seen)


def test_better_is_kept_in_the_store_and_changes_without_a_refit(frame, tmp_path):
    def run(**options):
        return hd.ensemble_hte("y ~ x1", "d", data=frame, M=1, seed=1, algorithms="lm", store=tmp_path / "s", **options)

    assert run(r_learner="lm").study.better == "higher"
    written = (tmp_path / "s/ite/c.0.0").stat().st_mtime_ns
    assert run(better="lower").study.better == "lower"
    assert run().study.better == hd.open_fit(tmp_path / "s").study.better == "lower"
    assert hd.open_fit(tmp_path / "s").assuming("higher").study.better == "higher"
    assert hd.append(tmp_path / "s", 1).study.better == "lower"
    assert hd.combine_ensembles(tmp_path / "s", store=tmp_path / "t").study.better == "lower"
    plain = hd.ensemble_hte("y ~ x1", "d", data=frame, M=1, seed=2, algorithms="lm", r_learner="lm")
    assert hd.combine_ensembles(plain, tmp_path / "s").study.better == "lower"
    assert hd.open_fit(tmp_path / "t").study.better == "lower"
    assert (tmp_path / "s/ite/c.0.0").stat().st_mtime_ns == written
