"""What the analyses that recommend an arm share: the stakes of each row, and the words for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hte_dask.analysis.arms import ArmRows, select_arm_rows
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.sources import HeldOut, Source, as_source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.text import format_number
from hte_dask.causal.allocation import with_control
from hte_dask.causal.overlap import extrapolation, widened
from hte_dask.data import values
from hte_dask.data.costs import Costs, read_costs
from hte_dask.data.study import Study
from hte_dask.results.result import Result
from hte_dask.stats.estimate import Estimate, Term

SIGNS = {"higher": 1, "lower": -1}
_CHANGES = {"higher": "rise", "lower": "fall"}


class Evidence(NamedTuple):
    """Rows by treated arms, signed so that above zero is better.

    `effects` are predicted. `deviations` are the `scores` less what the average effect gives, and `net` less costs.
    """

    effects: Floats
    scores: Floats
    deviations: Floats
    net: Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Decision(Result):
    """A result that recommends something, and says which values of the `outcome` it took to be `better`."""

    outcome: str
    better: str

    @property
    def assumption(self) -> str:
        return assumption(self.better, self.labels(self.outcome))

    @property
    def change(self) -> str:
        """What a gain is."""
        return f"{_CHANGES[self.better]} in {self.labels(self.outcome)}"

    @property
    def footnotes(self) -> tuple[str, ...]:
        named = assumption(self.better, self.outcome)
        return tuple(note.replace(named, self.assumption) for note in super().footnotes)


@dataclass(frozen=True)
class Stakes:
    """The analysed `rows` and their costs.

    `ranking_sign` turns the predictions, which may be of another outcome, into priorities. `in_level` is
    the analysed rows' share of those that set the predictions' common level; 0 if each fold's level is held out too.
    """

    rows: ArmRows
    costs: Costs
    ranking_sign: int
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
        return source, cls(rows, costs, sign, in_level)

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
            f"{assumption(self.rows.better, self.rows.outcome)}, so a gain is a {_CHANGES[self.rows.better]}.",
            *[offer] * bool(self.rows.compliers),
        ]

    def evidence(self, repetition: Repetition) -> Evidence:
        scores, take_up = SIGNS[self.rows.better] * self.rows.scores(repetition), self.rows.take_up(repetition)
        take_up, mean = np.ones_like(scores) if take_up is None else take_up, self.rows.design.mean
        deviations = scores - mean(scores) / mean(take_up) * take_up
        effects = self.ranking_sign * self.rows.effects(repetition)
        effects -= self._own_part_of_level(deviations, repetition.fold[self.rows.positions]) / mean(take_up)
        return Evidence(effects, scores, deviations, scores - self.costs.values * take_up)

    def _own_part_of_level(self, deviations: Floats, fold: Ints) -> Floats | float:
        """What each fold's scores added to its predictions' level.

        Left in, it would let the arm that was lucky in these rows be both chosen and credited with its luck.
        """
        if not self.in_level or np.ptp(fold) == 0:
            return 0.0
        shares = self.in_level * self.weights / self.weights.sum()
        added = np.column_stack([np.bincount(fold, shares * each) for each in deviations.T])
        return (added / (1 - np.bincount(fold, shares))[:, None])[fold]

    def mean(self, gains: Floats) -> Estimate:
        """Where some rows have no counterpart in the other arm, the errors grow as that of the average effect does."""
        estimate, poor = self.rows.mean(gains), [rows for rows in self.rows.pairs if rows.assignment.poor_overlap]
        unknown = sum(rows.design.mean(extrapolation(rows.y, rows.assignment)).sum() for rows in poor)
        return widened(estimate, np.full(gains.shape[1], unknown)) if poor else estimate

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


def for_all_alike(arms: Sequence[str]) -> list[str]:
    """What `policy_terms` compare with, in words, given the treated arms."""
    others = [f"giving everyone {arm_name(arm)}" for arm in arms] if len(arms) > 1 else ["treating everyone"]
    return ["treating nobody", *others]


def beside_no_rule(policy: str, tidy: pd.DataFrame, arms: Sequence[str], interval: str) -> str:
    """A sentence, without its full stop, from the `tidy` rows of `policy_terms`."""
    rival = int(tidy["estimate"].argmin())
    return (
        f"Beside the best choice for all alike, {for_all_alike(arms)[rival]}, {policy} "
        f"{gains_or_loses(tidy.iloc[rival], interval)} a person on held-out rows"
    )


def gains_or_loses(row: pd.Series, interval: str) -> str:
    """A tidy `row` as a verb and a number."""
    if row["estimate"] < 0:
        verb, numbers = "loses", -row[["estimate", "conf_high", "conf_low"]]
    else:
        verb, numbers = "gains", row[["estimate", "conf_low", "conf_high"]]
    estimate, low, high = map(format_number, numbers)
    return f"{verb} {estimate} ({interval} {low} to {high})"


def arm_values(study: Study, treatment: str, labels: Sequence[str]) -> tuple[Any, ...]:
    """The arms as a column would hold them: 0 and 1 for a yes/no treatment, numbers for numbers, or else labels."""
    if treatment == study.roles["D"] and study.roles["treated"] is None and study.roles["control"] is None:
        return 0, 1
    numbers = [values.parse_number(label) for label in labels]
    if np.isnan(numbers).any() or list(map(values.label_text, numbers)) != list(labels):
        return tuple(labels)
    return tuple(int(number) if number.is_integer() else number for number in numbers)
