"""A study as the estimators learn from it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.attrition import completed_outcome
from hte_dask.causal.dependence import settle_dependence
from hte_dask.causal.survival import require_follow_up, survival_outcome
from hte_dask.data.arguments import load_treated_study
from hte_dask.data.design import DesignOptions
from hte_dask.data.event_columns import require_event_declared
from hte_dask.data.study import Study
from hte_dask.learners.sample import Sample
from hte_dask.stats.design import Design


class Query(NamedTuple):
    """Rows to predict: their covariates, their probabilities of treatment and, if known, their strata."""

    X: Floats
    p: Floats = np.empty(0)
    strata: Ints | None = None


@dataclass(frozen=True)
class Trial:
    """A sample of outcomes and how its rows were assigned."""

    sample: Sample
    assignment: Assignment

    @classmethod
    def of(cls, study: Study) -> "Trial":
        """All the study's rows; take its `train` to learn from."""
        return cls(sample_of(study), Assignment.of(study))

    @property
    def d(self) -> Floats:
        return self.assignment.d

    @property
    def p(self) -> Floats:
        return self.assignment.p

    @property
    def design(self) -> Design:
        return self.assignment.design

    @property
    def treatments(self) -> Sample:
        """What a model of the propensity learns from."""
        return replace(self.sample, y=self.d, binary=True, weights=self.design.weights)

    def take(self, rows: Ints | Mask) -> "Trial":
        return Trial(self.sample.take(rows), self.assignment.take(rows))

    def query(self, rows: Mask) -> Query:
        strata = self.design.strata
        return Query(self.sample.X[rows], self.p[rows], None if strata is None else strata[rows])

    def draw_folds(self, n_folds: int, rng: np.random.Generator) -> Ints:
        return self.design.draw_folds(n_folds, rng, self.d, rare_outcomes(self.sample))


def load_trial(
    Y: Any, D: Any, X: Any, data: Any, n_folds: int, estimates_propensity: bool = True, **design: Unpack[DesignOptions]
) -> Study:
    """The study of an estimator of effects, after every check that needs no model."""
    study = load_treated_study(Y, D, X, data, **design)
    study.require_rows_for(1)
    for part in study.parts or [study]:
        require_event_declared(part)
        Assignment.of(part).take(part.train).check_given()
    study = settle_dependence(study, estimates_propensity or study.observational)
    for part in study.parts or [study]:
        check_comparison(part, estimates_propensity)
    study.require_rows_for(n_folds)
    return study


def check_comparison(study: Study, estimates_propensity: bool) -> None:
    """Refuse a probability that the covariates contradict, and a horizon that few are followed to."""
    assignment = Assignment.of(study).take(study.train)
    if not (study.observational or (estimates_propensity and assignment.source == "share")):
        try:
            assignment.check_share(study.X[study.train])
        except InputError as error:
            if lost := (np.isnan(study.y) & ~np.isnan(Assignment.of(study).d) & ~study.train).sum():
                raise InputError(
                    f"{error} If that is only because {lost:,} rows without an outcome are left out, keep them with "
                    'missing_outcomes="weight".'
                ) from None
            raise
    if study.event is not None:
        require_follow_up(study)


def sample_of(study: Study) -> Sample:
    """All the study's rows."""
    assert not study.parts
    y = study.y
    if study.event is not None or study.roles["missing_outcomes"]:
        y = (completed_outcome if study.event is None else survival_outcome)(study).y
    return Sample(study.X, y, has_binary_target(study), study.design.units, study.design.weights)


def recorded_outcome(study: Study) -> Floats:
    """That of all the study's rows, NaN where it is missing. The censored count as free of the event."""
    if study.event is None:
        return study.y
    horizon = study.roles["horizon"]
    struck = (study.event == 1) & (study.y <= horizon)
    return np.where(struck, study.y, horizon) if study.roles["survival"] == "rmst" else 1.0 - struck


def has_binary_target(study: Study) -> bool:
    """Whether the learners see only 0 and 1. An outcome that stands in for missing ones has other values too, and so
    has that of compliers.
    """
    return study.received is None and all(
        part.binary and not np.isnan(part.y[part.train]).any() for part in study.parts or [study]
    )


def rare_outcomes(sample: Sample, rows: Mask | slice = slice(None)) -> Ints | None:
    """Codes that spread a binary outcome's rarer value over the folds. A cluster takes the lowest of its rows'."""
    if not sample.binary:
        return None
    codes = np.zeros(len(sample.y), int)
    codes[rows] = sample.y[rows] == (sample.y[rows].mean() > 0.5)
    return codes
