"""What a reader must know before trusting a table. Every table takes its notes and cautions from here."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.text import p_in_words
from hte_dask.causal.assignment import POOR_OVERLAP_SHARE, Assignment
from hte_dask.causal.attrition import LEAST_RESPONSE, completed_outcome, difference_in_means, everyone_assigned
from hte_dask.causal.censoring import LEAST_FOLLOWED
from hte_dask.causal.overlap import what_sets_apart
from hte_dask.causal.survival import follow_up, survival_outcome
from hte_dask.data.event_columns import undeclared_event
from hte_dask.data.structure import describe_structure
from hte_dask.data.study import Study
from hte_dask.data.values import is_binary
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.testing import p_values

FEW = 10
_FEW_CLUSTERS = 20
_MANY_UNITS = 100
_ARMS = (("treated", 1), ("control", 0))
_SOURCES = {
    "given": "given",
    "strata": "the treated share of the stratum",
    "share": "the treated share",
    "estimated": "estimated",
}


class Remarks(NamedTuple):
    notes: tuple[str, ...]
    cautions: tuple[str, ...]


def diagnose(study: Study, rows: Mask, y: Floats | None, assignment: Assignment | None = None) -> Remarks:
    """About the analysed `rows`. `y` is the outcome as recorded in every row; `assignment` is that of the `rows`."""
    design = study.design.take(rows) if assignment is None else assignment.design
    notes, cautions = [*describe_structure(study.roles, design, rows.sum()), *study.notes], []
    if assignment is not None:
        (control, treated), n_treated = assignment.arms, int(assignment.d.sum())
        arms = f"Arms: {treated!r} ({n_treated:,} rows) against {control!r} ({rows.sum() - n_treated:,})"
        notes = [
            f"{arms}; the probability of treatment is {_SOURCES[assignment.source]}.",
            *notes,
            *_bounding(assignment),
            *_assumption(study, assignment),
        ]
        cautions += [*diagnose_overlap(assignment, study, rows), *_thin_arms(assignment)]
    is_own = y is not None and np.array_equal(y, study.y, equal_nan=True)
    if is_own and study.event is not None:
        survival = _diagnose_survival(study, rows)
        notes, cautions = [*notes, *survival.notes], [*cautions, *survival.cautions]
    elif y is not None:
        if is_own and (found := undeclared_event(study)):
            cautions.append(found.message)
        cautions += _few_events(y[rows], None if assignment is None else assignment.d)
    if study.design.clusters is not None and (count := study.design.count(rows)) < _FEW_CLUSTERS:
        cautions.append(f"With only {count} clusters, the standard errors are themselves uncertain.")
    return Remarks(tuple(notes), tuple(cautions))


def diagnose_attrition(study: Study, rows: Mask, y: Floats, assignment: Assignment) -> Remarks:
    """About all rows in the two arms, of which `rows` are analysed. `y` and `assignment` are those of every row."""
    if not (np.isnan(y) & study.counted & ~np.isnan(assignment.d)).any():
        return Remarks((), ())
    everyone, assignment = everyone_assigned(study, assignment)
    missing, weighted = np.isnan(y[everyone]), bool(np.isnan(y[rows]).any())
    control, treated = (missing[assignment.d == arm].mean() for arm in (0, 1))
    note = f"The outcome is missing in {treated:.1%} of the treated and {control:.1%} of the control rows"
    gap, cautions = difference_in_means(1.0 * missing, assignment), []
    if (p := p_values(gap.values[0] / (gap.std_error[0] or 1e-300), gap.term_dof[0])) < 0.05:
        cautions.append(
            f"The arms differ in missing outcomes ({treated:.1%} against {control:.1%}, {p_in_words(p)}), which biases "
            f"the effects{' unless the covariates explain who is missing' * weighted}. `attrition` bounds the bias."
        )
    if (
        weighted
        and (rare := (completed_outcome(study).response[study.train] < LEAST_RESPONSE).mean()) > POOR_OVERLAP_SHARE
    ):
        cautions.append(f"For {rare:.0%} of the rows hardly any similar row has an outcome, so theirs is extrapolated.")
    return Remarks((note + ("; similar rows stand for them." if weighted else "."),), tuple(cautions))


def diagnose_estimate(estimate: Estimate, design: Design) -> list[str]:
    """Say so if one row or cluster decides a term."""
    if estimate.influence is None:
        return []
    squares = np.nan_to_num(estimate.influence) ** 2
    if (
        design.clusters is not None
        and len(squares) >= _FEW_CLUSTERS
        and (dof := np.nanmin([*estimate.term_dof, FEW])) < FEW / 2
    ):
        return [f"One or two clusters outweigh the rest, so some variances have only {dof:.1f} degrees of freedom."]
    shares = squares.max(axis=0) / np.maximum(squares.sum(axis=0), 1e-300)
    # A term about the top or the bottom rests on few rows, one of which often has a large share by chance.
    excess = shares - [1 / 2 if term.ranked else 1 / 3 for term in estimate.terms]
    if len(squares) < _MANY_UNITS or excess.max() <= 0:
        return []
    at = np.argmax(excess > 0)
    return [
        f"One {_unit(design)} makes up {shares[at]:.0%} of the variance of `{estimate.terms[at].name}`, through an "
        "extreme outcome or weight, so the intervals may be unreliable."
    ]


def _unit(design: Design) -> str:
    return "row" if design.clusters is None else "cluster"


def _bounding(assignment: Assignment) -> list[str]:
    bound, moved = assignment.bound, (assignment.p != assignment.unbounded).sum()
    return [f"Keeping the propensity within {bound:.3g} and {1 - bound:.4g} moved {moved:,} row(s)."] * bool(bound)


def _assumption(study: Study, assignment: Assignment) -> list[str]:
    if study.observational or assignment.source == "estimated":
        return [
            f"{'In this observational study' if study.observational else 'Unless the treatment was randomised,'} the "
            "effects are causal only if the covariates hold every confounder; `sensitivity` bounds the bias from "
            "one that they omit."
        ]
    if assignment.source == "given" and len(np.unique(assignment.unbounded[:_MANY_UNITS])) > _MANY_UNITS / 2:
        return ["`prop_score` is taken as known by design. If it was estimated, pass observational=True in its place."]
    return []


def diagnose_overlap(assignment: Assignment, study: Study | None = None, rows: Mask | None = None) -> list[str]:
    """With the `study` and the assignment's `rows` in it, also say what marks the rows without a counterpart."""
    if not assignment.poor_overlap:
        return []
    d, bound, (high, low) = assignment.d, assignment.default_bound, assignment.lacks_arm
    count, described = low.sum() + high.sum(), ""
    for members, arm in ((low, "treated"), (high, "control")):
        if study is not None and (marks := what_sets_apart(members, study.X[rows], study.encoder.features)):
            described += f" Those without a {arm} counterpart stand out by {' and '.join(marks)}."
    return [
        f"Poor overlap between the arms: {count:,} of {len(d):,} rows ({count / len(d):.0%}) have an "
        f"extreme propensity, {low.sum():,} below {bound:.3g} ({d[low].sum():,.0f} of them treated) and "
        f"{high.sum():,} above {1 - bound:.4g} ({(1 - d[high]).sum():,.0f} of them control).{described} Their effects "
        "are extrapolated, which may bias any test or ranking, and widens the intervals of averages. The "
        "data support `ato`, the effect where the arms overlap. `overlap` gives it, and marks those rows in "
        "`no_counterpart`."
    ]


def _diagnose_survival(study: Study, rows: Mask) -> Remarks:
    roles, rows = study.roles, rows & study.train
    arms = {name: follow_up(study, own) for name, arm in _ARMS if (own := rows & (study.d == arm)).any()}
    measure = "mean time free of the event up to" if roles["survival"] == "rmst" else "chance of being event-free at"
    counts = "; ".join(
        f"{name}, {own.event.sum():,} events and {own.censored.sum():,} censored" for name, own in arms.items()
    )
    note = (
        f"The outcome is the {measure} {roles['horizon']:g}, with {roles['event']!r} = 1 as the event. "
        "Censoring may depend on the arm and the covariates, but not otherwise on the risk."
    )
    cautions = [
        f"The {name} arm has only {count} event(s) by the horizon, so the intervals are rough."
        for name, own in arms.items()
        if (count := own.event.sum()) < FEW
    ]
    if (rare := (survival_outcome(study).response[rows] < LEAST_FOLLOWED).sum()) > POOR_OVERLAP_SHARE * rows.sum():
        cautions.append(
            f"For {rare / rows.sum():.0%} of the rows hardly any similar row is followed to the horizon, so their "
            "outcome is extrapolated. Choose a shorter `horizon`."
        )
    return Remarks((note, f"By the horizon: {counts}."), tuple(cautions))


def _thin_arms(assignment: Assignment) -> list[str]:
    """Robust errors rest on the smaller arm's count of clusters, however many the other arm has."""
    counts = {name: assignment.design.count(assignment.d == arm) for name, arm in _ARMS}
    return [
        f"The {name} arm has only {count} {_unit(assignment.design)}s, so the intervals need nearly normal outcomes."
        for name, count in counts.items()
        if count < FEW
    ]


def _few_events(y: Floats, d: Floats | None) -> list[str]:
    cautions, seen = [], ~np.isnan(y)
    for name, rows in [("analysed", seen)] if d is None else [(name, seen & (d == arm)) for name, arm in _ARMS]:
        own = y[rows]
        if len(own) and np.ptp(own) == 0:
            cautions.append(f"The outcome is {own[0]:g} in all {len(own):,} {name} rows, so the intervals are rough.")
        elif len(own) and is_binary(y) and (count := min(own.sum(), len(own) - own.sum())) < FEW:
            cautions.append(
                f"The outcome is {int(own.mean() <= 0.5)} in only {count:.0f} of the {len(own):,} {name} "
                "rows, so the intervals are rough."
            )
    return cautions
