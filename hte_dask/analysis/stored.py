"""A study and the stores that keep its repetitions."""

import html
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from hte_dask.analysis.records import Pick, Repetition
from hte_dask.analysis.reduction import Reduction, Step, reduce_repetitions
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError, StoreError
from hte_dask.base.text import for_terminal
from hte_dask.causal.assignment import Assignment
from hte_dask.data.arguments import load_study
from hte_dask.data.building import against
from hte_dask.data.comparisons import one_comparison, position_of
from hte_dask.data.design import DesignOptions
from hte_dask.data.study import Study
from hte_dask.stats.estimate import Estimate
from hte_dask.store.packing import PackedSlots
from hte_dask.store.records import Unusable
from hte_dask.store.schema import Analysis
from hte_dask.store.slots import Slot, slots_of
from hte_dask.store.store import Store

_TYPICAL_OF = 10
Location = str | os.PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class StoredFit:
    """Repeated out-of-fold predictions. It holds none of them in memory; each analysis reads them in turn."""

    study: Study
    analysis: Analysis
    slots: Sequence[Slot]
    n_cores: int | None = None
    client: Any = None
    # For one comparison of several: the study of them all, and how to take this one from its repetitions.
    within: Study | None = field(default=None, kw_only=True)
    pick: Pick | None = field(default=None, kw_only=True)

    @classmethod
    def open(cls, path: Location, n_cores: int | None = None, client: Any = None) -> Self:
        store = Store.open(path)
        fit = cls(stored_study(store, store.frame()), store.analysis, slots_of(store), n_cores, client)
        return fit.assuming(**store.preferences())

    def assuming(self, better: Any = None) -> Self:
        """The same fit, in which a "higher" or a "lower" outcome is `better`. The store is not changed."""
        if better is None:
            return self
        return replace(self, study=self.study.assuming(better), within=self.within and self.within.assuming(better))

    @property
    def whole(self) -> Self:
        """The fit of all the arms and outcomes."""
        return self if self.within is None else replace(self, study=self.within, within=None, pick=None)

    @property
    def comparisons(self) -> list[Self]:
        """The fit of each arm and outcome, by outcome and then by arm."""
        parts = enumerate(self.study.parts)
        return [replace(self, study=part, within=self.study, pick=Pick(at)) for at, part in parts] or [self]

    def select(self, arm: Any = None, outcome: Any = None, control: Any = None) -> Self:
        """The fit of one `arm` and one `outcome`, against the fit's `control` or any other of its arms."""
        study = self.study
        outcome, arm, control = one_comparison(study, arm, outcome, control)
        pick = Pick(*(position_of(study, outcome, each) for each in (arm, control)))
        if pick.control is None:
            return self.comparisons[pick.arm or 0]
        if len(study.treated_arms) == 1:
            raise InputError(f"This fit's control is {arm!r}. Another needs a fit of several arms.")
        if study.received is not None:
            raise InputError(
                "Compliers are defined against the fit's own control, so `control` cannot go with `received`."
            )
        treated = study.roles["control"] if pick.arm is None else [arm]
        return replace(self, study=against(study.parts[pick.control], treated, [control]), within=study, pick=pick)

    def typical_propensity(self) -> Floats | None:
        """Where it is estimated, the mean of the first few repetitions', in whichever order fits were combined."""
        if not self.study.lacks_propensity:
            return None
        found = (slot.read() for slot in sorted(self.slots, key=lambda slot: slot.key))
        sound = islice((each["propensity"] for each in found if not isinstance(each, Unusable)), _TYPICAL_OF)
        own = [each if self.pick is None else each[self.pick.arm] for each in sound]
        return np.mean(own, axis=0) if own else Assignment.of(self.study).p

    def estimated_for(self, rows: Mask) -> Assignment | None:
        """The assignment of the `rows` with the `typical_propensity`."""
        if (typical := self.typical_propensity()) is None:
            return None
        assignment = replace(Assignment.of(self.study), unbounded=typical, source="estimated")
        return assignment.bounded(assignment.take(self.study.train).default_bound).take(rows)

    def on_whole(self, step: Step) -> Step:
        """The `step` as one that takes the repetitions as they are stored."""
        return step if self.pick is None else partial(_picked, self.pick, step)

    def sharing_preferences_with(self, store: Store) -> Self:
        """The store takes the fit's `better`, if it has one, and otherwise the fit takes the store's."""
        if (better := self.study.roles["better"]) is None:
            return self.assuming(**store.preferences())
        try:
            store.prefer({"better": better})
        except StoreError as error:
            warnings.warn(f"{error} So it does not keep better={better!r}.", stacklevel=2)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"slots": PackedSlots.of(self.slots), "client": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, slots=state["slots"].unpacked())

    @property
    def M(self) -> int:
        """The number of repetitions, finished or not."""
        return len(self.slots)

    @property
    def K(self) -> int:
        return len(self.analysis.labels["fold"])

    @property
    def learners(self) -> list[str]:
        return self.analysis.labels["learner"]

    @property
    def options(self) -> dict[str, Any] | None:
        """The record of the method's options; None for predictions that were computed elsewhere."""
        return self.analysis.options

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(slot.key.seed for slot in self.slots))

    @property
    def seed(self) -> int:
        return self.slots[0].key.seed

    @property
    def stores(self) -> list[Store]:
        return list({store.path: store for slot in self.slots for store, _ in slot.copies}.values())

    @property
    def store(self) -> Path:
        """The path of the store, or of the first one in a combined fit."""
        return self.slots[0].copies[0][0].path

    @property
    def predicts_effects(self) -> bool:
        return self.study.d is not None

    @property
    def baseline_spans_arms(self) -> bool:
        """Whether the baseline is known to predict the outcome over both arms, and not the untreated one."""
        return self.options is not None and (self.options.get("metalearner") or "r") == "r"

    def reduce(self, steps: Sequence[Step]) -> Reduction:
        """Run `steps` on every sound repetition, reading each once."""
        client = self.client if getattr(self.client, "status", None) == "running" else None
        steps = list(map(self.on_whole, steps))
        reduction = reduce_repetitions(steps, self.slots, len(self.study.y), self.n_cores, client)
        report_unusable(reduction.unusable, self.M)
        return reduction

    def describe(self) -> list[str]:
        """The design, a sentence per line."""
        options, roles = self.options, self.study.roles
        seeds = ", ".join(map(str, self.seeds[:5])) + ", ..." * (len(self.seeds) > 5)
        lines = [
            *self.study.account().split("\n"),
            f"{self.M:,} repetition(s) of {self.K} folds, seed {seeds}.",
        ]
        if options is None:
            return [*lines, "The predictions were computed elsewhere."]
        method = f"Learners {', '.join(self.learners)}; {options.get('ensemble_strategy', 'cv')} weights"
        if self.predicts_effects:
            source = "the treated share" + " of the stratum" * bool(roles["strata"])
            source = "estimated in each repetition" if self.study.observational else source
            source = source if roles["prop_score"] is None else repr(roles["prop_score"])
            method += f"; {(options.get('metalearner') or 'r').upper()}-learner; probability of treatment: {source}"
        return [*lines, method + "."]

    def __repr__(self) -> str:
        title = "Ensemble of predicted " + ("effects" if self.predicts_effects else "outcomes")
        return "\n".join([title, *(f"  {for_terminal(line)}" for line in self.describe())])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _picked(pick: Pick, step: Step, repetition: Repetition) -> Estimate:
    return step(pick(repetition))


def stored_study(store: Store, frame: pd.DataFrame) -> Study:
    if unknown := store.analysis.given_roles.keys() - {"Y", "D", "X", *DesignOptions.__annotations__}:
        raise StoreError(f"{store.path} was made with `{min(unknown)}`, which this release lacks. Upgrade hte-dask.")
    return load_study(data=frame, allow_no_covariates=True, **store.analysis.given_roles)


def damage_report(unusable: Sequence[Unusable], remedy: str = "Running the analysis again repairs them.") -> str:
    """A sentence that names the damaged repetitions; empty if there are none."""
    damaged = [f"repetition {found.key.number} ({found.damage})" for found in unusable if found.damage]
    if not damaged:
        return ""
    more = f" and {len(damaged) - 5:,} more" * (len(damaged) > 5)
    return f"Damaged and left out: {', '.join(damaged[:5])}{more}. {remedy}"


def report_unusable(unusable: Sequence[Unusable], n_asked: int) -> None:
    damage = damage_report(unusable)
    if unusable and len(unusable) == n_asked:
        raise StoreError(damage or "None of these repetitions has finished. Run the analysis again to compute them.")
    if damage:
        warnings.warn(damage, stacklevel=3)
