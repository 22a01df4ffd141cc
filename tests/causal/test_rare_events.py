import numpy as np
import pytest
from scipy import stats

from hte_dask.causal.assignment import Assignment
from hte_dask.causal.scores import Nuisances, average_effects
from hte_dask.stats.design import Design


def ate(events, sizes):
    d = np.repeat([0.0, 1.0], sizes)
    y = np.concatenate([np.arange(size) < count for count, size in zip(events, sizes, strict=True)]).astype(float)
    assignment = Assignment.by_design("d", ("0", "1"), d, None, Design(), np.ones(len(d), bool))
    means = [np.full(len(d), y[d == arm].mean()) for arm in (0, 1)]
    return average_effects(y, assignment, Nuisances.of_arms(*means)).only("ate")


@pytest.mark.parametrize("risk", [0.03, 0.08])
def test_few_events_in_a_small_arm_keep_the_coverage(risk):
    """Summed exactly over the small arm's events, with the large arm at three of its quantiles."""
    missed = 0
    for control in stats.binom.ppf([1 / 6, 1 / 2, 5 / 6], 900, risk):
        for treated in range(25):
            found = ate([control, treated], [900, 100])
            missed += stats.binom.pmf(treated, 100, risk) * (abs(found.values[0]) > 1.96 * found.std_error[0]) / 3
    assert 0.01 < missed < 0.055


def test_many_events_have_the_usual_error():
    assert ate([270, 30], [900, 100]).std_error[0] == pytest.approx(np.sqrt(0.21 / 900 + 0.21 / 100), rel=1e-3)
