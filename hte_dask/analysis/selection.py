"""Which rows, outcome, treatment and controls an analysis uses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.records import Repetition
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError
from hte_dask.causal.assignment import known_propensity, require_constant_assignment, require_matching_share
from hte_dask.data import columns, values
from hte_dask.data.covariates import encode_covariates, refuse_copies
from hte_dask.data.rows import row_mask
from hte_dask.data.study import Study
from hte_dask.stats.regression import degrees_of_freedom, thin_arm_cautions

_USE_SUBSET = "Choose the rows that have it with `subset=`, such as {column: {'missing': False}}."


@dataclass(frozen=True)
class Rows:
    """The analysed rows: their positions, and their outcome and clusters. `note` says which they are."""

    positions: Ints
    y: Floats
    clusters: Ints | None
    outcome: str
    note: str
    cautions: tuple[str, ...] = ()

    @property
    def rows(self) -> "Rows":
        """Itself, so that code can ask `Rows` and `TrialRows` alike."""
        return self

    @property
    def dof(self) -> int | None:
        return degrees_of_freedom(self.clusters)


@dataclass(frozen=True)
class TrialRows:
    """Analysed rows with their treatment, its probability, and centred controls."""

    rows: Rows
    treatment: str
    d: Floats
    p: Floats
    controls: Floats
    baseline_as_control: bool

    @property
    def weights(self) -> Floats:
        return 1 / (self.p * (1 - self.p))

    def adjustments(self, repetition: Repetition) -> Floats:
        """The controls and this repetition's baseline, centred."""
        if not self.baseline_as_control:
            return self.controls
        baseline = repetition.baseline[self.rows.positions]
        return np.hstack([self.controls, baseline - baseline.mean(axis=0)])


def select_rows(study: Study, subset: Any, outcome: Any = None, *, needs_outcome: bool = True) -> Rows:
    """Rows for an analysis without a treatment: the training rows for the fit's own outcome, otherwise all."""
    column = _outcome(study, outcome)
    own = needs_outcome and column.equals(study.frame[study.roles["Y"]])
    mask, name = _subset(study, subset, "train" if own else "all")
    return _rows(study, mask, name, column if needs_outcome else None)


def select_trial_rows(
    study: Study,
    subset: Any,
    outcome: Any,
    treatment: Any,
    prop_score: Any,
    treated: Any,
    control: Any,
    controls: Any,
    baseline_as_control: bool,
) -> TrialRows:
    """Rows for an analysis of effects: the training rows, or all rows when another treatment is given."""
    swapped = not (treatment is None and treated is None and control is None)
    if study.d is None and treatment is None:
        raise InputError("This fit predicts an outcome, so an analysis of effects needs `treatment=`.")
    column = columns.get_column(study.frame, study.roles["D"] if treatment is None else treatment, "treatment")
    if swapped:
        if treated is None and control is None:
            _require_unambiguous_rows(study, column, subset)
            if column.name == study.roles["D"]:
                treated, control = study.roles["treated"], study.roles["control"]
        d, other_arm, _ = columns.arms(column, treated, control)
    else:
        assert study.d is not None
        d, other_arm = study.d, study.other_arm

    mask, name = _subset(study, subset, "all" if swapped else "train")
    if count := (mask & other_arm).sum():
        mask, name = mask & ~other_arm, f"{name}, less {count:,} in other arms"
    columns.require_present(np.isnan(d) & mask, column.name, "treatment", _USE_SUBSET)
    columns.require_both_arms(d[mask], column.name)
    rows = _rows(study, mask, name, _outcome(study, outcome))
    p = _propensity(study, prop_score, d, mask, swapped)[mask]
    require_matching_share(d[mask], p, rows.clusters)
    if swapped and prop_score is None:
        require_constant_assignment(study.X[mask], d[mask], rows.clusters, column.name)
    note = f"{rows.note}, of which {int(d[mask].sum()):,} treated"
    rows = replace(rows, note=note, cautions=thin_arm_cautions(d[mask], rows.clusters))
    return TrialRows(
        rows,
        column.name,
        d[mask],
        p,
        _controls(study, controls, mask, {"outcome": rows.y, "treatment": d[mask]}),
        baseline_as_control,
    )


def _require_unambiguous_rows(study: Study, treatment: pd.Series, subset: Any) -> None:
    if (
        study.d is not None
        and subset is None
        and not study.train.all()
        and not (treatment.name == study.roles["D"] and study.roles["train_idx"] is None)
    ):
        raise InputError(
            f"This fit was trained on some of the rows, so with `treatment={treatment.name!r}` the rows of "
            'another arm could count as controls. Choose the rows with `subset=` ("all" for every row).'
        )


def _propensity(study: Study, prop_score: Any, d: Floats, mask: Mask, swapped: bool) -> Floats:
    if prop_score is not None:
        return columns.propensities(study.frame, prop_score, mask)
    if not swapped:
        p = known_propensity(study)
        columns.require_present(np.isnan(p) & mask, study.roles["prop_score"], "propensity", _USE_SUBSET)
        return p
    if study.p is not None and np.ptp(study.p[study.train]) > 0:
        raise InputError(
            "The fit's probability of treatment varies between rows, so that of this treatment may too. "
            "Give it as `prop_score=`."
        )
    return np.full(len(d), d[mask].mean())


def _outcome(study: Study, outcome: Any) -> pd.Series:
    return columns.get_column(study.frame, study.roles["Y"] if outcome is None else outcome, "outcome")


def _subset(study: Study, subset: Any, default: str) -> tuple[Mask, str]:
    subset = default if subset is None else subset
    if isinstance(subset, str) and subset in ("train", "all"):
        mask = study.train if subset == "train" else np.ones(len(study.y), bool)
        return mask, "all" if mask.all() else "the training rows"
    return row_mask(study.frame, subset, "subset"), f"subset {subset!r}" if isinstance(subset, str) else "a subset"


def _rows(study: Study, mask: Mask, name: str, outcome: pd.Series | None) -> Rows:
    y: Floats = np.empty(0)
    if outcome is not None:
        y = values.numbers(outcome, "outcome")[mask]
        columns.require_present(np.isnan(y), outcome.name, "outcome", _USE_SUBSET)
    clusters = None if study.clusters is None else pd.factorize(study.clusters[mask])[0]
    within = "" if clusters is None else f" in {clusters.max() + 1:,} clusters"
    trained = "all" if study.train.all() else f"{study.train.sum():,} of"
    note = f"Trained on {trained} {len(mask):,} rows; analysed {mask.sum():,} ({name}){within}"
    return Rows(np.flatnonzero(mask), y, clusters, "" if outcome is None else outcome.name, note)


def _controls(study: Study, controls: Any, mask: Mask, targets: dict[str, Floats]) -> Floats:
    given = [] if controls is None else columns.get_columns(study.frame, controls, "controls")
    if not given:
        return np.empty((mask.sum(), 0))
    matrix, encoder = encode_covariates([column[mask] for column in given])
    for feature, column in zip(encoder.features, matrix.T, strict=True):
        columns.require_present(np.isnan(column), feature.covariate, "control", _USE_SUBSET)
    refuse_copies(matrix, encoder, np.ones(len(matrix), bool), targets, "control")
    return (matrix - matrix.mean(axis=0)) * (np.ptp(matrix, axis=0) > 0)
