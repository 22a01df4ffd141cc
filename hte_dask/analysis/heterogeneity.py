"""Whether the effect differs at all, and with which covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import pandas as pd
from scipy import special

from hte_dask.analysis.baselines import plan_mean_baseline, seed_of
from hte_dask.analysis.blp import LinearResult, plan_blp_of
from hte_dask.analysis.complier_rows import ComplierRows
from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.rows import EffectRows
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_comparison
from hte_dask.analysis.sources import Source, as_source
from hte_dask.base.arrays import Floats
from hte_dask.base.options import check_keywords
from hte_dask.base.seeds import generator, resolve_seed
from hte_dask.base.text import p_in_words
from hte_dask.causal.evidence import Shape
from hte_dask.causal.heterogeneity import Heterogeneity, find_heterogeneity
from hte_dask.data.people import People
from hte_dask.data.study import Study
from hte_dask.engine.graph import limit_thread_pools
from hte_dask.results.result import LEFT_OUT
from hte_dask.results.table import Table
from hte_dask.stats.testing import p_values as two_sided

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.05
# The share of the level that goes to the fitted ranking, which can find shapes that the direct test does not try.
_RANKING_SHARE = 0.04
_MOST_SHOWN = 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HeterogeneityResult(Table):
    """`frame` has the term `any`, and then the covariates, strongest first.

    Attributes
    ----------
    p_value
        That of `any`; NaN if nothing could be tested.
    monte_carlo_error
        Its standard deviation over seeds, for these data.
    private
        The covariates in which too few people differ from the rest to be shared.
    """

    p_value: float
    monte_carlo_error: float
    private: frozenset[str]

    def for_sharing(self) -> Self:
        if not self.private:
            return self
        frame = self.frame[~self.frame["term"].isin(self.private) | (self.frame.index == 0)].reset_index(drop=True)
        frame["shape"] = frame["shape"].replace({f"jointly with {name}": "jointly" for name in self.private})
        return replace(self, frame=frame, notes=(*self.notes, LEFT_OUT), private=frozenset())

    def among(self, count: int) -> Self:
        """As one of `count` tests, for all of which `p_adjusted`, `p_value` and the conclusion allow."""
        adjusted = (count * self.frame["p_adjusted"]).clip(upper=1)
        frame = self.frame.assign(p_adjusted=adjusted, shape=self.frame["shape"].where(adjusted < LEVEL, ""))
        conclusion = _conclusion(adjusted[0], int((adjusted[1:] < LEVEL).sum()))
        return replace(self, frame=frame, p_value=float(adjusted[0]), notes=(conclusion, *self.notes[1:]))

    @property
    def drivers(self) -> dict[str, str]:
        """The covariates whose `p_adjusted` is below 0.05, with their shapes."""
        return {term: shape for term, shape in zip(self.frame["term"], self.frame["shape"], strict=True) if shape}

    def display(self) -> pd.DataFrame:
        return super().display().drop(columns="statistic").head(_n_shown(len(self.drivers)) + 1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The evidence for the whole and for the strongest covariates, beside the 5% level."""
        from hte_dask.results.plots import plot_p_values

        rows = self.frame.head(min(_n_shown(len(self.drivers)), 2 * _MOST_SHOWN) + 1)
        labels = [f"{row.term} ({row.shape})" if row.shape else row.term for row in rows.itertuples()]
        return plot_p_values(labels, rows["p_adjusted"].to_numpy(), LEVEL, ax, self.title)


def heterogeneity_test(fit: Any, *, seed: int | None = None, **options: Unpack[EffectOptions]) -> HeterogeneityResult:
    """Test that the effect is the same at all covariate values, and name the covariates with which it changes.

    The term `any` has the p-value of the whole. Each covariate then has a `p_value` of its own, a `p_adjusted` that
    allows for looking at all of them, and the `shape` found if that is below 0.05. Each is tested alone, so one that
    merely goes with a true modifier is named too; `projection` tells them apart. See `gates` for the options.

    No rows are set aside: these are score tests of many shapes, calibrated together by flipping the signs of rows,
    clusters or small strata. `seed` is that of the flips, by default the fit's.
    """
    return plan_heterogeneity_test(fit, seed=seed, **options).run()


@each_comparison
def plan_heterogeneity_test(fit: Any, *, seed: int | None = None, **options: Any) -> Plan[HeterogeneityResult]:
    check_keywords(options, EffectOptions)
    return plan_test_and_blp(as_source(fit), options, seed).then(lambda both: both[0])


def plan_test_and_blp(
    source: Source, options: Mapping[str, Any], seed: int | None = None
) -> Plan[tuple[HeterogeneityResult, LinearResult]]:
    """The test, and the `blp` that it draws on."""
    rows, given = select_effect_rows(source, options), None if seed is None else resolve_seed(seed)

    def finish(found: list[Any]) -> tuple[HeterogeneityResult, LinearResult]:
        (blp, baseline), chosen = found, seed_of(source) if given is None else given
        with limit_thread_pools():
            direct = _test(source, rows, baseline, chosen)
        return _tabulate(source.study, rows, direct, blp, chosen), blp

    return together(source, [plan_blp_of(source, rows), plan_mean_baseline(source, rows)]).then(finish)


def _test(source: Source, rows: EffectRows, baseline: Floats, seed: int) -> Heterogeneity | None:
    study, number = source.study, {name: at for at, name in enumerate(source.study.encoder.levels)}
    centred = baseline - baseline.mean(axis=0)
    outcomes = centred if study.received is None else centred[:, :-1]
    return find_heterogeneity(
        rows.y,
        # Nothing is divided by the propensity, so bounding it would only bias the test.
        replace(rows.assignment, bound=0),
        study.X if len(rows.positions) == len(study.X) else study.X[rows.positions],
        np.array([number[feature.covariate] for feature in study.encoder.features], int),
        generator(seed, "sign flips"),
        adjustments=np.hstack([rows.controls, centred]) if rows.baseline_as_control else rows.controls,
        fixed=rows.fixed_controls,
        # A prediction from one arm alone shares its noise with the scores.
        expected=outcomes.mean(axis=1) if outcomes.size and rows.own and source.baseline_spans_arms else None,
        received=rows.received if isinstance(rows, ComplierRows) else None,
    )


def _tabulate(
    study: Study, rows: EffectRows, found: Heterogeneity | None, blp: LinearResult, seed: int
) -> HeterogeneityResult:
    names, p_any, error = list(study.encoder.levels), _ranking_p_value(blp, rows.own), 0.0
    (statistics, p_values, adjusted), shapes = np.full((3, len(names)), np.nan), [""] * len(names)
    method = "No covariate varies, so this only tests whether the prediction tracks the effect (beta2)."
    if found is not None:
        direct, tested = min(found.p_any / (1 - _RANKING_SHARE), 1), found.covariates
        # R's standard errors are too small this far out in the tail.
        p_any = float(np.fmin(direct, p_any / _RANKING_SHARE)) if rows.se == "adjusted" else direct
        error = float(np.sqrt(found.p_any * (1 - found.p_any) / found.n_flips))
        statistics[tested], p_values[tested] = [shape.z for shape in found.shapes], found.p_values
        # No covariate is named unless the whole is significant, so that the table cannot contradict itself.
        adjusted[tested] = np.maximum(found.p_adjusted, p_any)
        for at, shape in zip(tested, found.shapes, strict=True):
            shapes[at] = _in_words(study, rows, names[at], shape) if adjusted[at] < LEVEL else ""
        method = (
            f"p adjusted allows for testing {len(tested):,} covariate(s). From {found.n_flips:,} sign flips with seed "
            f"{seed}; the Monte Carlo error of `any` is about {error:.1g}."
        )
    order, n_named = np.lexsort((-np.abs(statistics), p_values, adjusted)), int((adjusted < LEVEL).sum())
    frame = {
        "term": ["any", *(names[at] for at in order)],
        "statistic": [abs(special.ndtri(p_any / 2)), *statistics[order]],
        "p_value": [p_any, *p_values[order]],
        "p_adjusted": [p_any, *adjusted[order]],
        "shape": ["", *(shapes[at] for at in order)],
    }
    hidden = [f"The {_n_shown(n_named)} strongest covariates are shown; `tidy()` has all."]
    hidden *= len(names) > _n_shown(n_named)
    return HeterogeneityResult(
        title=f"Heterogeneity: does the effect of {rows.assignment.contrast} on {rows.outcome} differ?",
        frame=pd.DataFrame(frame),
        notes=(_conclusion(p_any, n_named), *hidden, method, blp.rows_note, *rows.notes),
        cautions=rows.cautions,
        p_value=p_any,
        monte_carlo_error=error,
        private=_private(study, rows),
    )


def _private(study: Study, rows: EffectRows) -> frozenset[str]:
    people, shared = People.of(study, rows.positions), set()
    for feature, column in zip(study.encoder.features, study.X.T, strict=True):
        if feature.covariate not in shared and not people.singled_out_by({"": column[rows.positions]}, set()):
            shared.add(feature.covariate)
    return frozenset(study.encoder.levels.keys() - shared)


def _ranking_p_value(blp: LinearResult, one_sided: bool) -> float:
    """That of `beta2`. Only a positive one is evidence, if the prediction was trained on this very effect."""
    statistic = blp.tidy()["statistic"][1]
    return float(special.stdtr(blp.dof[1], -statistic) if one_sided else two_sided(statistic, blp.dof[1]))


def _n_shown(n_named: int) -> int:
    return max(n_named, _MOST_SHOWN)


def _in_words(study: Study, rows: EffectRows, name: str, shape: Shape) -> str:
    levels = study.encoder.levels[name]
    if shape.word == "jointly":
        return f"jointly with {list(study.encoder.levels)[shape.partner]}"
    if shape.word == "missing":
        return f"{'higher' if shape.z > 0 else 'lower'} if missing"
    if levels is None:
        return shape.word
    if len(levels) == 2:
        column = [feature.covariate for feature in study.encoder.features].index(name)
        higher = int(shape.z > 0)
        if not People.of(study, rows.positions).are_few(study.X[rows.positions, column] == higher):
            return f"higher if {levels[higher]}"
    return "by level"


def _conclusion(p_any: float, n_named: int) -> str:
    if np.isnan(p_any):
        return "Neither a covariate nor the prediction varies, so there is nothing to test."
    if p_any >= LEVEL:
        return f"There is no evidence that the effect differs ({p_in_words(p_any)}), which does not prove it constant."
    which = "A named covariate goes with the effect, and need not cause it to differ."
    return f"The effect differs with the covariates ({p_in_words(p_any)}). " + (
        which if n_named else "No single one can be named."
    )
