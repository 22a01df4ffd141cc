"""Effects in groups that the user names in advance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import PooledResult, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_comparison
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.base.options import check_keywords
from hte_dask.base.text import in_words, p_in_words
from hte_dask.causal.survival import outcome_in_words
from hte_dask.data import columns, values
from hte_dask.data.people import People
from hte_dask.data.study import Study
from hte_dask.results.style import current_style, styled
from hte_dask.results.table import format_cells
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.testing import JointTest, equality_test, holm

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SUBGROUPS = 50
_FEW_IN_ARM = 15
_MEASURES = ("difference", "ratio", "risk_ratio", "odds_ratio")
_INDENT = "\N{NO-BREAK SPACE}" * 2


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SubgroupResult(PooledResult):
    """`interactions` has each factor's test that its subgroups share one effect, and `measure` names the estimates."""

    interactions: dict[str, JointTest]
    measure: str

    @property
    def joint_test(self) -> JointTest:
        """The test of the only factor."""
        if len(self.interactions) > 1:
            raise InputError("With several factors each has a test of its own: see `interactions`.")
        return next(iter(self.interactions.values()))

    @property
    def figure_size(self) -> tuple[float, float]:
        return 8.6, 1.7 + 0.24 * len(self._lines())

    @property
    def differing(self) -> list[str]:
        """The factors whose interaction is significant after Holm's adjustment for their number."""
        adjusted = holm(np.array([test.p_value for test in self.interactions.values()]))
        return [name for name, p in zip(self.interactions, adjusted, strict=True) if p < 0.05]

    @property
    def finding(self) -> str:
        p = {self.labels(name): test.p_value for name, test in self.interactions.items()}
        if np.isnan(list(p.values())).all():
            return ""
        effect = "effect" if self.measure == "Difference" else self.measure.lower()
        if found := list(map(self.labels, self.differing)):
            tests = in_words([f"{name} (interaction {p_in_words(p[name])})" for name in found])
            allowing = f", even allowing for the {len(p)} factors tested" * (len(p) > 1)
            return f"Among the named subgroups, the {effect} differs by {tests}{allowing}."
        first = list(p)[np.nanargmin(list(p.values()))]
        if len(p) == 1:
            return f"The {effect} does not clearly differ by {first} (interaction {p_in_words(p[first])})."
        return (
            f"Allowing for their number, none of the {len(p)} named factors clearly changes the {effect}; the "
            f"strongest interaction is with {first} ({p_in_words(p[first])} on its own)."
        )

    @property
    def method(self) -> str:
        scale = "as differences" if self.measure == "Difference" else "as ratios of the arms' adjusted means"
        return f"Effects in the named subgroups are given {scale}, with a Wald test of interaction for each factor."

    def display(self) -> pd.DataFrame:
        """A heading with the interaction's p-value for each factor, and then its levels."""
        lines = self._lines()
        is_heading = lines["is_heading"]
        style, effects = current_style(), lines[["estimate", "conf_low", "conf_high"]]
        with styled(style._replace(digits=2) if style.digits is None and self.terms[0].ratio else style):
            numbers = format_cells(effects)
        numbers = numbers.join(format_cells(lines[["control_mean", "p_interaction"]]))

        def counts(arm: str) -> pd.Series:
            wanted = [name for name in (f"events_{arm}", f"n_{arm}") if name in lines]
            return format_cells(lines[wanted].fillna(0).astype(int)).agg("/".join, axis="columns")

        has_events = "events_control" in lines
        unit = "events/n" if has_events else "n"
        shown = pd.DataFrame(
            {f"{arm} {unit}": counts(arm) for arm in ("treated", "control")}
            | ({} if has_events else {"control mean": numbers["control mean"]})
            | {self.measure.lower(): numbers["estimate"]}
            | {self.interval: (numbers["conf low"] + " to " + numbers["conf high"]).replace("n/a to n/a", "n/a")}
        ).mask(is_heading, "", axis="index")
        labels = style.labels
        names = [
            labels(row.factor or "all")
            if row.is_heading or not row.factor
            else _INDENT + labels.level(row.factor, row.term[len(row.factor) + 1 :])
            for row in lines.itertuples()
        ]
        shown.insert(0, "subgroup", names)
        return shown.assign(**{"p for interaction": numbers["p interaction"].where(is_heading, "")})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The forest plot: each subgroup's counts by arm, its effect with an interval, and the interactions."""
        from hte_dask.results.forest_plot import plot_forest

        xlabel = f"{self.measure}, with {self.interval}"
        return plot_forest(self._lines(), self.display(), ax, self.title, xlabel, self.terms[0].ratio, self.figure_size)

    def _lines(self) -> pd.DataFrame:
        """The tidy rows, with each factor's first repeated as its heading."""
        tidy = self.tidy()
        first = ~tidy["factor"].duplicated() & (tidy["factor"] != "")
        lines = tidy.loc[tidy.index.repeat(1 + first)]
        return lines.assign(is_heading=lines.index.duplicated(keep="last")).reset_index(drop=True)


class _Factor(NamedTuple):
    """Each row's subgroup, and the subgroups' terms. The factor without a `name` has everyone in one."""

    name: str
    codes: Ints
    terms: list[str]

    @property
    def members(self) -> Floats:
        return np.eye(len(self.terms))[self.codes]


def subgroups(
    fit: Any,
    by: Any,
    *,
    measure: str = "difference",
    cuts: Mapping[str, Any] | None = None,
    **options: Unpack[EffectOptions],
) -> SubgroupResult:
    """The average effect at each level of each factor in `by`, and for each factor a test that they are equal.

    This is the regression of `gates`, whose options it shares, with a constant for each subgroup. Rows whose
    factor is missing form a subgroup. The p-values hold only for factors that were measured before treatment and
    chosen before seeing the outcomes.

    Parameters
    ----------
    by
        A column, or a list of them. With a list, the table begins with the term `all`.
    measure
        "difference"; "ratio", of the mean outcomes with and without treatment; or for a 0/1 outcome "risk_ratio",
        which is the same, and "odds_ratio". Ratios are tested on the log scale.
    cuts
        Where to cut numeric factors, such as ``{"age": [30, 50]}``. A cut belongs to the range above it.
    """
    return plan_subgroups(fit, by, measure=measure, cuts=cuts, **options).run()


@each_comparison
def plan_subgroups(
    fit: Any, by: Any, *, measure: str = "difference", cuts: Mapping[str, Any] | None = None, **options: Any
) -> Plan[SubgroupResult]:
    check_keywords(options, EffectOptions)
    rows = select_effect_rows(source := as_source(fit), options)
    study, d, is_ratio = source.study, rows.assignment.d, measure != "difference"
    measure_name, factors = _name_of(measure, rows), _factors(study, rows, by, {} if cuts is None else cuts)
    names = np.array([term for factor in factors for term in factor.terms])
    members = [factor.codes == at for factor in factors for at in range(len(factor.terms))]
    fewest = np.array([rows.design.fewest_in_an_arm(d, each) for each in members])
    unit = "rows" if rows.design.clusters is None else "clusters"
    if (fewest < 2).any():
        raise InputError(
            f"Each subgroup needs at least 2 {unit} of each arm, and these have not: {listing(names[fewest < 2])}. "
            "Merge them with others, or leave them out with `subset=`."
        )
    # Adjustment could leave a small positive mean in an arm without a single event.
    outcomes = [rows.y, *[1 - rows.y] * (measure == "odds_ratio")]
    defined = np.array([all(y[each & (d == arm)].any() for y in outcomes for arm in (0, 1)) for each in members])

    def finish(done: Pass) -> SubgroupResult:
        pooled, ends = done.pooled, np.cumsum([0, *(len(factor.terms) for factor in factors)])
        tests = {}
        for factor, (start, stop) in zip(factors, pairwise(ends), strict=True):
            own = np.arange(start, stop)[~np.isnan(pooled.estimate[start:stop])]
            if factor.name and len(own) > 1:
                covariance = pooled.covariance[np.ix_(own, own)]
                tests[factor.name] = equality_test(pooled.estimate[own], covariance, pooled.dof[own].mean())
            elif factor.name:
                tests[factor.name] = JointTest(np.nan, 0, np.nan)
        described = pd.concat([_describe(study, rows, factor, tests) for factor in factors], ignore_index=True)
        terms = [rows.term(name)._replace(ratio=is_ratio) for name in names.tolist()]
        notes = ["p for interaction tests that the effect is the same at all levels of a factor."]
        if is_ratio and (undefined := np.isnan(pooled.estimate)).any():
            notes.append(f"An arm's mean allows no ratio, so the test leaves out: {listing(names[undefined])}.")
        fields = pooled_fields(done, terms, rows, notes, "", **dict(described.items()))
        if is_ratio:
            ratio = np.exp(pooled.estimate)
            fields["frame"] = fields["frame"].assign(estimate=ratio, std_error=ratio * fields["frame"]["std_error"])
            fields |= {"trace": np.exp(fields["trace"]), "monte_carlo_error": ratio * fields["monte_carlo_error"]}
        if (few := fewest < _FEW_IN_ARM).any():
            fields["cautions"] += (
                f"Under {_FEW_IN_ARM} {unit} in an arm make intervals rough: {listing(names[few])}.",
            )
        if rows.assignment.source == "estimated" and (unadjusted := [n for n in tests if n not in study.roles["X"]]):
            fields["cautions"] += (
                f"The propensity was estimated without {listing(unadjusted)}. A factor that also goes with the "
                "treatment biases its subgroups, unless it is computed from covariates: add it to `X`.",
            )
        title = f"Subgroups: effect of {rows.assignment.contrast} on {rows.outcome}"
        people = People.of(study, rows.positions)
        return SubgroupResult(
            title=title + f", by {factors[-1].name}" * (len(tests) == 1),
            interactions=tests,
            measure=measure_name,
            private=frozenset(name for name, each in zip(names.tolist(), members, strict=True) if people.are_few(each)),
            **fields,
        )

    if is_ratio:
        return Plan(source, [partial(_log_ratios, rows, factors, measure == "odds_ratio", defined)], finish)
    return Plan(source, [partial(_differences, rows, factors)], finish)


def _name_of(measure: str, rows: EffectRows) -> str:
    if measure not in _MEASURES:
        raise unknown_name("`measure`", measure, _MEASURES)
    if measure == "difference":
        return "Difference"
    if rows.offer is not rows:
        raise InputError(
            "Ratios cannot go with `received`. Take differences, or the offer's ratios with received=False."
        )
    if values.is_binary(rows.y):
        return "Odds ratio" if measure == "odds_ratio" else "Risk ratio"
    if measure != "ratio":
        raise InputError(f'measure="{measure}" needs a 0/1 outcome, and {rows.outcome!r} is not. Use "ratio".')
    if rows.y.mean() <= 0:
        raise InputError(f"A ratio needs an outcome whose mean is above zero, and that of {rows.outcome!r} is not.")
    return "Ratio of means"


def _factors(study: Study, rows: EffectRows, by: Any, cuts: Mapping[str, Any]) -> list[_Factor]:
    frame = study.frame
    is_list = isinstance(by, list | tuple) and len(by) != len(frame)
    if is_list:
        given = [columns.get_column(frame, each, "by") for each in by]
    else:
        is_list = isinstance(by, pd.DataFrame) and by.shape[1] > 1
        given = columns.get_columns(frame, by, "by") if is_list else [columns.get_column(frame, by, "by")]
    names = [str(column.name) for column in given]
    if not names or len(set(names)) < len(names):
        raise InputError(f"`by` must name one or more factors, each once, not {listing(names) or 'none'}.")
    if not isinstance(cuts, Mapping):
        raise InputError(f"`cuts` must map factors to numbers, such as {{'age': [30, 50]}}, not {cuts!r:.80}.")
    for name in cuts.keys() - names:
        raise unknown_name("factor in `cuts`:", name, names)
    everyone = _Factor("", np.zeros(len(rows.positions), int), ["all"])
    return [*[everyone] * is_list, *(_factor(each.iloc[rows.positions], cuts.get(each.name)) for each in given)]


def _factor(column: pd.Series, cuts: Any) -> _Factor:
    codes, labels = values.ordered_levels(column) if cuts is None else _ranges(column, values.as_list(cuts))
    if (codes < 0).any():
        codes, labels = np.where(codes < 0, len(labels), codes), [*labels, "(missing)"]
    if not 2 <= len(labels) <= MOST_SUBGROUPS:
        raise InputError(
            f"`by` must have 2 to {MOST_SUBGROUPS} levels, but {column.name!r} has {len(labels):,}. "
            f"Cut numbers into ranges with cuts={{{column.name!r}: [...]}}."
        )
    return _Factor(str(column.name), codes, [f"{column.name}={label}" for label in labels])


def _ranges(column: pd.Series, cuts: list[Any]) -> tuple[Ints, list[str]]:
    if not cuts or not all(isinstance(cut, Real) and np.isfinite(float(cut)) for cut in cuts):
        raise InputError(f"The `cuts` of {column.name!r} must be numbers, not {cuts!r:.80}.")
    numbers, ordered = values.numbers(column, "factor with `cuts`"), sorted(set(cuts))
    ends = [values.label_text(cut) for cut in ordered]
    labels = [f"under {ends[0]}", *(f"{low} to under {high}" for low, high in pairwise(ends)), f"{ends[-1]} or more"]
    return np.where(np.isnan(numbers), -1, np.searchsorted(ordered, numbers, side="right")), labels


def _describe(study: Study, rows: EffectRows, factor: _Factor, tests: dict[str, JointTest]) -> pd.DataFrame:
    """Counts are of rows, whatever their weights."""
    members, d = factor.members, rows.assignment.d
    counts = {"n_treated": d, "n_control": 1 - d}
    if (events := _events(study, rows)) is not None:
        counts |= {"events_treated": events * d, "events_control": events * (1 - d)}
    return pd.DataFrame(
        {"size": np.bincount(factor.codes), "control_mean": rows.control_means(members), "factor": factor.name}
        | {name: (each @ members).astype(int) for name, each in counts.items()}
        | {"p_interaction": tests[factor.name].p_value if factor.name else np.nan}
    )


def _events(study: Study, rows: EffectRows) -> Floats | None:
    if rows.outcome != outcome_in_words(study):
        return rows.y if values.is_binary(rows.y) else None
    recorded = study.y[rows.positions]
    if study.event is not None:
        return study.event[rows.positions] * (recorded <= study.roles["horizon"])
    return recorded if values.is_binary(recorded) and not np.isnan(recorded).any() else None


def _differences(rows: EffectRows, factors: Sequence[_Factor], repetition: Repetition) -> Estimate:
    found = []
    for factor in factors:
        members = factor.members
        found.append(rows.with_controls(members[:, 1:]).regress(members, np.eye(len(factor.terms)), repetition))
    return Estimate.join(found)


def _log_ratios(
    rows: EffectRows, factors: Sequence[_Factor], odds: bool, defined: np.ndarray, repetition: Repetition
) -> Estimate:
    effect = _differences(rows, factors, repetition)
    untreated = _differences(rows.of_untreated(repetition), factors, repetition)
    means = np.array([untreated.values + effect.values, untreated.values])
    means[:, ~defined | (means.min(axis=0) <= 0) | (odds & (means.max(axis=0) >= 1))] = np.nan
    logs, slopes = (np.log(means / (1 - means)), 1 / (means * (1 - means))) if odds else (np.log(means), 1 / means)
    assert effect.influence is not None and untreated.influence is not None
    influence = effect.influence * slopes[0] + untreated.influence * (slopes[0] - slopes[1])
    return Estimate(logs[0] - logs[1], influence, effect.dof)
