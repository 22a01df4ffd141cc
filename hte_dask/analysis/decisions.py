"""What the analyses that recommend an arm share: the stakes of each row, and the words for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.arms import ArmRows, select_arm_rows
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.sources import HeldOut, Source, as_source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.text import format_number
from hte_dask.causal.allocation import with_control
from hte_dask.data import values
from hte_dask.data.costs import Costs, read_costs
from hte_dask.data.study import Study
from hte_dask.stats.estimate import Term

SIGNS = {"higher": 1, "lower": -1}
CHANGES = {"higher": "rise", "lower": "fall"}


@dataclass(frozen=True)
class Stakes:
    """The analysed `rows` and their costs. Effects and scores come out signed so that above zero is `better`.

    `ranking_sign` turns the predictions, which may be of another outcome, into priorities. `in_level` is
    the analysed rows' share of those that set the predictions' common level; 0 if each fold's level is held out too.
    """

    rows: ArmRows
    costs: Costs
    ranking_sign: int
    has_take_up: bool
    in_level: float

    @classmethod
    def of(cls, fit: Any, cost: Any, options: Mapping[str, Any], rationed: bool = False) -> tuple[Source, "Stakes"]:
        """With the source whose repetitions they take."""
        source, rows = select_arm_rows(as_source(fit, several=True), options)
        study = source.study
        treatment = study.frame.get(rows.pairs[0].assignment.treatment)
        costs = read_costs(cost, study.frame, rows.positions, rows.labels, treatment, rationed)
        for at, own in enumerate(costs.values.T):
            if own[rows.arm == at + 1].any() and not own[rows.arm == 0].any():
                raise InputError(
                    f"The cost {costs.spelt[at]} is 0 for every control, so it seems to be what was spent. It must "
                    "hold what treating each person would cost, in whichever arm."
                )
        # Predicted outcomes are followed from the highest down, whichever way the treatment should move them.
        fitted = study.better_for(study.outcomes[0]) if source.predicts_effects else "higher"
        sign, shared = SIGNS[rows.better if rows.own else fitted], rows.own and _shares_its_level(source)
        in_level = shared * min(len(rows.positions) / study.train.sum(), 1)
        return source, cls(rows, costs, sign, study.received is not None, in_level)

    @property
    def arms(self) -> tuple[str, ...]:
        """The treated ones."""
        return tuple(self.rows.labels[1:])

    @property
    def weights(self) -> Floats:
        return self.rows.design.weighted(np.ones(len(self.rows.positions)))

    @property
    def subject(self) -> str:
        """For a title."""
        assignment = self.rows.pairs[0].assignment
        return f"effect of {assignment.treatment if len(self.arms) > 1 else assignment.contrast} on {self.rows.outcome}"

    @property
    def price(self) -> str:
        return self.costs.in_words(list(map(arm_name, self.arms)))

    @property
    def rivals(self) -> str:
        """What `policy_terms` compare with."""
        return f"treating none and over {'giving all that arm' if len(self.arms) > 1 else 'treating all'}"

    @property
    def notes(self) -> list[str]:
        offer = "Gains are those of the offer, and the cost is paid only for those who take it up."
        return [
            f"{assumption(self.rows.better, self.rows.outcome)}, so a gain is a {CHANGES[self.rows.better]}.",
            *[offer] * self.has_take_up,
        ]

    def effects(self, repetition: Repetition, scores: Floats) -> Floats:
        """The predictions, less what each fold's own `scores` added to their level.

        Otherwise the arm that was lucky in these rows would be both chosen and credited with its luck.
        """
        effects, fold = self.ranking_sign * self.rows.effects(repetition), repetition.fold[self.rows.positions]
        shares = self.in_level * self.weights / self.weights.sum()
        if not self.in_level or np.ptp(fold) == 0:
            return effects
        deviations = scores - self.rows.design.mean(scores)
        added = np.column_stack([np.bincount(fold, shares * each) for each in deviations.T])
        return effects - (added / (1 - np.bincount(fold, shares))[:, None])[fold]

    def scores(self, repetition: Repetition) -> Floats:
        return SIGNS[self.rows.better] * self.rows.scores(repetition)

    def paid(self, repetition: Repetition) -> Floats:
        take_up = self.rows.take_up(repetition)
        return self.costs.values if take_up is None else self.costs.values * take_up

    def term(self, name: str, arm: str | None = None, *, ranked: bool = True) -> Term:
        """A `ranked` one is a gain from following the predictions, which is below zero only where they fail."""
        plain = self.rows.term(name, tests_ranking=ranked)
        return plain._replace(arm=arm if len(self.arms) > 1 else self.arms[0])

    def policy_terms(self) -> list[Term]:
        """Those of `policy_gains`."""
        return [self.term("policy-none"), *(self.term("policy-all", arm) for arm in self.arms)]

    def arm_column(self, terms: Sequence[Term]) -> dict[str, list[str]]:
        """A table of two arms has none."""
        return {"arm": [term.arm or "" for term in terms]} if len(self.arms) > 1 else {}

    def shares(self, arms: Ints) -> Floats:
        """The share of the people in each treated arm."""
        return np.bincount(arms, self.weights, len(self.arms) + 1)[1:] / self.weights.sum()


def _shares_its_level(source: Source) -> bool:
    if isinstance(source, HeldOut):
        return True
    return source.options is not None and source.options.get("ensemble_strategy", "cv") == "cv"


def policy_gains(arms: Ints, net: Floats) -> Floats:
    """What each row's arm earns by the `net` scores, over control and then over each treated arm."""
    earned = with_control(net)
    return earned[np.arange(len(arms)), arms][:, None] - earned


def assumption(better: str, outcome: str) -> str:
    return f"{better.capitalize()} values of {outcome} are taken to be better"


def giving(arms: Sequence[str], shares: Floats) -> str:
    """What a policy does, given the treated arms and their shares of the people."""
    if len(arms) == 1:
        return f"treats {shares[0]:.0%}"
    *first, last = (f"{arm_name(arm)} to {share:.0%}" for arm, share in zip(arms, shares, strict=True))
    return f"gives {', '.join(first)} and {last}"


def arm_name(label: str) -> str:
    """A bare number would not read as an arm."""
    return label if np.isnan(values.parse_number(label)) else f"arm {label}"


def beside_no_rule(policy: str, tidy: pd.DataFrame, arms: Sequence[str], interval: str) -> str:
    """A sentence, without its full stop, from the `tidy` rows of `policy_terms`."""
    others = [f"giving everyone {arm_name(arm)}" for arm in arms] if len(arms) > 1 else ["treating everyone"]
    rival = int(tidy["estimate"].argmin())
    return (
        f"Beside the best choice for all alike, {['treating nobody', *others][rival]}, {policy} gains "
        f"{with_interval(tidy.iloc[rival], interval)} a person on held-out rows"
    )


def with_interval(row: pd.Series, interval: str) -> str:
    estimate, low, high = (format_number(row[name]) for name in ("estimate", "conf_low", "conf_high"))
    return f"{estimate} ({interval} {low} to {high})"


def arm_values(study: Study, treatment: str, labels: Sequence[str]) -> tuple[Any, ...]:
    """The arms as a column would hold them: 0 and 1 for a yes/no treatment, numbers for numbers, or else labels."""
    if treatment == study.roles["D"] and study.roles["treated"] is None and study.roles["control"] is None:
        return 0, 1
    numbers = [values.parse_number(label) for label in labels]
    if np.isnan(numbers).any() or list(map(values.label_text, numbers)) != list(labels):
        return tuple(labels)
    return tuple(int(number) if number.is_integer() else number for number in numbers)
