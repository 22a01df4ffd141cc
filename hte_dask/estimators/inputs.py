"""The first steps that `cate` and `tmle` share."""

from collections.abc import Iterable
from typing import Any

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.seeds import generator
from hte_dask.data.study import Study, load_study, required_treatment
from hte_dask.engine.progress import say
from hte_dask.learners.base import Learner
from hte_dask.learners.builtin import warm_up_forests
from hte_dask.learners.sample import Sample
from hte_dask.stats.folds import assign_folds


def load_two_arms(Y: Any, D: Any, treatment: Any, X: Any, data: Any, n_folds: int, **roles: Any) -> Study:
    """The checked study, which has a treatment and enough of each arm for the folds."""
    study = load_study(Y, required_treatment(D, treatment), X, data, **roles)
    study.require_rows_for(n_folds)
    return study


def announce(study: Study, learners: Iterable[Learner], progress: bool) -> None:
    """Say what was read, and that the forest is compiling if it is."""
    say(study.account(), progress)
    warm_up_forests(learners, lambda message: say(message, progress))


def analysed_rows(study: Study) -> tuple[Sample, Floats, Ints | None]:
    """The outcomes, treatment and clusters of the rows that the averages are about."""
    assert study.d is not None
    sample = Sample(study.X, study.y, study.binary, study.units).take(study.train)
    return sample, study.d[study.train], study.train_clusters


def draw_folds(sample: Sample, d: Floats, n_folds: int, seed: int) -> Ints:
    """Folds with clusters whole, and both the arms and a binary outcome's rarer value spread evenly."""
    # A cluster takes the lowest stratum among its rows.
    strata = (sample.y == (sample.y.mean() > 0.5)).astype(int) if sample.binary else None
    return assign_folds(len(d), n_folds, generator(seed, "folds"), arm=d, strata=strata, units=sample.units)
