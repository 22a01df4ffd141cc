"""A study's design in words, for the top of its report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.base.text import counted, format_number, in_words, p_in_words, quoted
from hte_dask.data.study import Study
from hte_dask.results.labels import Labels
from hte_dask.results.table import Table
from hte_dask.stats.clusters import count_clusters


def is_randomised(source: Source) -> bool:
    """Whether the analysis took the probabilities of treatment as known."""
    first = source.comparisons[0]
    return not (first.study.observational or (isinstance(first, HeldOut) and first.estimated is not None))


def describe_design(source: Source, checks: Mapping[str, Any], labels: Labels) -> list[str]:
    """A paragraph on the assignment, one on the outcomes, and one on attrition and balance."""
    studies = [each.study for each in source.comparisons]
    study, analysed = studies[0], np.logical_or.reduce([each.train for each in studies])
    rows = f"{analysed.sum():,} rows" + f", of {len(analysed):,} in the data," * (not analysed.all())
    if study.arms is None:
        outcome = labels(study.roles["Y"])
        first = [f"This analysis predicts {outcome} from {_covariates(study)}. It learns from {rows.rstrip(',')}."]
    else:
        treated = list(dict.fromkeys(arm_name(each, 1, labels) for each in studies))
        kind = (
            "randomised trial" if is_randomised(source) else "observational study" if study.observational else "study"
        )
        first = [
            f"This {kind} compares {in_words(treated)} with {arm_name(study, 0, labels)}.",
            f"The analysis uses {rows} and {_covariates(study)}.",
            *_assignment(source, study, analysed, labels),
        ]
    notes = [note for note in study.notes if all(note in each.notes for each in studies)]
    paragraphs = [
        [*first, *_structure(study, analysed, labels), *notes],
        _outcomes(studies, labels),
        _checked(source, checks, labels),
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def arm_name(study: Study, arm: int, labels: Labels) -> str:
    """A code means nothing without its column."""
    assert study.arms is not None
    name = labels.arm(study.arms[arm])
    return f"{labels(study.roles['D'])} = {name}" if name.replace(".", "").lstrip("-").isdigit() else f"“{name}”"


def outcome_name(study: Study, labels: Labels) -> str:
    """What the effects are on."""
    if study.event is None:
        return labels(study.roles["Y"])
    what = (
        "the mean time free of the event up to" if study.roles["survival"] == "rmst" else "being free of the event at"
    )
    return f"{what} {study.roles['horizon']:,g} ({labels(study.roles['Y'])})"


def arms_table(source: Source, labels: Labels) -> Table | None:
    """Each arm's rows and raw mean, for each outcome."""
    rows = {}
    for study in (each.study for each in source.comparisons):
        if study.d is None or study.arms is None:
            return None
        for arm, name in enumerate(study.arms):
            rows[study.roles["Y"], name] = {"outcome": study.roles["Y"], "arm": name} | _arm_row(study, arm)
    frame = pd.DataFrame(rows.values())
    idle = ["outcome"] * (frame["outcome"].nunique() == 1) + ["without_outcome"] * (not frame["without_outcome"].any())
    return Table(title="Arms", frame=frame.drop(columns=idle), labels=labels)


def _arm_row(study: Study, arm: int) -> dict[str, Any]:
    assigned = study.counted & (study.d == arm)
    used, design = study.train & assigned, study.design
    row: dict[str, Any] = {
        "role": ("control", "treated")[arm],
        "rows_analysed": used.sum(),
        "without_outcome": (assigned & np.isnan(study.y)).sum(),
    }
    if design.randomised is not None:
        row["clusters"] = count_clusters(design.randomised[used])
    if study.received is not None:
        row["share_treated"] = design.take(used).mean(study.received[used])
    if study.event is not None:
        return row | {
            "events_by_the_horizon": int((study.event[used] * (study.y[used] <= study.roles["horizon"])).sum())
        }
    seen = used & ~np.isnan(study.y)
    return row | {"unadjusted_mean": design.take(seen).mean(study.y[seen])}


def _covariates(study: Study) -> str:
    return counted(len(study.roles["X"]), "covariate") if study.roles["X"] else "no covariates"


def _assignment(source: Source, study: Study, rows: Any, labels: Labels) -> list[str]:
    roles, design = study.roles, study.design
    if not is_randomised(source):
        return [
            "The probability of treatment was estimated from the covariates, so the effects are causal only if these "
            "hold everything that affects both the treatment and the outcome."
        ]
    whole = "Treatment was assigned to " + (
        "individual rows"
        if design.randomised is None
        else f"{count_clusters(design.randomised[rows]):,} whole clusters ({labels(_randomised_column(study))})"
    )
    if design.strata is not None:
        names = in_words([labels(name) for name in roles["strata"]])
        whole += f" within {counted(len(np.unique(design.strata[rows])), 'stratum', 'strata')} ({names})"
    if isinstance(known := roles["prop_score"], str):
        whole += f", with known probabilities ({labels(known)})"
    elif known is not None:
        whole += f", with probability {known:g}"
    return [f"{whole}."]


def _randomised_column(study: Study) -> str:
    """The larger of the declared units, unless its rows differ in their arm."""
    names = [name for name in (study.roles["se_cluster_id"], study.roles["individual_id"]) if name]
    assert study.design.randomised is not None
    count = count_clusters(study.design.randomised[study.train])
    return next((name for name in names if study.frame[name][study.train].nunique() == count), names[0])


def _structure(study: Study, rows: Any, labels: Labels) -> list[str]:
    roles, design, sentences = study.roles, study.design, []
    if design.clusters is not None:
        name = roles["se_cluster_id"] or roles["individual_id"]
        whole = design.strata is not None and design.small_strata()[design.strata[rows]].any()
        what = ", in which each small stratum counts as one" if whole else f" ({labels(name)})"
        sentences.append(f"Standard errors allow for {count_clusters(design.clusters[rows]):,} clusters{what}.")
    if design.weights is not None:
        effective = design.weights[rows].sum() ** 2 / (design.weights[rows] ** 2).sum()
        sentences.append(
            f"With their weights ({labels(roles['weights'])}), the rows are worth {effective:,.0f} equal ones."
        )
    return sentences


def _outcomes(studies: list[Study], labels: Labels) -> list[str]:
    study, by_outcome = studies[0], {each.roles["Y"]: each for each in studies}
    if study.d is None:
        return []
    names = {
        word: [outcome_name(each, labels) for each in by_outcome.values() if each.better == word]
        for word in ("higher", "lower")
    }
    if len(by_outcome) == 1:
        sentences = [f"The outcome is {outcome_name(study, labels)}; {study.better} is taken as better."]
    elif not all(names.values()):
        sentences = [f"The outcomes are {in_words(names[study.better])}; for each, {study.better} is taken as better."]
    else:
        sides = [f"{word} is taken as better for {in_words(some)}" for word, some in names.items() if some]
        sentences = [f"There are {len(by_outcome)} outcomes: {'; '.join(sides)}."]
    if study.event is not None:
        event = labels.names.get(study.roles["event"], f"marked in the column {study.roles['event']}")
        sentences.append(f"The event is {event}; other times are censored.")
    if study.received is not None:
        sentences.append(
            f"The arms are offers, and not everyone followed theirs ({labels(study.roles['received'])}). Effects are "
            "those on compliers, who take the treatment just when it is offered. They assume that the offer acts only "
            "through the treatment, and deters nobody."
        )
    return sentences


def _checked(source: Source, checks: Mapping[str, Any], labels: Labels) -> list[str]:
    sentences = []
    if "attrition" in checks:
        gaps = [part.tidy().iloc[0] for part in checks["attrition"].parts]
        gap = max(gaps, key=lambda row: np.nan_to_num(abs(row["statistic"])))
        fate = "similar rows stand for them" if source.study.roles["missing_outcomes"] else "they are left out"
        sentences.append(
            f"Some rows lack an outcome, and {fate}. The share missing differs from the control's by "
            f"{100 * abs(gap['estimate']):.1f} percentage points{' where it differs most clearly' * (len(gaps) > 1)} "
            f"({p_in_words(gap['p_value'])})."
        )
    elif source.study.d is not None:
        sentences.append("No outcome is missing.")
    parts = checks["balance"].parts if "balance" in checks else []
    if parts and len(tidy := pd.concat([part.tidy() for part in parts]).dropna(subset="estimate")):
        p = min(min(part.joint_test.p_value for part in parts) * len(parts), 1)
        largest = tidy.iloc[np.argmax(tidy["estimate"].abs())]
        verdict = "differ in their covariates" if p < 0.05 else "do not clearly differ in their covariates"
        sentences.append(
            f"{'The' if is_randomised(source) else 'Before any adjustment, the'} arms {verdict} (joint {p_in_words(p)}"
            f"{f', allowing for {len(parts)} comparisons' * (len(parts) > 1)}); the largest gap is "
            f"{format_number(abs(largest['estimate']), 2)} standard deviations, in {quoted(labels(largest['term']))}."
        )
    return sentences
