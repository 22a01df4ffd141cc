"""What `cate`, `tmle`, `causal_forest` and `cre` share: running one fit, and the core of its result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.several import comparisons_of, heading_of
from hte_dask.analysis.sources import HeldOut
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.seeds import Key, resolve_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.compliers import TakeUp, describe_stages, on_compliers, take_up_of
from hte_dask.causal.diagnostics import diagnose, diagnose_attrition, diagnose_estimate
from hte_dask.causal.scores import Nuisances, average_effects
from hte_dask.causal.survival import outcome_in_words
from hte_dask.causal.trial import Trial, recorded_outcome, sample_of
from hte_dask.data.columns import propensities
from hte_dask.data.study import Study
from hte_dask.engine.progress import say
from hte_dask.engine.tasks import run_tasks
from hte_dask.engine.workers import open_workers
from hte_dask.learners.base import Learner, warm_up_learners
from hte_dask.results.averages import Averages, overlap_fields
from hte_dask.results.labels import Labels
from hte_dask.results.result import table_of
from hte_dask.results.stacked import JointResult, Stacked, influence_of
from hte_dask.stats.estimate import Estimate, Ratios, Term
from hte_dask.stats.groups import centre_within
from hte_dask.stats.pooling import Pooled

EFFECTS_NOTE = "ate is the average effect, att that on the treated and atc that on the controls."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FitResult(Averages, JointResult):
    """An estimator's table, and what further analyses need.

    Attributes
    ----------
    rows
        Per-row output, under the caller's index.
    seed
        The seed that repeats this result.
    held_out
        The effects that `gates` and the other analyses work on.
    refit
        Fits another study in the same way, given it, a seed and the workers.
    """

    rows: pd.DataFrame
    seed: int
    held_out: HeldOut
    refit: Callable[[Study, int, TaskMap], "FitResult"] | None = None

    @property
    def study(self) -> Study:
        return self.held_out.study


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SeveralResults(Stacked):
    """An estimator's table for several arms or outcomes. ``select(arm=, outcome=)`` gives the whole result of one."""

    seed: int
    held_out: HeldOut

    @property
    def study(self) -> Study:
        return self.held_out.study

    @property
    def poor_overlap(self) -> bool:
        return any(result.poor_overlap for result in self.results)

    @property
    def rows(self) -> pd.DataFrame:
        """Each comparison's per-row output, with its `arm` and `outcome`."""
        return pd.concat(
            [result.rows.assign(**key) for result, key in zip(self.results, self.keys.to_dict("records"), strict=True)]
        )

    def predict(self, new_rows: Any, *, arm: Any = None, outcome: Any = None) -> pd.Series:
        """The effects of one `arm` on one `outcome`."""
        return self.select(arm=arm, outcome=outcome).predict(new_rows)


Found = TypeVar("Found", bound=FitResult)
Averager = Callable[[Floats, Assignment, Nuisances, Floats], Estimate]


def run_fit(
    fit: Callable[[Study, int, TaskMap], Found],
    study: Study,
    learners: Iterable[Learner],
    seed: int | None,
    n_cores: int | None,
    client: Any,
    progress: bool,
    averages: Averager = average_effects,
) -> Found:
    """With several arms or outcomes, each is fitted as it would be alone, and the result is `SeveralResults`.

    With `received`, the effects are learnt as in `causal.compliers`, and `averages` gives the table's two stages.
    """
    seed = resolve_seed(seed)
    # Opened here so that the steps between the tasks also do their sums on one thread, whatever the cores.
    with open_workers(n_cores, client):
        say(study.account(), progress)
        warm_up_learners(learners, partial(say, enabled=progress))
        run = partial(run_tasks, n_cores=n_cores, client=client)
        results = [_fit_one(fit, part, seed, run, averages) for part in study.parts or [study]]
    if not study.parts:
        return results[0]
    parts = tuple(result.held_out for result in results)
    whole = replace(parts[0], study=study, rows=study.train, repetition=None, estimated=None, parts=parts)
    return cast(
        Found, SeveralResults.of(results, *heading_of(results, comparisons_of(whole, {})), seed=seed, held_out=whole)
    )


def _fit_one(
    fit: Callable[[Study, int, TaskMap], Found], study: Study, seed: int, run: TaskMap, averages: Averager
) -> Found:
    if study.received is None:
        result = fit(study, seed, run)
    else:
        result = _for_compliers(fit(take_up_of(study).study, seed, run), study, averages)
    before, named, after = result.title.rpartition(f" on {study.roles['Y']}")
    return replace(result, refit=fit, title=f"{before} on {outcome_in_words(study)}{after}" if named else after)


def _for_compliers(learnt: Found, study: Study, averages: Averager) -> Found:
    """The result of the `study` itself, from that which has the compliers' effects."""
    take_up, held_out, rows = take_up_of(study), learnt.held_out, study.train
    assert held_out.nuisances is not None and held_out.repetition is not None and study.received is not None
    assignment = replace(held_out.estimated or Assignment.of(study).take(rows), design=study.design.take(rows))
    outcomes = [take_up.outcome(each, d, rows) for d, each in enumerate(held_out.nuisances[2:])]
    offer, taken = (
        averages(y[rows], assignment, Nuisances.of_arms(*arms), recorded[rows]).only("ate")
        for y, arms, recorded in (
            (sample_of(study).y, outcomes, recorded_outcome(study)),
            (study.received, take_up.expected[rows].T, study.received),
        )
    )
    effect = Ratios(offer, taken, np.eye(1), np.ones(1, bool)).solved()
    stages = Pooled.of(effect).solved()[1]
    assert stages is not None
    estimate = Estimate.join([effect, taken, offer]).named([*stages.marking([Term("ate")]), "take_up", "offer"])
    meaning, weak = describe_stages(stages, ["ate"])
    notes = [
        on_compliers(study),
        meaning,
        f"Each row's effect is as a complier. The seed is {learnt.seed}.",
    ]
    changes: dict[str, Any] = result_fields(study, rows, assignment, estimate, notes, weak) | {
        "title": learnt.title.replace(f"effect of {study.roles['D']}", f"effect of {study.roles['received']}", 1),
        "rows": learnt.rows.drop(columns=["aipw_score", "pom0", "pom1"], errors="ignore"),
        "held_out": replace(
            held_out,
            study=study,
            repetition=partial(_with_take_up, held_out.repetition, take_up),
            estimated=held_out.estimated and assignment,
            nuisances=Nuisances.of_arms(*outcomes),
        ),
    }
    if hasattr(learnt, "assignment"):
        changes["assignment"] = assignment
    return replace(learnt, **changes)


def _with_take_up(repetition: Callable[[int], Repetition], take_up: TakeUp, number: int) -> Repetition:
    found = repetition(number)
    baseline = take_up.outcome(found.baseline.T, found.propensity).T
    outcomes = np.column_stack([take_up.outcome(each, d) for d, each in enumerate(found.outcomes.T)])
    return replace(found, baseline=baseline, outcomes=outcomes, take_up=take_up.expected)


def result_fields(
    study: Study,
    rows: Mask,
    assignment: Assignment,
    estimate: Estimate,
    notes: Sequence[str],
    cautions: Sequence[str] = (),
    **columns: Any,
) -> dict[str, Any]:
    """The table, notes and cautions of an `estimate` from the `rows`, whose `assignment` is given."""
    design, missing = (
        diagnose(study, rows, study.y, assignment),
        diagnose_attrition(study, rows, study.y, Assignment.of(study)),
    )
    terms = [term._replace(outcome=study.roles["Y"], arm=assignment.arms[1]) for term in estimate.terms]
    outside = len(study.y) - study.train.sum()
    left_out = [f"{outside:,} more rows are outside the two arms or `train_idx`, or have no weight."] * bool(outside)
    return table_of(estimate.named(terms), **columns) | {
        **overlap_fields(study, rows, assignment),
        "influence": influence_of(estimate, assignment.design, np.flatnonzero(rows)),
        "labels": Labels.of(study),
        "notes": (*notes, *design.notes, *left_out, *missing.notes),
        "cautions": (*design.cautions, *missing.cautions, *diagnose_estimate(estimate, assignment.design), *cautions),
    }


def held_out_effects(
    study: Study,
    rows: Mask,
    trial: Trial,
    nuisances: Nuisances,
    folds: Ints,
    seed: int,
    method: str,
    rank: Callable[[], Floats] | None = None,
) -> HeldOut:
    """From the `trial` of the study's `rows`, their held-out predictions and their folds.

    `rank` gives effects in place of those among the `nuisances`. It is called only when an analysis needs them.
    """
    assignment = trial.assignment
    repetition, n_folds = partial(_repetition, rows, assignment, nuisances, folds, seed, rank), int(folds.max()) + 1
    return HeldOut(
        study=study,
        method=method,
        rows=rows,
        repetition=repetition,
        K=n_folds,
        one_split=n_folds > 1,
        estimated=assignment if assignment.source == "estimated" else None,
        nuisances=nuisances,
    )


def _repetition(
    rows: Mask,
    assignment: Assignment,
    nuisances: Nuisances,
    folds: Ints,
    seed: int,
    rank: Callable[[], Floats] | None,
    number: int,
) -> Repetition:
    """A fold's own level is the other folds' noise, which runs against its rows' outcomes; so all get the same."""
    expected = assignment.p * nuisances.treated + (1 - assignment.p) * nuisances.untreated
    both, design = np.column_stack([nuisances.effect if rank is None else rank(), expected]), assignment.design
    levelled, fold = np.zeros((len(rows), 2)), np.zeros(len(rows), np.intp)
    levelled[rows], fold[rows] = design.mean(both) + centre_within(both, folds, design.weights), folds
    propensity, outcomes = np.full(len(rows), np.nan), np.full((len(rows), 2), np.nan)
    propensity[rows], outcomes[rows] = assignment.unbounded, np.column_stack([nuisances.untreated, nuisances.treated])
    return Repetition(
        Key(seed, number), levelled[:, 0], fold, levelled[:, 1:], propensity=propensity, outcomes=outcomes
    )


def known_propensities(study: Study, frame: pd.DataFrame) -> Floats:
    """The study's `prop_score` in new rows; NaN where they do not have it."""
    known = study.roles["prop_score"]
    if known is None or (isinstance(known, str) and known not in frame.columns):
        return np.full(len(frame), np.nan)
    return propensities(frame, known, np.zeros(len(frame), bool))
