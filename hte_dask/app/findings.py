"""Results in plain words. Every number and verdict comes from a table of the same report."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hte_dask.analysis.heterogeneity import LEVEL, HeterogeneityResult
from hte_dask.analysis.pooled import REVERSED_RANKING
from hte_dask.analysis.sources import Source
from hte_dask.analysis.subgroups import SubgroupResult
from hte_dask.analysis.summary import ranks_well
from hte_dask.app.design_section import arm_name, outcome_name
from hte_dask.base.text import format_number, in_words, p_in_words, quoted, with_minus_signs
from hte_dask.data import values
from hte_dask.data.study import Study
from hte_dask.results.labels import Labels
from hte_dask.results.result import Result
from hte_dask.results.summary import TEST
from hte_dask.results.table import Table

_MOST_NAMED = 5
_MOST_TRAITS = 3
_FRACTIONS = {2: "half", 3: "third", 4: "quarter", 5: "fifth", 10: "tenth"}
# The terms that can lead an estimator's table, and whom each is about.
_AVERAGES = {
    "ate": "",
    "beta1": "",
    "att": " among the treated",
    "atc": " among the controls",
    "ato": " among those who could be in either arm",
}


class Finding(NamedTuple):
    """Some paragraphs, under a `heading` if the report has several."""

    heading: str
    paragraphs: list[str]


def headline(source: Source | None, main: Mapping[str, Any], further: Sequence[Table], labels: Labels) -> str:
    if source is not None and "gavs" in main:
        claim = f"covariates predict {labels(source.study.roles['Y'])}."
        return f"The {claim}" if ranks_well(main["gavs"]) else f"These data do not show that the {claim}"
    if TEST not in main:
        return "Treatment effects"
    differs = [test.p_value < LEVEL for test in main[TEST].parts]
    if any(differs):
        count = len(differs)
        where = f" in {'each' if all(differs) else sum(differs)} of the {count} comparisons" * (count > 1)
        ranked = any(ranks_well(groups) for groups in compress(main["gates"].parts, differs))
        return f"The effect differs between people{where}{', but they cannot be ranked well' * (not ranked)}."
    named = [part for table in further for part in table.parts if isinstance(part, SubgroupResult) and part.differing]
    if named or any(getattr(table, "rules", None) for table in further):
        return "The effect seems to differ between some subgroups, but a test of all covariates does not confirm it."
    return "This study does not show that the effect differs between people."


def findings(source: Source, estimator: Table | None, main: Mapping[str, Any], labels: Labels) -> list[Finding]:
    """One for each arm and outcome."""
    found, comparisons = [], source.comparisons
    for at, study in enumerate(each.study for each in comparisons):
        tables = {name: table.parts[at] for name, table in main.items() if len(table.parts) == len(comparisons)}
        if study.d is None:
            found.append(Finding("", _of_prediction(study, tables, labels)))
            continue
        average = tables.get("overlap", tables.get("blp")) if estimator is None else estimator.parts[at]
        paragraphs = [_average(average, study, labels), _heterogeneity(study, tables, labels)]
        arms = f"{arm_name(study, 1, labels)} against {arm_name(study, 0, labels)}"
        heading = [labels(study.roles["Y"])] * (len(source.study.outcomes) > 1) + [arms] * (
            len(source.study.treated_arms) > 1
        )
        found.append(Finding(": ".join(heading), list(filter(None, paragraphs))))
    return found


def table_findings(table: Any, several: bool) -> list[str]:
    """What a further table has to say. Where the report is about `several` comparisons, it says of which."""
    found = []
    for part in table.parts:
        kind, _, subject = part.heading.partition(": ")
        lead, sentence = (
            f"For the {subject}: " * (several and subject.startswith("effect")),
            getattr(part, "finding", ""),
        )
        if hasattr(part, "held_out"):
            arms = " against ".join(arm_name(part.study, arm, part.labels) for arm in (1, 0))
            lead, sentence = f"By {kind}, ", _average(part, part.study, part.labels, f" of {arms}")
        if sentence:
            found.append(f"{lead}{sentence[0].lower()}{sentence[1:]}" if lead else sentence)
    return found


def _average(result: Any, study: Study, labels: Labels, of: str = "") -> str:
    if not isinstance(result, Result):
        return ""
    rows = result.tidy().dropna(subset="estimate").set_index("term")
    if (term := next((term for term in rows.index if term in _AVERAGES), None)) is None:
        return ""
    row, whom = rows.loc[term], _AVERAGES[term]
    if study.received is not None and term in ("ate", "beta1"):
        whom = " among compliers"
    sentence = f"The average effect{of} on {outcome_name(study, labels)}{whom} is {_with_interval(row, result)}"
    if (study.binary and study.event is None) or study.roles["survival"] == "probability":
        sentence += f", or {100 * row['estimate']:z.1f} percentage points"
    if not row["conf_low"] > 0 and not row["conf_high"] < 0:
        return f"{sentence}, which is not clearly different from zero."
    if study.roles["better"] is not None or study.event is not None:
        sentence += f". Since {study.better} is taken as better, that is a "
        sentence += "benefit" if (row["estimate"] > 0) == (study.better == "higher") else "harm"
    if (adjusted := row.get("p_adjusted", 0)) >= 1 - result.level:
        sentence += f", although among so many comparisons it could be chance (adjusted {p_in_words(adjusted)})"
    if "risk_ratio" in rows.index:
        sentence += f". The risk ratio is {_with_interval(rows.loc['risk_ratio'], result)}"
    return f"{sentence}."


def _heterogeneity(study: Study, tables: Mapping[str, Any], labels: Labels) -> str:
    if TEST not in tables:
        return ""
    test, groups = tables[TEST], tables["gates"]
    differs, ranked = test.p_value < LEVEL, ranks_well(groups)
    sentences = [_evidence(study, test, labels), _gap(groups, "effect")]
    if _term(groups, "top-bottom")["statistic"] < -1:
        sentences.append("The ranking thus failed on new rows, which is no reason to reverse it.")
    elif not ranked and _term(groups, "top-bottom")["conf_low"] > 0:
        adjusted = p_in_words(_term(groups, "top-bottom")["p_adjusted"])
        sentences.append(f"Among so many comparisons, that difference could be chance (adjusted {adjusted}).")
    elif differs and not ranked:
        sentences.append("The predictions are too rough to say who is affected most.")
    elif not ranked:
        sentences.append("Differences may still exist: every value in that interval fits the data.")
    elif not differs:
        sentences.append("Without support from the direct test, that difference is weak evidence.")
    elif "clan" in tables and len(tables["clan"].frame):
        sentences.append(_traits(study, tables["clan"], labels))
    return " ".join(filter(None, sentences))


def _of_prediction(study: Study, tables: Mapping[str, Any], labels: Labels) -> list[str]:
    r_squared, groups = tables["accuracy"].frame["estimate"].iloc[0], tables["gavs"]
    sentences = [
        f"Out of sample, the prediction explains {max(r_squared, 0):.0%} of the variance of {labels(groups.outcome)}.",
        _gap(groups, "outcome"),
    ]
    if _term(groups, "top-bottom")["statistic"] < -1:
        sentences.append(REVERSED_RANKING)
    elif ranks_well(groups) and "clan" in tables and len(tables["clan"].frame):
        sentences.append(_traits(study, tables["clan"], labels))
    return [" ".join(sentences).strip()]


def _evidence(study: Study, test: HeterogeneityResult, labels: Labels) -> str:
    if np.isnan(test.p_value):
        return "Nothing varies that the effect could differ with."
    p = "adjusted " * bool(test.p_value > test.frame["p_value"][0]) + p_in_words(test.p_value)
    if test.p_value >= LEVEL:
        return f"A direct test does not show that the effect differs between people ({p})."
    named = list(dict.fromkeys(_driver(study, name, shape, labels) for name, shape in test.drivers.items()))
    more = [f"changes with {len(named) - _MOST_NAMED:,} more"] * (len(named) > _MOST_NAMED)
    drivers = f": it {in_words(named[:_MOST_NAMED] + more)}" * bool(named)
    return f"A direct test shows that the effect differs between people ({p}){drivers}."


def _driver(study: Study, column: str, shape: str, labels: Labels) -> str:
    name = quoted(labels(column))
    side, is_level, level = shape.partition(" if ")
    if shape in ("rising", "falling") and _is_indicator(study, column):
        side, is_level, level = "higher" if shape == "rising" else "lower", " if ", "1"
    if is_level:
        return f"is {side} where {name} is {labels.level(column, level)}"
    if shape.startswith("jointly with "):
        return f"depends jointly on {in_words(sorted([name, quoted(labels(shape.removeprefix('jointly with ')))]))}"
    verbs = {"rising": "rises with", "falling": "falls with", "curved": "follows a curve in"}
    return f"{verbs.get(shape, 'varies with')} {name}"


def _is_indicator(study: Study, column: str) -> bool:
    numbers = values.numbers_or_none(study.frame[column])
    return numbers is not None and values.is_binary(numbers)


def _gap(result: Any, noun: str) -> str:
    rows, gap = result.tidy()[result.groups], _term(result, "top-bottom")
    groups, shares = rows["estimate"], rows["size"].to_numpy()[[-1, 0]] / rows["size"].sum()
    # Weights, or cuts that were set on other rows, make the groups unequal.
    even = len(groups) in _FRACTIONS and np.allclose(shares * len(groups), 1, atol=0.1)
    top, bottom = [_FRACTIONS[len(groups)] if even else f"{share:.0%} of rows" for share in shares]
    return (
        f"The {noun} averages {format_number(groups.iloc[-1])} in the {top} with the highest predictions and "
        f"{format_number(groups.iloc[0])} in the {bottom} with the lowest, a difference of "
        f"{_with_interval(gap, result, with_p=True)}."
    )


def _traits(study: Study, clan: Any, labels: Labels) -> str:
    tidy = clan.tidy()
    means = tidy.pivot(index="variable", columns="term", values="estimate")
    rows = tidy.query("term == 'top-bottom' and p_adjusted < @LEVEL").sort_values("statistic", key=abs, ascending=False)
    traits: dict[str, str] = {}
    for name in rows["variable"]:
        top, bottom = means.loc[name, ["top", "bottom"]]
        column, _, level = (name, "", "1") if name in study.frame else name.partition("=")
        if name not in study.frame or _is_indicator(study, name):
            trait = f"{quoted(labels(column))} is {labels.level(column, level)} for {top:.0%} against {bottom:.0%}"
        else:
            trait = f"{quoted(labels(name))} averages {format_number(top)} against {format_number(bottom)}"
        # One level of a column is enough.
        traits.setdefault(column, trait)
    if not traits:
        return ""
    listed = "; ".join(list(traits.values())[:_MOST_TRAITS])
    return f"The top group stands apart from the bottom one: {listed}. That describes the groups, and shows no cause."


def _term(result: Result, term: str) -> pd.Series:
    return result.tidy().set_index("term").loc[term]


def _with_interval(row: pd.Series, result: Table, with_p: bool = False) -> str:
    estimate, low, high = (with_minus_signs(format_number(row[name])) for name in ("estimate", "conf_low", "conf_high"))
    return f"{estimate} ({result.interval} {low} to {high}{f', {p_in_words(row.p_value)}' * with_p})"
