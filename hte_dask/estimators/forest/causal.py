"""Growing a causal forest: centring, refinement and the trees."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import derive_seed, generator
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.metalearners import Metalearner
from hte_dask.causal.nuisances import cross_fit_target
from hte_dask.causal.scores import Nuisances, average_effects, supported_first
from hte_dask.causal.strata import stratum_effects
from hte_dask.causal.trial import Trial, recorded_outcome
from hte_dask.data.study import Study
from hte_dask.estimators.forest.grown import GrownForest, Growth, load_kernels, require_units
from hte_dask.estimators.forest.partner import Partner
from hte_dask.estimators.single_fit import result_fields
from hte_dask.forest.kernels.records import EFFECT, TREATMENT
from hte_dask.forest.problem import Response
from hte_dask.forest.refinement import find_refinement
from hte_dask.forest.settings import ForestSettings
from hte_dask.forest.stored import grow_forest
from hte_dask.learners.base import Learner
from hte_dask.learners.boost import BOOST
from hte_dask.learners.builtin import ForestLearner
from hte_dask.learners.cross_fitting import Model, cross_fit
from hte_dask.learners.sample import Sample

FOLDS = 5
TARGET_OF_SPLIT = {"effect": EFFECT, "propensity": TREATMENT}
_FEWEST_PILOT_TREES = 50
_PILOT_SIZE = 10_000_000  # trees times rows


@dataclass(frozen=True)
class CausalGrowth:
    """See `CausalForest`. `learners` may hold one of the "outcome" or the "propensity", in place of the default."""

    growth: Growth
    split: str
    orthogonalize: bool
    refine: bool
    learners: dict[str, Learner]


@dataclass(frozen=True, eq=False)
class CausalFit:
    """The forest, its training rows with their propensity and expected and residual outcome, and what it favoured."""

    grown: GrownForest
    trial: Trial
    expected: Floats
    residual: Floats
    favoured: list[str]

    def nuisances(self, effects: Floats) -> Nuisances:
        """Given the out-of-bag `effects` of the training rows."""
        return Nuisances.of_effect(effects, self.expected, self.trial.assignment.unbounded)

    def cross_fit_effects(self, folds: Ints) -> Floats:
        """Effects to rank by. Out of bag, a row's effect runs against its own outcome, and would fool the tests."""
        residuals, w_residual = (
            replace(self.trial.sample, y=self.residual),
            self.trial.d - self.trial.assignment.unbounded,
        )
        forest = ForestLearner(name="grf", params=asdict(_pilot_of(self.grown.growth.settings, len(folds))))

        def predict(train: Mask, held_out: Mask, fold: int) -> Floats:
            seed = derive_seed(self.grown.seed, "effects", fold)
            effects = forest.predict_effects(residuals.take(train), w_residual[train], residuals.X[held_out], seed)
            if self.grown.partner is None:
                return effects
            # The fitted share has seen these rows' outcomes.
            boosted = Metalearner.of("r", BOOST).predict(self.trial.take(train), self.trial.query(held_out), seed)
            return (effects + boosted.effect) / 2

        return cross_fit(Model(forest.name, "the causal forest of {}", predict), folds)

    def averages(self, effects: Floats, terms: list[str], notes: list[str]) -> dict[str, Any]:
        """The fields of a result with these average effects."""
        study, assignment = self.grown.study, self.trial.assignment
        found = self.trial.sample.y, assignment, self.nuisances(effects), recorded_outcome(study)[study.train]
        estimate = average_effects(*found).only(*terms)
        estimate = supported_first(estimate, *found) if "ate" in terms else estimate
        method = f"AIPW scores from {self.grown.forest.n_trees:,} trees, seed {self.grown.seed}."
        title = f"Causal forest: effect of {assignment.contrast} on {study.roles['Y']}"
        return {"title": title} | result_fields(study, study.train, assignment, estimate, [*notes, method])


def grow_causal(study: Study, options: CausalGrowth, seed: int, run: TaskMap, with_errors: bool = False) -> CausalFit:
    """`with_errors` says that the training rows' intervals will be asked for."""
    centres = options.orthogonalize and options.split == "effect"
    if study.design.weights is not None and not centres:
        raise InputError("`weights` need the default `split` and `orthogonalize`.")
    for arm, name in ((1, "treated "), (0, "control ")):
        require_units(study, study.train & (study.d == arm), name)
    load_kernels()
    trial, settings = Trial.of(study).take(study.train), options.growth.settings
    sample, d = trial.sample, trial.d

    def held_out(name: str, target: Sample) -> Floats:
        if learner := options.learners.get(name):
            return cross_fit_target(target, trial.draw_folds(FOLDS, generator(seed, "folds")), learner, name, seed, run)
        if options.growth.boost:
            return Partner.fit(target, derive_seed(seed, name), run).expected
        plain = ForestSettings(max(settings.n_trees // 4, _FEWEST_PILOT_TREES), mtry=settings.mtry)
        response = Response.mean(target.y, target.weights)
        return grow_forest(target.X, response, plain, derive_seed(seed, name), run, clusters=target.units).predict(
            None, run
        )

    if trial.assignment.source == "share":
        trial = replace(trial, assignment=trial.assignment.with_estimate(held_out("propensity", trial.treatments)))
    p = trial.assignment.unbounded
    y, w_residual, partner, refinement = sample.y, d - p, None, None
    if trial.design.strata is not None and getattr(options.learners.get("outcome"), "targets", "any") == "any":
        strata = stratum_effects(trial)
        y = y - strata.offsets
        sample = replace(sample, y=y - strata.average * w_residual, binary=False)
    if options.growth.boost:
        partner = Partner.fit(replace(sample, y=y), seed, run, d, p)
    expected = partner.expected if partner and "outcome" not in options.learners else held_out("outcome", sample)
    if centres:
        response = Response.slope(y - expected, w_residual, weights=sample.weights)
        if options.refine and settings.mtry is None:
            refinement = find_refinement(sample.X, response, _pilot_of(settings, len(y)), seed, run, sample.units)
    else:
        response = Response.slope(y, d, TARGET_OF_SPLIT[options.split])
    grown = GrownForest.grow(study, response, options.growth, seed, run, refinement)
    if partner and centres:
        grown = grown.mixed_with(partner, y - expected, w_residual, sample, run, with_errors)
    favoured = [study.encoder.features[at].covariate for at in refinement.favoured] if refinement else []
    return CausalFit(grown, trial, expected, y - expected, list(dict.fromkeys(favoured)))


def _pilot_of(settings: ForestSettings, n_rows: int) -> ForestSettings:
    """A pilot is judged by means over the rows, in which the trees' noise cancels; so many rows need few trees."""
    return replace(settings, n_trees=max(min(settings.n_trees // 4, _PILOT_SIZE // n_rows), _FEWEST_PILOT_TREES))
