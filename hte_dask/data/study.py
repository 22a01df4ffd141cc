"""The one way in for every estimator: the user's arguments become a checked `Study`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeVar, Unpack
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.base.options import check_keywords
from hte_dask.base.text import format_number
from hte_dask.data import codebook, columns, kinds, structure, values
from hte_dask.data.covariates import Encoder, encode_covariates, numeric_among, refuse_copies
from hte_dask.data.design import DesignOptions
from hte_dask.data.files import as_frame
from hte_dask.data.formula import parse_formula
from hte_dask.data.rows import is_present, row_mask
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.design import Design

Found = TypeVar("Found")

_BINARY_TASK = {"classif": True, "classification": True, "regr": False, "regression": False}
_ONE_COLUMN = ("prop_score", "individual_id", "se_cluster_id", "weights", "received")
_LEAVE_OUT = 'To leave those rows out, pass train_idx="complete", or choose the rows yourself with `train_idx=`.'
_OR_WEIGHT = ' To let similar rows stand for them, pass missing_outcomes="weight".'


@dataclass(frozen=True, eq=False)
class Study:
    """A data set with its roles checked. Every array has one entry per row of `frame`.

    Attributes
    ----------
    frame
        The data as given, plus a column for each argument that was a vector.
    roles
        Column names and labels only; ``load_study(data=frame, **roles)`` rebuilds the study.
    y, d, p
        Outcome, treatment (1 or 0) and known propensity. They may be NaN outside `train`.
        `d` is None without a treatment, `p` without a `prop_score`.
    train
        The rows to learn from: those in `train_idx` that are in one of the two arms.
    other_arm
        The rows of further arms.
    arms
        The labels of the control and the treated arm; None without a treatment.
    counted
        The rows whose weight is not zero.
    design
        The weights, clusters and strata.
    received, event
        Who took the treatment, and whose time in `y` ended in the event: 1 or 0. None if the study has no such thing.
    notes
        What was done unasked: strata left out, or a design that the data showed.
    parts
        With several arms or outcomes, the study of each comparison, by outcome and then by arm; otherwise empty. They
        share the covariates and the clusters. The whole has the first outcome, and sets all other arms against control.
    """

    frame: pd.DataFrame
    roles: dict[str, Any]
    y: Floats
    d: Floats | None
    p: Floats | None
    X: Floats
    encoder: Encoder
    binary: bool
    train: Mask
    other_arm: Mask
    arms: tuple[str, str] | None
    counted: Mask
    design: Design
    received: Floats | None = None
    event: Floats | None = None
    notes: tuple[str, ...] = ()
    parts: tuple["Study", ...] = ()

    @property
    def outcomes(self) -> list[str]:
        return values.as_list(self.roles["Y"])

    @property
    def treated_arms(self) -> list[str]:
        """The labels of the arms that are set against control."""
        return list(dict.fromkeys(part.arms[1] for part in self.parts or [self] if part.arms))

    @property
    def observational(self) -> bool:
        return bool(self.roles["observational"])

    @property
    def lacks_propensity(self) -> bool:
        """Whether even the ensemble must estimate it."""
        return self.observational and self.p is None

    @property
    def better(self) -> str:
        """Whether a "higher" or a "lower" outcome is better."""
        return self.better_for(self.outcomes[0])

    def better_for(self, outcome: str) -> str:
        given = self.roles["better"]
        return (given.get(outcome) if isinstance(given, dict) else given) or "higher"

    def assuming(self, better: Any) -> "Study":
        roles = self.roles | {"better": kinds.checked_direction(self.frame, better)}
        return replace(self, roles=roles, parts=tuple(part.assuming(better) for part in self.parts))

    def without(self, *roles: str) -> "Study":
        """As if these options had not been given. Only `received` and `event` have arrays to drop."""
        arrays: dict[str, Any] = {role: None for role in roles if role in ("received", "event")}
        return replace(self, roles=self.roles | dict.fromkeys(roles), **arrays)

    def against(self, treated: Any, control: Any) -> "Study":
        """The study of two other arms, with the same clusters."""
        other = _build(self.frame, self.roles | {"treated": treated, "control": control}, False, self)
        return replace(other, design=structure.with_groups_of(other.design, [self.design]))

    def bounded(self, predicted: Any) -> Any:
        """Effects, or without a treatment outcomes, kept within what is possible if they are about a probability."""
        is_probability = self.binary if self.event is None else self.roles["survival"] == "probability"
        return np.clip(predicted, 0 if self.d is None else -1, 1) if is_probability else predicted

    def require_rows_for(self, n_folds: int) -> None:
        """Refuse unless every one of `n_folds` folds can hold rows, and whole clusters, of each arm."""
        for part in self.parts:
            with part.named_in_errors():
                part.require_rows_for(n_folds)
        groups = {"training": self.train}
        if self.d is not None:
            groups = {"treated": self.train & (self.d == 1), "control": self.train & (self.d == 0)}
        purpose = f" for {n_folds} folds" * (n_folds > 1)
        for name, rows in groups.items():
            if rows.sum() < 2 * n_folds:
                raise InputError(
                    f"There are {rows.sum()} {name} row(s), too few{purpose}: it takes {2 * n_folds}. "
                    f"Use more data{' or fewer folds' * (n_folds > 2)}."
                )
            if self.design.units is not None and (count := count_clusters(self.design.units[rows])) < n_folds:
                raise InputError(
                    f"The {name} rows lie in {count} cluster(s), too few for {n_folds} folds: clusters stay whole, "
                    "and each fold needs one of each arm. Use fewer folds (at least 2) or more clusters."
                )

    def named_in_errors(self) -> AbstractContextManager[None]:
        return _naming(self.roles["Y"], self.treated_arms[0])

    def account(self) -> str:
        """What was read, in a few lines."""
        lines = [f"Read {len(self.y):,} rows; {self.train.sum():,} are used for training."]
        for outcome in self.outcomes:
            own = [part for part in self.parts or [self] if part.roles["Y"] == outcome]
            rows, kind = np.any([part.train for part in own], axis=0), "binary" if own[0].binary else "continuous"
            count = f", in {rows.sum():,} rows" * bool(rows.sum() < self.train.sum())
            lines.append(
                f"Outcome {outcome!r}: {kind}, mean {format_number(np.nanmean(own[0].y[rows]).item())}{count}."
            )
        if self.d is not None and self.arms is not None:
            treated = {part.arms[1]: (self.train & (part.d == 1)).sum() for part in self.parts or [self] if part.arms}
            sizes = [f"{count:,} treated ({arm!r})" for arm, count in treated.items()]
            sizes.append(f"{(self.train & (self.d == 0)).sum():,} control ({self.arms[0]!r})")
            sizes += [f"{self.other_arm.sum():,} in other arms"] * bool(self.other_arm.any())
            lines.append(f"Treatment {self.roles['D']!r}: {', '.join(sizes)}.")
            if self.received is not None:
                offered, others = (self.received[self.train & (self.d == arm)].mean() for arm in (1, 0))
                lines.append(
                    f"Received {self.roles['received']!r}: {offered:.1%} of those offered, {others:.1%} of the others."
                )
            lines += ["The study is observational: the treatment was not randomised."] * self.observational
        lines += [
            *structure.describe_structure(self.roles, self.design.take(self.train), self.train.sum()),
            *self.notes,
        ]
        owner = np.array([feature.covariate for feature in self.encoder.features], dtype=object)
        varies = np.fmax.reduce(self.X, axis=0) > np.fmin.reduce(self.X, axis=0)
        sorts = {
            "categorical": [name for name, levels in self.encoder.levels.items() if levels],
            "partly missing": list(dict.fromkeys(owner[np.isnan(self.X).any(axis=0)])),
            "constant": list(dict.fromkeys(owner[~varies])),
        }
        details = "".join(f"; {kind}: {listing(names, 12)}" for kind, names in sorts.items() if names)
        lines.append(f"Covariates: {len(self.encoder.levels):,}{details}.")
        return "\n".join(lines)


def load_study(
    Y: Any,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    allow_no_covariates: bool = False,
    **design: Unpack[DesignOptions],
) -> Study:
    """Check and encode an estimator's data arguments. `Y` may be a formula; the caller's data is not changed."""
    check_keywords(design, DesignOptions)
    Y, D = either("Y", Y, "formula", design.get("formula")), either("D", D, "treatment", design.get("treatment"))
    train_idx, missing_outcomes = design.get("train_idx"), design.get("missing_outcomes")
    if missing_outcomes not in (None, "weight"):
        raise unknown_name("missing_outcomes", missing_outcomes, ["weight"])
    if Y is None:
        raise InputError("`Y` is needed: the outcome's column, or a formula such as 'y ~ x1 + x2'.")
    frame = _frame_for(data, Y, D, X)
    single = {"D": D} | {role: design.get(role) for role in _ONE_COLUMN}
    strata, balance = (
        [] if design.get(role) is None else columns.get_columns(frame, design.get(role), role)
        for role in ("strata", "balance_folds_by")
    )
    events = [] if design.get("event") is None else columns.one_or_more(frame, design["event"], "event")
    if isinstance(Y, str) and "~" in Y and Y not in frame.columns:
        taken = [*single.values(), train_idx, *(column.name for column in (*strata, *events))]
        Y, X = _from_formula(frame, Y, X, taken)
    outcomes = columns.one_or_more(frame, Y, "Y")
    if events and len(events) != len(outcomes):
        raise InputError(f"Each time in `Y` needs its `event`, but there are {len(outcomes)} and {len(events)}.")
    covariates = [] if X is None else columns.get_columns(frame, X, "X")
    if not covariates and not allow_no_covariates:
        raise InputError("`X` is needed: at least one covariate, or a formula such as 'y ~ .' for all columns.")
    complete = isinstance(train_idx, str) and train_idx == "complete" and train_idx not in frame.columns
    if complete:
        vital = {role: single[role] for role in ("D", "weights", "received") if single[role] is not None}
        needed = [*(columns.get_column(frame, each, role) for role, each in vital.items()), *strata]
        # Of several outcomes, each has rows of its own.
        needed += [*outcomes * (not missing_outcomes), *events] * (len(outcomes) == 1)
        train_idx = np.logical_and.reduce([np.ones(len(frame), bool), *map(is_present, needed)])
    if train_idx is not None and not isinstance(train_idx, str):
        train_idx = row_mask(frame, train_idx, "train_idx")
    if added := [column for column in covariates if column.name not in frame.columns]:
        frame, attrs = pd.concat([frame, *added], axis="columns").copy(), frame.attrs
        frame.attrs = attrs
    roles: dict[str, Any] = {"X": [column.name for column in covariates]}
    for role, several in {"Y": outcomes, "event": events}.items():
        names = [_adopt(frame, columns.get_column(frame, column, role)) for column in several]
        roles[role] = names if len(names) > 1 else next(iter(names), None)
    for role, given in {**single, "train_idx": train_idx}.items():
        if given is None or (role == "prop_score" and isinstance(given, int | float | np.number)):
            roles[role] = None if given is None else float(given)
        else:
            roles[role] = _adopt(frame, columns.get_column(frame, given, role))
    roles["strata"] = [_adopt(frame, column) for column in strata] or None
    roles["balance_folds_by"] = [_adopt(frame, column) for column in balance]
    for role, given in {"treated": design.get("treated"), "control": design.get("control")}.items():
        roles[role] = None if given is None else [values.label_text(label) for label in values.as_list(given)]
    roles |= {"task_type": design.get("task_type"), "missing_outcomes": missing_outcomes}
    return _build_all(frame, roles | kinds.settings(frame, roles, design), complete)


def load_treated_study(Y: Any, D: Any, X: Any, data: Any, **design: Unpack[DesignOptions]) -> Study:
    """`load_study` for an estimator of effects."""
    if D is None and design.get("treatment") is None:
        raise InputError("`D` (or `treatment`) is needed: the treatment's column.")
    return load_study(Y, D, X, data, **design)


def either(name: str, value: Any, alias: str, alias_value: Any) -> Any:
    """The value of an argument that has two names."""
    if value is not None and alias_value is not None:
        raise InputError(f"`{name}` and `{alias}` are two names for one argument. Give one of them.")
    return alias_value if value is None else value


def _frame_for(data: Any, *arguments: Any) -> pd.DataFrame:
    if data is not None:
        return as_frame(data)
    if isinstance(arguments[0], str) or np.ndim(arguments[0]) == 0:
        raise InputError(f"`Y` is {arguments[0]!r}, but there is no `data` to find that column in.")
    indexed = [given for given in arguments if isinstance(given, pd.Series | pd.DataFrame)]
    frame = as_frame(pd.DataFrame(index=indexed[0].index if indexed else range(len(arguments[0]))))
    return codebook.with_codebooks_of(frame, *indexed)


def _from_formula(frame: pd.DataFrame, formula: str, X: Any, other_roles: list[Any]) -> tuple[list[str], list[str]]:
    if X is not None:
        raise InputError("Give the covariates in the formula or in `X`, not both.")
    taken = {name.strip().casefold() for name in other_roles if isinstance(name, str)}
    outcomes, covariates, spelt = parse_formula(
        formula, [name for name in frame.columns if name.casefold() not in taken]
    )
    for name in spelt:
        # A misspelt name after a minus sign would otherwise leave its column in.
        if name not in frame.columns:
            raise unknown_name("column in the formula:", name, frame.columns)
    return outcomes, covariates


def _adopt(frame: pd.DataFrame, column: pd.Series) -> str:
    """Make a vector part of our frame, and return its name there."""
    if column.name not in frame.columns:
        frame[column.name] = column
    return column.name


@contextmanager
def _naming(outcome: str, arm: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"For the arm {arm!r} and the outcome {outcome!r}: {error}") from error


def _chosen_rows(frame: pd.DataFrame, roles: dict[str, Any]) -> Mask:
    return np.ones(len(frame), bool) if roles["train_idx"] is None else row_mask(frame, roles["train_idx"], "train_idx")


def _build_all(frame: pd.DataFrame, roles: dict[str, Any], complete: bool) -> Study:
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
            with _naming(outcome, " + ".join(arm or ["treated"])):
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


def once_per_study(compute: Callable[[Study], Found]) -> Callable[[Study], Found]:
    """Remember a function's result for as long as the study lives."""
    found: WeakKeyDictionary[Study, Found] = WeakKeyDictionary()

    @wraps(compute)
    def remembered(study: Study) -> Found:
        if study not in found:
            found[study] = compute(study)
        return found[study]

    return remembered
