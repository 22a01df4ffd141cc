"""A data set with its roles checked, as every estimator and analysis reads it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError, listing
from hte_dask.base.text import format_number
from hte_dask.data import kinds, structure, values
from hte_dask.data.covariates import Encoder
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.design import Design

Found = TypeVar("Found")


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
        return naming(self.roles["Y"], self.treated_arms[0])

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


@contextmanager
def naming(outcome: str, arm: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"For the arm {arm!r} and the outcome {outcome!r}: {error}") from error


def once_per_study(compute: Callable[[Study], Found]) -> Callable[[Study], Found]:
    """Remember a function's result for as long as the study lives."""
    found: WeakKeyDictionary[Study, Found] = WeakKeyDictionary()

    @wraps(compute)
    def remembered(study: Study) -> Found:
        if study not in found:
            found[study] = compute(study)
        return found[study]

    return remembered
