import numpy as np
import pytest
from matplotlib.figure import Figure
from trials import ESTIMATORS, X, average, estimate, trial

import hte_dask as hd


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_has_the_robustness_value_of_the_true_model(name):
    data = trial(1500, confounding=0.6, heterogeneity=0)
    data["y"] -= data["x1"] * data["x2"] / 2
    fit = estimate(name, data, observational=True)
    found, p = hd.sensitivity(fit), data["true_propensity"]
    assert found.bounds.effect == pytest.approx(average(fit)["estimate"], abs=1e-6 if name != "tmle" else 0.02)
    assert found.bounds.scale == pytest.approx(np.sqrt(np.mean(1 / (p * (1 - p)))), rel=0.15)
    table = found.tidy().set_index("term")
    assert table["lower"]["robustness_value"] == pytest.approx(0, abs=1e-8)
    assert table["conf_low"]["robustness_value_interval"] == pytest.approx(0, abs=1e-8)
    assert 0 < found.robustness_value_interval < found.robustness_value
    assert found.covariates["variable"][0] == "x2" and "like x2" in repr(found)


def test_it_takes_awkward_covariates_and_plots():
    data = trial(400, confounding=0.6)
    data = data.assign(
        x1=data["x1"].mask(data.index < 40), x3=np.resize(list("abc"), 400), same=1, w=1 + data.index % 3
    )
    found = hd.sensitivity(estimate("cate", data, [*X, "same"], weights="w", se_cluster_id=data.index // 4), 0.1, 0.2)
    assert sorted(found.covariates["variable"]) == ["same", *X] and found.covariates.notna().all(axis=None)
    assert found.tidy(0.99)["conf_low"][0] < found.tidy()["conf_low"][0] < found.tidy()["lower"][0]
    assert "x2" in [text.get_text() for text in found.plot(Figure().subplots()).texts]


def test_with_poor_overlap_it_bounds_the_supported_effect():
    result = estimate("cate", trial(1000, confounding=2.5))
    found = hd.sensitivity(result)
    assert found.effect == "ato" and found.bounds.effect == pytest.approx(result.frame["estimate"][0])


@pytest.mark.parametrize("options", [{"c_y": 3}, {"c_d": 1}, {"effect": "mean"}, {"level": 95}])
def test_bad_options_are_named(options):
    with pytest.raises(hd.InputError, match=next(iter(options))):
        hd.sensitivity(estimate("cate", trial(100)), **options)
