"""Rerunning a whole analysis on treatments that were drawn afresh, and so do nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import Field

from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import comparisons_of, heading_of
from hte_dask.analysis.sources import HeldOut, as_source
from hte_dask.analysis.summary import summary
from hte_dask.base.errors import InputError
from hte_dask.base.options import Options
from hte_dask.base.seeds import Key, derive_seed, generator, resolve_seed
from hte_dask.base.tasks import serially
from hte_dask.causal.assignment import Assignment
from hte_dask.data.study import Study
from hte_dask.engine.progress import progress_bar, say
from hte_dask.engine.tasks import run_tasks
from hte_dask.engine.workers import open_workers
from hte_dask.estimators.ensemble.fit import as_fit
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.estimators.ensemble.stored import stored_options
from hte_dask.estimators.single_fit import FitResult, SeveralResults
from hte_dask.learners.base import warm_up_learners
from hte_dask.results.stacked import Stacked
from hte_dask.results.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Given a study and a seed, the tidy table of every test.
Reanalysis = Callable[[Study, int], pd.DataFrame]
_TERMS = ("ate", "any", "beta1", "beta2", "top-bottom")
_LEVEL = 0.05


class PlaceboOptions(Options):
    draws: int = Field(200, ge=1, le=100_000)
    M: int = Field(3, ge=2, le=1_000)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Placebo(Table):
    """`statistics` holds each test's t statistic in every draw; for `any`, the z that has its p-value."""

    statistics: pd.DataFrame

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """How often each test rejected, beside the 5% that it should."""
        from hte_dask.results.plots import plot_bars

        ax = plot_bars(
            self.frame["term"], 100 * self.frame["rejection_rate"], ax, self.title, "Draws with p < 0.05 (%)"
        )
        ax.axvline(100 * _LEVEL, color="black", linewidth=0.8, linestyle="--")
        return ax


def placebo(
    fit: Any,
    draws: int = 200,
    *,
    M: int = 3,
    arm: Any = None,
    outcome: Any = None,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **objects: Any,
) -> Placebo | Stacked:
    """How often the analysis finds an effect in these very data when there is none.

    Each of the `draws` assigns the treatment again by the declared design, keeps the outcomes, and refits
    everything, the ensemble with `M` repetitions. `rejection_rate` is the share of draws with p < 0.05, and should
    be near or below 0.05. `statistic` is the t statistic of the same analysis on the real assignment, and `p_value`
    the share of draws at least as extreme: an exact test that the treatment changes nobody's outcome.

    With several arms or outcomes, each comparison is redrawn within its two arms; `arm` and `outcome` choose some.
    `seed` defaults to the fit's. For a reopened store, options that held Python objects must be passed again.
    """
    options = PlaceboOptions(draws=draws, M=M)
    which = {"arm": arm, "outcome": outcome}
    chosen = comparisons_of(as_source(fit, needs_predictions=False, several=True), which, other_outcomes=False)
    fits = [fit.select(**one.key) if isinstance(fit, SeveralResults) else fit for one in chosen]
    if not isinstance(fits[0], FitResult):
        fits = [as_fit(fit).select(one.key.get("arm"), one.key["outcome"]) for one in chosen]
    results = [_placebo(each, options, seed, n_cores, client, progress, objects) for each in fits]
    return results[0] if len(results) == 1 else Stacked.of(results, *heading_of(results, chosen))


def _placebo(
    fit: Any,
    options: PlaceboOptions,
    seed: int | None,
    n_cores: int | None,
    client: Any,
    progress: bool,
    objects: dict[str, Any],
) -> Placebo:
    study, draws = as_source(fit, needs_predictions=False).study, options.draws
    if study.observational:
        raise InputError(
            "A placebo redraws the treatment as it was randomised, so it cannot go with observational=True."
        )
    # A fresh offer would move nobody, and leave no compliers.
    offer, study = study.received is not None, study.without("received")
    if isinstance(fit, FitResult):
        analysis: Reanalysis = partial(_refit_once, fit.refit)
    else:
        select_effect_rows(fit, {})
        method = stored_options(fit.whole, {**fit.objects, **objects})
        warm_up_learners(Ensemble.of(study, method).learners, partial(say, enabled=progress))
        analysis, n_cores = partial(_refit_ensemble, method, options.M), n_cores or fit.n_cores
    assignment = Assignment.of(study)
    if isinstance(fit, FitResult) and assignment.source == "share":
        raise InputError(
            "A placebo redraws the treatment as it was randomised, but this result's propensity was estimated. "
            "For a trial, give `prop_score` or `strata`."
        )
    seed, tables = fit.seed if seed is None else resolve_seed(seed), list[pd.DataFrame]()
    with open_workers(n_cores, client) as workers, progress_bar("Draws", draws + 1, progress) as advance:
        while len(tables) <= draws:
            numbers = range(len(tables), min(len(tables) + 8 * workers.threads(), draws + 1))
            tables += run_tasks(_draw, (analysis, study, seed), numbers, n_cores=n_cores, client=client)
            advance(len(numbers))
    return _tabulate(
        tables, f"Placebo{' of the offer' * offer}: effect of {assignment.contrast} on {study.roles['Y']}", seed
    )


def _draw(shared: tuple[Reanalysis, Study, int], number: int) -> pd.DataFrame:
    """Draw 0 is the real assignment."""
    analysis, study, seed = shared
    if number:
        assert study.d is not None
        d = study.d.copy()
        d[study.train] = Assignment.of(study).take(study.train).redraw(generator(seed, "placebo", number))
        study = replace(study, d=d)
    table = analysis(study, derive_seed(seed, "placebo fit", number))
    return table[table["term"].isin(_TERMS)].set_index("term")[["statistic", "p_value"]]


def _refit_once(refit: Any, study: Study, seed: int) -> pd.DataFrame:
    result = refit(study, seed, serially)
    return pd.concat([result.tidy(), *([] if result.held_out.refusal else [summary(result).tidy()])])


def _refit_ensemble(options: EnsembleOptions, M: int, study: Study, seed: int) -> pd.DataFrame:
    ensemble = Ensemble.of(study, options)
    fit = HeldOut(
        study=study,
        method="a placebo",
        rows=study.counted,
        repetition=lambda m: ensemble.repetition(Key(seed, m)),
        M=M,
        K=options.K,
        baseline_spans_arms=options.metalearner == "r",
    )
    return summary(fit).tidy()


def _tabulate(tables: list[pd.DataFrame], title: str, seed: int) -> Placebo:
    real, *drawn = tables
    statistics, p_values = (
        pd.DataFrame([table[name].to_numpy() for table in drawn], columns=real.index) for name in real
    )
    rate, count = (p_values < _LEVEL).mean(), len(drawn)
    # An undefined statistic, as of a constant prediction, is the least extreme.
    as_extreme = (statistics.abs().fillna(0) >= real["statistic"].abs().fillna(0)).sum()
    frame = pd.DataFrame(
        {
            "rejection_rate": rate,
            "monte_carlo_error": np.sqrt(rate * (1 - rate) / count),
            "statistic": real["statistic"],
            "p_value": (as_extreme + 1) / (count + 1),
        }
    )
    too_often = rate.index[rate > _LEVEL + 2.5 * np.sqrt(_LEVEL * (1 - _LEVEL) / count)]
    notes = (
        f"The rejection rate is the share of {count:,} fresh assignments (seed {seed}) in which the test had p < 0.05.",
        "The p value is the share of them whose statistic was as extreme as that of the real assignment.",
    )
    cautions = tuple(f"`{term}` rejects too often on these data; rely on this table's p value." for term in too_often)
    return Placebo(title=title, frame=frame.reset_index(), notes=notes, cautions=cautions, statistics=statistics)
