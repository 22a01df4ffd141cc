"""Honest forests as scikit-learn estimators, with confidence intervals."""

import warnings
from dataclasses import fields, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.seeds import derive_seed, resolve_seed
from hte_dask.causal.diagnostics import evidence_cautions, overlap_cautions
from hte_dask.causal.nuisances import default_bound
from hte_dask.data import columns, values
from hte_dask.data.study import Study, load_study
from hte_dask.engine.progress import say
from hte_dask.engine.tasks import run_tasks
from hte_dask.engine.workers import count_cores
from hte_dask.estimators.forest import averages
from hte_dask.estimators.forest.profiles import covariate_grids, draw_profile
from hte_dask.forest.kernels.records import BAGGED, EFFECT, INDEPENDENT, TREATMENT
from hte_dask.forest.problem import Response
from hte_dask.forest.refinement import Refinement, find_refinement
from hte_dask.forest.settings import COMPILING, ForestSettings
from hte_dask.forest.stored import Run, grow_forest, warm_up
from hte_dask.results.table import Result, critical_value
from hte_dask.stats.regression import degrees_of_freedom

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEWEST_TREES_FOR_INTERVALS = 50
_FEWEST_PILOT_TREES = 50
_FEWEST_UNITS = 4
_TARGET_OF_SPLIT = {"effect": EFFECT, "propensity": TREATMENT}


class _HonestForest(BaseEstimator):
    """What the two forests share. Its protected methods take the workers, so that a cluster can run them."""

    _quantity: str

    def __init__(
        self,
        n_trees: int = 2000,
        *,
        sample_fraction: float = 0.5,
        min_node_size: int = 5,
        alpha: float = 0.05,
        mtry: int | None = None,
        variance: str = "little_bags",
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_trees = n_trees
        self.sample_fraction = sample_fraction
        self.min_node_size = min_node_size
        self.alpha = alpha
        self.mtry = mtry
        self.variance = variance
        self.seed = seed
        self.n_jobs = n_jobs

    def predict(self, X: Any = None) -> Floats:
        """The estimate for each row of `X`; without `X`, out of bag for the rows given to `fit`.

        A frame's columns are matched by name, a matrix's by position.
        """
        return self._estimates(X, self._threads(), with_errors=False)[0]

    def predict_interval(self, X: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Like `predict`, as a frame of `estimate, std_error, conf_low, conf_high` on the rows' index.

        Each interval holds for its own row, not for all at once. It reflects sampling noise but not the
        forest's smoothing, so it covers less often at peaks and edges. With clusters it uses Student's t.
        """
        return self._intervals(X, level, self._threads())

    def profile(self, by: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Intervals along the covariate `by` (default: the most important), the others at their medians.

        A categorical covariate is held at its commonest level.
        """
        check_is_fitted(self)
        if by is None:
            by = self.feature_names_in_[np.argmax(self.feature_importances_)]
        if by not in self._grids:
            raise unknown_name("covariate", by, self._grids)
        grid = self._grids[by][1]
        if not grid:
            raise InputError(f"The covariate {by!r} is missing in every training row. Choose another.")
        rows = pd.DataFrame({name: typical for name, (typical, _) in self._grids.items()} | {by: grid})
        return self.predict_interval(rows, level).set_axis(pd.Index(grid, name=by))

    def plot(self, by: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw `profile(by)` with its 95% band."""
        return draw_profile(self.profile(by), ax, self._quantity)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.target_tags.required = True
        return tags

    def _threads(self) -> Run:
        n_jobs = -1 if self.n_jobs is None else self.n_jobs
        if not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise InputError(f"n_jobs must be a number of threads, or -1 for all cores, not {n_jobs!r}.")
        return partial(run_tasks, n_cores=n_jobs if n_jobs > 0 else max(count_cores(None) + 1 + n_jobs, 1))

    def _settings(self) -> ForestSettings:
        if self.variance not in ("little_bags", "jackknife"):
            raise unknown_name("variance", self.variance, ("little_bags", "jackknife"))
        return ForestSettings(**{field.name: getattr(self, field.name) for field in fields(ForestSettings)})

    def _uses_little_bags(self) -> bool:
        return self.variance == "little_bags"

    def _require_intervals(self, settings: ForestSettings, little_bags: bool) -> None:
        if settings.n_trees < FEWEST_TREES_FOR_INTERVALS:
            raise InputError(
                f"{settings.n_trees} trees are too few for intervals, which need "
                f"{FEWEST_TREES_FOR_INTERVALS} and are tighter with thousands. Raise `n_trees`."
            )
        if little_bags and settings.sample_fraction > 0.5:
            raise InputError(
                f"Little bags need a sample_fraction of 0.5 or less, not {settings.sample_fraction}. "
                "Lower it, or use variance='jackknife'."
            )

    def _grow(
        self,
        study: Study,
        response: Response,
        settings: ForestSettings,
        seed: int,
        run: Run,
        refinement: Refinement | None = None,
    ) -> None:
        """Grow the forest and set the fitted attributes."""
        X, clusters = _training_rows(study)
        self._forest = grow_forest(
            X,
            response,
            settings,
            derive_seed(seed, "trees"),
            run,
            clusters=clusters,
            pairing=BAGGED if self._uses_little_bags() and settings.sample_fraction <= 0.5 else INDEPENDENT,
            favoured=refinement.favoured if refinement else (),
        )
        self._grown_with = settings, self._uses_little_bags()
        self._encoder, self._grids = study.encoder, covariate_grids(study)
        self._index, self._train, self._untrained_X = study.frame.index, study.train, study.X[~study.train]
        self._dof = degrees_of_freedom(clusters)
        self.seed_ = seed
        self.feature_names_in_ = np.array(list(study.encoder.levels), dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        importances = refinement.importances if refinement else self._forest.importances(X.shape[1])
        owners = pd.factorize(pd.Index([feature.covariate for feature in study.encoder.features]))[0]
        self.feature_importances_ = np.bincount(owners, importances)

    def _estimates(self, X: Any, run: Run, *, with_errors: bool) -> Floats:
        """The estimates in row 0 and, if asked for, their standard errors in row 1."""
        check_is_fitted(self)
        warm_up(_announce_compiling)
        predict = self._forest.predict_with_errors if with_errors else self._forest.predict
        if X is not None:
            table = X.to_numpy() if isinstance(X, pd.Series) else X
            found = np.atleast_2d(predict(self._encoder.transform(table), run))
        else:
            found = np.empty((1 + with_errors, len(self._train)))
            found[:, self._train] = predict(None, run)
            if len(self._untrained_X):
                found[:, ~self._train] = predict(self._untrained_X, run)
        if count := np.isnan(found).any(axis=0).sum():
            raise InputError(
                f"Too few of the {self._forest.n_trees:,} trees can predict {count:,} of the rows: the rest "
                f"{'drew those rows or ' * (X is None)}have no usable leaf for them. Raise `n_trees`, or for "
                "an effect check the overlap between the arms."
            )
        return found

    def _intervals(self, X: Any, level: float, run: Run) -> pd.DataFrame:
        check_is_fitted(self)
        self._require_intervals(*self._grown_with)
        multiple = critical_value(level, self._dof)
        estimate, std_error = self._estimates(X, run, with_errors=True)
        low, high = estimate - multiple * std_error, estimate + multiple * std_error
        index = self._index if X is None else X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({"estimate": estimate, "std_error": std_error, "conf_low": low, "conf_high": high}, index)


class RegressionForest(RegressorMixin, _HonestForest):
    """An honest forest for the mean outcome given the covariates (Athey, Tibshirani and Wager 2019).

    Parameters
    ----------
    n_trees, sample_fraction, min_node_size, alpha, mtry
        See `hte_dask.forest.settings.ForestSettings`.
    variance
        "little_bags", or "jackknife" for the infinitesimal jackknife, which wants as many trees as rows.
    seed
        Without one, a fresh seed is drawn and kept as `seed_`.
    n_jobs
        The number of threads, by default all cores. It does not change the results.

    Attributes
    ----------
    feature_importances_
        For each of `feature_names_in_`, its share of the splits at depths 1 to 4, weighted by 1 / depth².
    """

    _quantity = "Prediction"

    def fit(self, X: Any, Y: Any, sample_weight: Any = None, clusters: Any = None) -> Self:
        """Grow the forest. Covariates may be missing or categorical; a tree draws whole `clusters`."""
        settings, seed, run = self._settings(), resolve_seed(self.seed), self._threads()
        study = load_study(Y, X=X, individual_id=clusters)
        _require_units(study, study.train, "")
        response = Response.mean(study.y, _checked_weights(study, sample_weight))
        warm_up(_announce_compiling)
        self._grow(study, response, settings, seed, run)
        return self


class CausalForest(_HonestForest):
    """An honest forest for the effect of a binary treatment given the covariates.

    The estimate is the forest-weighted slope of the outcome on the treatment, after both are centred on their
    out-of-bag predictions (Wager and Athey 2018; Athey, Tibshirani and Wager 2019). It is causal only if the
    treatment is as good as random given the covariates.

    Parameters
    ----------
    n_trees, sample_fraction, min_node_size, alpha, mtry, variance, seed, n_jobs
        As for `RegressionForest`.
    split
        "effect", or "propensity" for trees whose splits predict the treatment and whose whole draw fills the
        leaves. Those use the raw outcome and treatment, and always the jackknife.
    orthogonalize
        False skips the centring, which gives Wager and Athey's double-sample trees.
    refine
        Favour the important covariates when splitting, if pilot forests show that this predicts effects
        better out of bag. It applies only with the default `split`, `orthogonalize` and `mtry`.

    Attributes
    ----------
    feature_importances_
        As for `RegressionForest`. After a refinement they are the pilot's, which favoured no covariate.
    favoured_features_
        The covariates that the refinement favoured; empty without one.
    propensity_
        Each training row's probability of treatment, as given or estimated out of bag.
    """

    _quantity = "Effect"

    def __init__(
        self,
        n_trees: int = 2000,
        *,
        sample_fraction: float = 0.5,
        min_node_size: int = 5,
        alpha: float = 0.05,
        mtry: int | None = None,
        variance: str = "little_bags",
        split: str = "effect",
        orthogonalize: bool = True,
        refine: bool = True,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_trees,
            sample_fraction=sample_fraction,
            min_node_size=min_node_size,
            alpha=alpha,
            mtry=mtry,
            variance=variance,
            seed=seed,
            n_jobs=n_jobs,
        )
        self.split = split
        self.orthogonalize = orthogonalize
        self.refine = refine

    def fit(
        self,
        X: Any,
        Y: Any,
        D: Any,
        prop_score: Any = None,
        clusters: Any = None,
        *,
        train_idx: Any = None,
        treated: Any = None,
        control: Any = None,
    ) -> Self:
        """Grow the forest, and warn if the arms overlap poorly.

        Parameters
        ----------
        X, Y, D
            The covariates, which may be missing or categorical, the outcome and the treatment.
        prop_score
            Known probabilities of treatment, or one for all rows. Otherwise a forest estimates them.
        clusters
            Identifiers of what trees draw whole and standard errors are clustered by. Rows count equally.
        train_idx
            A mask or positions of the rows to learn from. The rest, and further arms, are only predicted.
        treated, control
            The labels of the two arms, where `D` is not 0/1.
        """
        arms = {"train_idx": train_idx, "treated": treated, "control": control}
        self._fit(load_study(Y, D, X, prop_score=prop_score, individual_id=clusters, **arms), self._threads())
        for caution in self._cautions:
            warnings.warn(caution, stacklevel=2)
        return self

    def average_effect(self, target: str = "all") -> Result:
        """The mean effect over "all" training rows, the "treated" or the "control" ones, from AIPW scores.

        The term is `ate`, `att` or `atc`. Estimated propensities are kept 0.025 away from 0 and 1, or a
        quarter of a rare arm's share.
        """
        return self._average(self.predict()[self._train], target)

    def _settings(self) -> ForestSettings:
        if self.split not in tuple(_TARGET_OF_SPLIT):
            raise unknown_name("split", self.split, _TARGET_OF_SPLIT)
        for name in ("orthogonalize", "refine"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        return super()._settings()

    def _uses_little_bags(self) -> bool:
        # Two propensity trees on one half-sample are nearly the same tree, which would inflate the variance.
        return super()._uses_little_bags() and self.split != "propensity"

    def _fit(self, study: Study, run: Run) -> None:
        settings, seed = self._settings(), resolve_seed(self.seed)
        if study.d is None:
            raise InputError("`D` is needed: the treatment. To predict an outcome, use RegressionForest.")
        for arm, name in ((1, "treated "), (0, "control ")):
            _require_units(study, study.train & (study.d == arm), name)
        warm_up(_announce_compiling)
        (X, clusters), y, d = _training_rows(study), study.y[study.train], study.d[study.train]
        pilot = replace(settings, n_trees=max(settings.n_trees // 4, _FEWEST_PILOT_TREES))

        def out_of_bag_mean(name: str, target: Floats) -> Floats:
            plain, own_seed = ForestSettings(pilot.n_trees, mtry=settings.mtry), derive_seed(seed, name)
            forest = grow_forest(X, Response.mean(target), plain, own_seed, run, clusters=clusters)
            return forest.predict(None, run)

        propensity = out_of_bag_mean("propensity", d) if study.p is None else study.p[study.train]
        averages.require_overlap(d, propensity, known=study.p is not None)
        observed = averages.Observed(y, d, out_of_bag_mean("outcome", y), propensity, clusters)
        refinement = None
        if self.orthogonalize and self.split == "effect":
            response = Response.slope(y - observed.expected_y, d - propensity)
            if self.refine and settings.mtry is None:
                refinement = find_refinement(X, response, pilot, seed, run, clusters)
        else:
            response = Response.slope(y, d, _TARGET_OF_SPLIT[self.split])
        self._grow(study, response, settings, seed, run, refinement)
        features, favoured = study.encoder.features, refinement.favoured if refinement else []
        self.favoured_features_ = list(dict.fromkeys(features[at].covariate for at in favoured))
        self.propensity_, self._observed, self._binary = propensity, observed, study.binary
        self._bound = default_bound(d) if study.p is None else 0.0
        self._cautions = overlap_cautions(d, propensity)

    def _average(self, effects: Floats, target: str) -> Result:
        if target not in tuple(averages.TERMS):
            raise unknown_name("target", target, averages.TERMS)
        observed = self._observed
        mean = averages.average_effect(observed, effects, target, self._bound)
        frame = pd.DataFrame({"term": averages.TERMS[target], "estimate": mean.estimate, "std_error": mean.std_error})
        thin = evidence_cautions(observed.y, observed.d, self._binary, observed.clusters, mean.influence[:, 0])
        clustered = "" if self._dof is None else f" in {self._dof + 1:,} clusters"
        note = (
            f"AIPW on {len(effects):,} rows{clustered}, with {'estimated' if self._bound else 'known'} "
            f"propensities; {self._forest.n_trees:,} trees, seed {self.seed_}."
        )
        title = "Average effect from a causal forest"
        return Result(title=title, frame=frame, dof=self._dof, cautions=(*self._cautions, *thin), notes=(note,))


def _announce_compiling() -> None:
    say(COMPILING)


def _training_rows(study: Study) -> tuple[Floats, Ints | None]:
    """The encoded covariates and the clusters of the rows to learn from."""
    rows = slice(None) if study.train.all() else study.train
    return study.X[rows], None if study.units is None else study.units[rows]


def _require_units(study: Study, rows: Any, kind: str) -> None:
    """A tree draws half of the units and halves them again."""
    count = rows.sum() if study.units is None else len(np.unique(study.units[rows]))
    if count < _FEWEST_UNITS:
        unit = "row" if study.units is None else "cluster"
        raise InputError(
            f"There are {count} {kind}{unit}(s), too few for an honest forest, which needs {_FEWEST_UNITS}."
        )


def _checked_weights(study: Study, sample_weight: Any) -> Floats | None:
    if sample_weight is None:
        return None
    weights = values.numbers(columns.get_column(study.frame, sample_weight, "sample_weight"), "weight")
    if not ((weights >= 0).all() and weights.any()):
        raise InputError("sample_weight must be present and 0 or more in every row, and positive in some.")
    return weights
