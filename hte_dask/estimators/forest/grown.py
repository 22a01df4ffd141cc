"""A grown forest together with the study that it learnt from."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import derive_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.data.study import Study
from hte_dask.engine.progress import say
from hte_dask.estimators.forest.partner import Partner
from hte_dask.forest.kernels.records import BAGGED, INDEPENDENT
from hte_dask.forest.problem import Response
from hte_dask.forest.refinement import Refinement
from hte_dask.forest.settings import COMPILING, ForestSettings
from hte_dask.forest.stored import Forest, grow_forest, warm_up
from hte_dask.learners.boost import BOOST
from hte_dask.learners.sample import Sample
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.testing import critical_value

FEWEST_TREES_FOR_INTERVALS = 50
_FEWEST_UNITS = 4


@dataclass(frozen=True)
class Growth:
    """How a forest is grown, whether its variance comes from little bags, and whether boosted models help it."""

    settings: ForestSettings
    little_bags: bool
    boost: bool

    def require_intervals(self) -> None:
        settings = self.settings
        if settings.n_trees < FEWEST_TREES_FOR_INTERVALS:
            raise InputError(
                f"{settings.n_trees} trees are too few for intervals, which need "
                f"{FEWEST_TREES_FOR_INTERVALS} and are tighter with thousands. Raise `n_trees`."
            )
        if self.little_bags and settings.sample_fraction > 0.5:
            raise InputError(
                f"Little bags need a sample_fraction of 0.5 or less, not {settings.sample_fraction}. "
                "Lower it, or use variance='jackknife'."
            )


@dataclass(frozen=True, eq=False)
class GrownForest:
    """`importances` has one entry for each covariate. `out_of_bag` is what the trees gave the training rows."""

    forest: Forest
    growth: Growth
    study: Study
    seed: int
    importances: Floats
    partner: Partner | None = None
    out_of_bag: Floats | None = None

    @classmethod
    def grow(
        cls,
        study: Study,
        response: Response,
        growth: Growth,
        seed: int,
        run: TaskMap,
        refinement: Refinement | None = None,
    ) -> "GrownForest":
        X, settings = study.X if study.train.all() else study.X[study.train], growth.settings
        forest = grow_forest(
            X,
            response,
            settings,
            derive_seed(seed, "trees"),
            run,
            clusters=study.design.take(study.train).units,
            pairing=BAGGED if growth.little_bags and settings.sample_fraction <= 0.5 else INDEPENDENT,
            favoured=refinement.favoured if refinement else (),
        )
        importances = refinement.importances if refinement else forest.importances(X.shape[1])
        owners = pd.factorize(pd.Index([feature.covariate for feature in study.encoder.features]))[0]
        return cls(forest, growth, study, seed, np.bincount(owners, importances).astype(float))

    def mixed_with(
        self,
        partner: Partner,
        residual: Floats,
        contrast: Floats | float,
        sample: Sample,
        run: TaskMap,
        with_errors: bool = False,
    ) -> "GrownForest":
        """See `Partner.weighed`. If the training rows' errors will be asked for, `with_errors` saves a second pass."""
        own = self._of_trees(None, run, with_errors)
        return replace(self, partner=partner.weighed(own[0], residual, contrast, sample), out_of_bag=own)

    def _of_trees(self, X: Floats | None, run: TaskMap, with_errors: bool) -> Floats:
        if X is None and self.out_of_bag is not None and len(self.out_of_bag) > with_errors:
            return self.out_of_bag[: 1 + with_errors]
        return np.atleast_2d((self.forest.predict_with_errors if with_errors else self.forest.predict)(X, run))

    def estimates(self, X: Any, run: TaskMap, *, with_errors: bool) -> Floats:
        """The estimates in row 0 and, if asked for, their standard errors in row 1."""
        load_kernels()
        study = self.study

        def predict(rows: Floats, out_of_bag: bool = False) -> Floats:
            found = self._of_trees(None if out_of_bag else rows, run, with_errors)
            return found if self.partner is None else self.partner.mix(found, rows, run, out_of_bag)

        if X is not None:
            found = predict(study.encoder.transform(X.to_numpy() if isinstance(X, pd.Series) else X))
        else:
            found = np.empty((1 + with_errors, len(study.train)))
            found[:, study.train] = predict(study.X[study.train], out_of_bag=True)
            if not study.train.all():
                found[:, ~study.train] = predict(study.X[~study.train])
        found[0] = study.bounded(found[0])
        if count := np.isnan(found).any(axis=0).sum():
            raise InputError(
                f"Too few of the {self.forest.n_trees:,} trees can predict {count:,} of the rows: the rest "
                f"{'drew those rows or ' * (X is None)}have no usable leaf for them. Raise `n_trees`, or for "
                "an effect check the overlap between the arms."
            )
        return found

    def intervals(self, X: Any, level: float, run: TaskMap) -> pd.DataFrame:
        self.growth.require_intervals()
        design = self.study.design
        multiple = critical_value(level, np.inf if design.clusters is None else design.count(self.study.train) - 1)
        estimate, std_error = self.estimates(X, run, with_errors=True)
        low, high = self.study.bounded(estimate + multiple * np.array([-std_error, std_error]))
        index = self.study.frame.index if X is None else X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({"estimate": estimate, "std_error": std_error, "conf_low": low, "conf_high": high}, index)


@cache
def load_kernels() -> None:
    announce = cache(partial(say, COMPILING))
    warm_up(announce)
    BOOST.load_kernels(announce)


def require_units(study: Study, rows: Mask, kind: str) -> None:
    """A tree draws half of the units and halves them again."""
    units = study.design.units
    if (count := rows.sum() if units is None else count_clusters(units[rows])) < _FEWEST_UNITS:
        unit = "row" if units is None else "cluster"
        raise InputError(
            f"There are {count} {kind}{unit}(s), too few for an honest forest, which needs {_FEWEST_UNITS}."
        )
