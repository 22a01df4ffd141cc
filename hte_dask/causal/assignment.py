"""Each row's arm and its probability, known or estimated, and the checks that they fit together."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.text import arms_in_brackets
from hte_dask.causal.propensity import Shrinkage, earned_shrinkage
from hte_dask.data.study import Study
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.stats.design import Design
from hte_dask.stats.groups import crossed, examples_of, lies_within
from hte_dask.stats.regression import least_squares
from hte_dask.stats.testing import score_test

Origin = Literal["given", "strata", "share", "estimated"]

_PROPENSITY_BOUND = 0.025
# Both must be passed: a difference that is surely there, and large enough to bias the answer.
_SIGNIFICANCE = 1e-4
_SIZE = 0.05
_MOST_EXPLAINED = 0.8
_MOST_UNMATCHED = 0.1
_FEWEST_COUNTERPARTS = 5
_ENOUGH_COUNTERPARTS = 20
POOR_OVERLAP_SHARE = 0.02
_KEEP_OVERLAP = "Keep the rows that could be in either arm with `train_idx=`"


@dataclass(frozen=True)
class Assignment:
    """The treatment `d` (1 or 0) and its probability `p`. Either may be NaN in rows that are not analysed.

    Attributes
    ----------
    treatment, arms
        The column's name, and the labels of the control and the treated arm.
    source
        Where the probabilities come from: `prop_score`, the treated share of the stratum or of all, or a model.
    unbounded, bound
        The probabilities before they were kept `bound` away from 0 and 1.
    shrinkage
        What was done to a model's predictions, and must be done to those for further rows.
    """

    treatment: str
    arms: tuple[str, str]
    d: Floats
    unbounded: Floats
    design: Design
    source: Origin
    bound: float = 0.0
    shrinkage: Shrinkage = field(default_factory=Shrinkage)

    @classmethod
    def of(cls, study: Study) -> "Assignment":
        """That of the study's own treatment, for all its rows."""
        assert study.d is not None and study.arms is not None
        return cls.by_design(study.roles["D"], study.arms, study.d, study.p, study.design, study.train)

    @classmethod
    def by_design(
        cls, treatment: str, arms: tuple[str, str], d: Floats, given: Floats | None, design: Design, rows: Mask
    ) -> "Assignment":
        """With the `given` probabilities, or else the treated shares among the `rows`."""
        if given is not None:
            return cls(treatment, arms, d, given, design, "given")
        if design.strata is None:
            return cls(treatment, arms, d, np.full(len(d), design.take(rows).mean(d[rows])), design, "share")
        counts = design.arm_counts(d, rows)
        shares = counts[:, 1] / np.where(counts.min(axis=1) > 0, counts.sum(axis=1), np.nan)
        return cls(treatment, arms, d, shares[design.strata], design, "strata")

    @property
    def p(self) -> Floats:
        return self.unbounded.clip(self.bound, 1 - self.bound) if self.bound else self.unbounded

    @property
    def contrast(self) -> str:
        """The treatment for a title, with its arms unless they are just 0 and 1."""
        return self.treatment + arms_in_brackets(self.arms)

    @property
    def inverse_probability(self) -> Floats:
        """One over the probability of the arm that the row is in."""
        return np.where(self.d == 1, 1 / self.p, 1 / (1 - self.p))

    @property
    def regression_weights(self) -> Floats:
        """The weights that make a regression on d - p estimate the average effect."""
        return self.design.weighted(1 / (self.p * (1 - self.p)))

    @property
    def default_bound(self) -> float:
        """How near 0 or 1 an estimated propensity may come: 0.025, or a quarter of a rare arm's share.

        A fixed bound would move every row of a rare treatment, and make the standard errors far too small.
        """
        share = float(self.d.mean())
        return min(_PROPENSITY_BOUND, share / 4, (1 - share) / 4)

    @property
    def lacks_arm(self) -> Mask:
        """For the control and the treated arm, the rows that have next to no chance of being in it.

        A small chance that is known is no obstacle where enough such rows are in the arm all the same.
        """
        chances = np.array([1 - self.unbounded, self.unbounded])
        remote = chances < self.default_bound
        if self.source != "estimated":
            for chance, marked in zip(chances, remote, strict=True):
                ordered = np.sort(chance[marked])
                marked &= chance < ordered[ordered.cumsum() >= _ENOUGH_COUNTERPARTS].min(initial=1)
        return remote

    @cached_property
    def poor_overlap(self) -> bool:
        """Whether too many rows have no counterpart in the other arm for an average over all of them."""
        return bool(self.lacks_arm.sum() > POOR_OVERLAP_SHARE * len(self.d))

    def take(self, rows: Ints | Mask) -> "Assignment":
        return replace(self, d=self.d[rows], unbounded=self.unbounded[rows], design=self.design.take(rows))

    def bounded(self, bound: float | None) -> "Assignment":
        """By default only estimated probabilities are bounded."""
        return replace(self, bound=bound or self.default_bound * (self.source == "estimated"))

    def with_estimate(self, held_out: Floats) -> "Assignment":
        """With a model's held-out probabilities, shrunk if they overfit, unless those all but decide the treatment."""
        explained = 1 - np.mean((self.d - held_out) ** 2) / self.d.var()
        # A forest blurs even a rule that decides it fully.
        if explained > _MOST_EXPLAINED:
            raise InputError(
                f"There is almost no overlap between the arms: the propensity explains {explained:.0%} of the "
                f"treatment's variance, so hardly any row has similar rows in the other arm. {_KEEP_OVERLAP}, or "
                "remove covariates that predict only the treatment."
            )
        shrinkage = earned_shrinkage(self.d, held_out, self.design)
        return replace(self, unbounded=shrinkage(held_out), source="estimated", shrinkage=shrinkage).bounded(None)

    def check_given(self) -> None:
        """Refuse known probabilities that the arms contradict, or that leave many rows without counterparts."""
        if self.source == "estimated":
            return
        d, p, design = self.d, self.p, self.design
        share, expected = design.mean(d), design.mean(p)
        # A far stricter level, because a user who knows the design has no way round this refusal.
        if abs(share - expected) > _SIZE and self._chance_of((d - p)[:, None]) < _SIGNIFICANCE**2:
            raise InputError(
                f"`prop_score` averages {expected:.3f}, but {share:.3f} of the rows used are treated, which chance "
                "cannot explain. It must be the probability of treatment among these rows; with several arms, that "
                "of the treated arm divided by the sum of the two arms compared."
            )
        for chance, arm in ((p, "treated"), (1 - p, "control")):
            remote = chance < self.default_bound
            if remote.mean() > _MOST_UNMATCHED and (expected := chance[remote].sum()) < _FEWEST_COUNTERPARTS:
                raise InputError(
                    f"There is almost no overlap between the arms: by `prop_score`, only {expected:.1f} of "
                    f"{remote.sum():,} rows ({remote.mean():.0%} of all) could be expected in the {arm} arm, so "
                    f"their effect cannot be estimated. {_KEEP_OVERLAP}."
                )

    def check_share(self, X: Floats) -> None:
        """Refuse one probability for all where the covariates plainly predict the treatment."""
        if self.source not in ("share", "given") or np.ptp(self.p) or not X.size:
            return
        X = Preprocessor.fit(X)(X)
        X -= self.design.mean(X)
        residual = self.d - self.p
        spread = (X @ least_squares(X, residual, self.design.weights)).std()
        if spread > _SIZE and self._chance_of(X * residual[:, None]) < _SIGNIFICANCE:
            raise InputError(
                f"The covariates predict the treatment {self.treatment!r} (joint p < {_SIGNIFICANCE:g}; fitted "
                f"probabilities have a standard deviation of {spread:.2f}), so one probability for all would bias the "
                "answer. Give each row's known probability of treatment as `prop_score`, the groups within which it "
                "was randomised as `strata`, or the groups that were randomised as `se_cluster_id`. If it was not "
                f"randomised, pass observational=True{' and no `prop_score`' * (self.source == 'given')}."
            )

    def redraw(self, rng: np.random.Generator) -> Floats:
        """A new treatment by the same design: shuffled within strata if they fix the chances, or else by coin."""
        design, n = self.design, len(self.d)
        unit = np.arange(n) if design.randomised is None else np.unique(design.randomised, return_inverse=True)[1]
        first = examples_of(unit)
        d, p, strata = self.d[first], self.p[first], crossed(np.zeros(n, int), design.strata)
        assert strata is not None
        strata = strata[first]
        if not lies_within(strata, p).all():
            return (rng.random(len(p)) < p).astype(float)[unit]
        drawn = np.empty(len(d))
        drawn[np.lexsort((rng.random(len(d)), strata))] = d[np.argsort(strata, kind="stable")]
        return drawn[unit]

    def _chance_of(self, scores: Floats) -> float:
        return score_test(self.design.weighted(scores.T).T, self.design.clusters).p_value
