"""From columns with roles to the checked arrays of a `Study`, and of each comparison in it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.data import columns, kinds, structure, values
from hte_dask.data.covariates import Encoder, encode_covariates, numeric_among, refuse_copies
from hte_dask.data.rows import row_mask
from hte_dask.data.study import Study, naming
from hte_dask.stats.design import Design

_BINARY_TASK = {"classif": True, "classification": True, "regr": False, "regression": False}
_LEAVE_OUT = 'To leave those rows out, pass train_idx="complete", or choose the rows yourself with `train_idx=`.'
_OR_WEIGHT = ' To let similar rows stand for them, pass missing_outcomes="weight".'


def _chosen_rows(frame: pd.DataFrame, roles: dict[str, Any]) -> Mask:
    return np.ones(len(frame), bool) if roles["train_idx"] is None else row_mask(frame, roles["train_idx"], "train_idx")


def build_study(frame: pd.DataFrame, roles: dict[str, Any], complete: bool) -> Study:
    arms, outcomes = [roles["treated"]], values.as_list(roles["Y"])
    if roles["D"] and roles["control"] and not roles["treated"]:
        others = columns.arms_beside(frame[roles["D"]], roles["control"], _chosen_rows(frame, roles))
        arms = [[label] for label in others] or arms
    if len(arms) == len(outcomes) == 1:
        # Stores record `treated` as it was given, unless `train_idx` left the choice.
        two_arms = arms[0] == roles["treated"] or len(columns.arms_beside(frame[roles["D"]], roles["control"])) == 1
        return _build(frame, roles if two_arms else roles | {"treated": arms[0]}, complete)
    kinds.check_several(roles, len(arms))
    parts: list[Study] = []
    for outcome, event in zip(outcomes, values.as_list(roles["event"]) * len(outcomes), strict=False):
        for arm in arms:
            with naming(outcome, " + ".join(arm or ["treated"])):
                own = roles | {"Y": outcome, "event": event, "treated": arm}
                parts.append(_build(frame, own, False, parts[0] if parts else True))
    d = np.fmax.reduce([part.d for part in parts if part.d is not None])
    if len(outcomes) == 1 and not roles["missing_outcomes"]:
        missing = np.isnan(parts[0].y) & ~np.isnan(d) & parts[0].counted & _chosen_rows(frame, roles)
        columns.require_present(missing, outcomes[0], "outcome", _LEAVE_OUT + _OR_WEIGHT)
    design = structure.with_groups_of(parts[0].design, [part.design for part in parts])
    return replace(
        parts[0],
        roles=roles | {"X": parts[0].roles["X"]},
        d=d,
        train=np.logical_or.reduce([part.train for part in parts]),
        other_arm=np.logical_and.reduce([part.other_arm for part in parts]),
        design=design,
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        parts=tuple(replace(part, design=structure.with_groups_of(part.design, [design])) for part in parts),
    )


def against(study: Study, treated: Any, control: Any) -> Study:
    """The study of two other arms, with the same clusters."""
    other = _build(study.frame, study.roles | {"treated": treated, "control": control}, False, study)
    return replace(other, design=structure.with_groups_of(other.design, [study.design]))


def _build(frame: pd.DataFrame, roles: dict[str, Any], complete: bool, among: Study | bool = False) -> Study:
    """One comparison. `among` others it keeps the rows that serve it, and takes the covariates of one that is given."""
    n = len(frame)
    for role, word in (("Y", "outcome"), ("D", "treatment"), ("received", "take-up"), ("event", "event")):
        if roles[role] in roles["X"]:
            raise InputError(f"The {word} {roles[role]!r} is also among the covariates. Remove it from `X`.")
    if roles["Y"] == roles["D"]:
        raise InputError(f"Column {roles['Y']!r} is given as both the outcome and the treatment.")
    train = _chosen_rows(frame, roles)
    d, other_arm, arms = None, np.zeros(n, bool), None
    if roles["D"] is not None:
        d, other_arm, arms = columns.arms(frame[roles["D"]], roles["treated"], roles["control"])
    elif any(roles[role] is not None for role in ("treated", "control", "prop_score", "missing_outcomes")):
        raise InputError("`treated`, `control`, `prop_score` and `missing_outcomes` need a treatment, `D`.")
    weights = structure.read_weights(frame, roles["weights"], train & ~other_arm)
    train = train & ~other_arm & (weights > 0)
    if d is not None:
        columns.require_present(np.isnan(d) & train, roles["D"], "treatment", _LEAVE_OUT)
        columns.require_both_arms(d[train], roles["D"])
    covariates = [frame[name] for name in roles["X"]]
    values.refuse_codes_apart([frame[roles["Y"]], *numeric_among(covariates)])
    y = values.numbers(frame[roles["Y"]], "outcome")
    if not roles["missing_outcomes"]:
        if among and d is not None:
            train = train & ~np.isnan(y)
            columns.require_both_arms(d[train], roles["D"])
        columns.require_present(np.isnan(y) & train, roles["Y"], "outcome", _LEAVE_OUT + _OR_WEIGHT * (d is not None))
    received, event = (kinds.flags(frame, roles, role, train, _LEAVE_OUT) for role in ("received", "event"))
    if event is not None:
        kinds.require_times(y[train], roles["Y"])
    design = structure.declared_design(frame, roles, d, train)
    if design.strata is not None and (one_armed := structure.in_one_armed_strata(design, d, train)).any():
        if not (complete or among) or one_armed[train].all():
            raise structure.one_armed_error(frame, roles["strata"], design.strata, one_armed)
        train = train & ~one_armed
        if complete:
            frame[roles["train_idx"]] = train
    seen = y[train & ~np.isnan(y)]
    if not len(seen) or np.ptp(seen) == 0:
        raise InputError(f"The outcome {roles['Y']!r} is {y[train][0]:g} in every row that would be used.")
    design = structure.finished_design(design, d, weights, train)
    if isinstance(among, Study):
        roles["X"], X, encoder = among.roles["X"], among.X, among.encoder
    else:
        X, encoder = _encoded(covariates, roles, design, n)
    refuse_copies(X, encoder, train, {"outcome": y, "treatment": d}, "covariate")
    return Study(
        frame=frame,
        roles=roles,
        y=y,
        d=d,
        p=None if roles["prop_score"] is None else columns.propensities(frame, roles["prop_score"], train),
        X=X,
        encoder=encoder,
        binary=event is None and _is_binary_task(y[train], roles),
        train=train,
        other_arm=other_arm,
        arms=arms,
        counted=weights > 0,
        design=design,
        received=received,
        event=event,
        notes=structure.describe_left_out(design, d, ~np.isnan(y) & (weights > 0), train),
    )


def _encoded(covariates: list[pd.Series], roles: dict[str, Any], design: Design, n_rows: int) -> tuple[Floats, Encoder]:
    if len(roles["strata"] or ()) == 1 and len(covariates) > 1 and design.small_strata().all():
        # No held-out row shares such a stratum with a training row, so its name predicts nothing.
        covariates = [column for column in covariates if column.name not in roles["strata"]]
        roles["X"] = [column.name for column in covariates]
    return encode_covariates(covariates) if covariates else (np.empty((n_rows, 0)), Encoder({}))


def _is_binary_task(y: Floats, roles: dict[str, Any]) -> bool:
    task_type = roles["task_type"]
    if task_type is None:
        return values.is_binary(y)
    if task_type not in _BINARY_TASK:
        raise unknown_name("task_type", task_type, _BINARY_TASK)
    if _BINARY_TASK[task_type] and not values.is_binary(y):
        raise InputError(
            f"task_type={task_type!r} needs a 0/1 outcome, but {roles['Y']!r} has {listing(np.unique(y))}."
        )
    return _BINARY_TASK[task_type]
