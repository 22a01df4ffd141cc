"""Results in plain words."""

from typing import Any

import pandas as pd

from hte_dask.analysis.heterogeneity import LEVEL, HeterogeneityResult
from hte_dask.analysis.pooled import REVERSED_RANKING
from hte_dask.analysis.summary import ranks_well
from hte_dask.base.text import format_number, p_in_words
from hte_dask.results.result import Result
from hte_dask.results.summary import TEST

_MOST_NAMED = 5
_UNPROVEN = "Differences may still exist: every value in that interval fits the data."


def fit_findings(tables: dict[str, Any]) -> list[str]:
    """A headline and then a sentence each, from a fit's standard tables."""
    result = tables.get("gates") or tables["gavs"]
    gap, groups = _by_term(result).loc["top-bottom"], [row for _, row in result.tidy()[result.groups].iterrows()]
    low, high, share = groups[0], groups[-1], f"{1 / len(groups):.0%}"
    found = differs = ranks_well(result)
    if "gates" in tables:
        outcome, noun = tables["gates"].outcome, "effect"
        differs = (test := tables[TEST]).p_value < LEVEL
        headline = f"{'The' if differs else 'This study does not show that the'} effect differs between people"
        headline += ", but they cannot be ranked well." if differs and not found else "."
        average = _with_interval(_by_term(tables["blp"]).loc["beta1"])
        first = [_evidence(test), f"On average, the treatment changes {outcome} by {average}."]
    else:
        outcome, noun = tables["gavs"].outcome, "outcome"
        headline = (
            f"The covariates predict {outcome}."
            if found
            else f"These data do not show that the covariates predict {outcome}."
        )
        r_squared = tables["accuracy"].frame["estimate"].iloc[0]
        first = [f"Out of sample, the prediction explains {max(r_squared, 0):.0%} of the variance of {outcome}."]
    sentences = [
        headline,
        *first,
        f"The {noun} averages {format_number(high['estimate'])} among the {share} with the highest prediction, and "
        f"{format_number(low['estimate'])} among the {share} with the lowest: a difference of {_with_interval(gap)}, "
        f"{p_in_words(gap['p_value'])}.",
    ]
    if gap["statistic"] < -1:
        return [*sentences, REVERSED_RANKING]
    if not found:
        ending = "The predictions are too rough to choose whom to treat." if differs else _UNPROVEN
        return [*sentences, ending]
    if not differs:
        return [*sentences, "Without support from the direct test, that difference is weak evidence."]
    if "clan" in tables:
        rows = tables["clan"].tidy().query("term == 'top-bottom' and p_adjusted < 0.05")
        rows = rows.sort_values("statistic", key=abs, ascending=False).head(3)
        traits = [f"{'higher' if row.estimate > 0 else 'lower'} in {row.variable}" for row in rows.itertuples()]
        if traits:
            sentences.append(
                f"The top group is {' and '.join(traits)}. This describes the group; it does not show a cause."
            )
    return sentences


def _evidence(test: HeterogeneityResult) -> str:
    named = [f"{name} ({shape})" for name, shape in test.drivers.items()]
    more = f" and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
    drivers = f" It changes with {', '.join(named[:_MOST_NAMED])}{more}." * bool(named)
    return f"The test of any difference in the effect has {p_in_words(test.p_value)}.{drivers}"


def result_finding(result: Any) -> str | None:
    """One sentence for an estimator that reports an average effect."""
    if not isinstance(result, Result) or "ate" not in set(result.frame["term"]):
        return None
    return f"{result.title}. The average effect is {_with_interval(_by_term(result).loc['ate'])}."


def _by_term(result: Result) -> pd.DataFrame:
    return result.tidy().set_index("term")


def _with_interval(row: pd.Series) -> str:
    estimate, low, high = (format_number(row[name]) for name in ("estimate", "conf_low", "conf_high"))
    return f"{estimate} (95% interval {low} to {high})"
