"""Readable names in place of the data's column names. Tidy tables keep the names."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from hte_dask.base.errors import InputError
from hte_dask.data.codebook import variable_labels
from hte_dask.data.study import Study

# How a paper or a report spells our own terms. A column of the same name does not lend them its label.
PLAIN_TERMS = {
    "all": "All",
    "any": "Any covariate",
    "ate": "Average effect (ate)",
    "att": "Effect on the treated (att)",
    "atc": "Effect on the controls (atc)",
    "ato": "Effect where the arms overlap (ato)",
    "autoc": "Area under the curve (autoc)",
    "qini": "Qini coefficient",
    "beta1": "Average effect (beta1)",
    "beta2": "Slope on the prediction (beta2)",
    "intercept": "Intercept",
    "odds_ratio": "Odds ratio",
    "pom0": "Mean if none is treated (pom0)",
    "pom1": "Mean if all are treated (pom1)",
    "risk_ratio": "Risk ratio",
    "top-all": "Top − all",
    "top-bottom": "Top − bottom",
    "missing_difference": "Difference in the share missing",
    "lee_lower": "Lower bound (lee_lower)",
    "lee_upper": "Upper bound (lee_upper)",
    **{f"top_{share}%": f"Top {share}%" for share in range(1, 100)},
    **{f"group_{number}": f"Group {number}" for number in range(1, 101)},
}
# The places in a title or on an axis where a column is named.
_LEADS = (
    "ffect of ",
    "ffects of ",
    "ean of ",
    "^like ",
    "the offer ",
    "moves to ",
    "chance of ",
    "arms of ",
    "units of ",
    "Gain in ",
    " on ",
    " by ",
    "Accuracy: ",
    "BLP: ",
)
_BEFORE = r"(?:^(?=\S+ up to )|" + "|".join(f"(?<={lead})" for lead in _LEADS) + ")"
_ARMS = re.compile(r"\(([^()]+) against ([^()]+)\)")
_CONDITION = re.compile(r"(\S+)( (?:[<>!=]?=|[<>]|(?:not )?in|is) .*)")
_REMARK = re.compile(r"(.+?)( \(.*| is missing)")
_AFTER = r"(?=$|[,?:]| on | \(| differ| per | moves | up to | > )"


@dataclass(frozen=True)
class Labels:
    """`names` maps a column, a term or ``column=level`` to its label. `treatment` is the column of the arms."""

    names: Mapping[str, str] = field(default_factory=dict)
    treatment: str | None = None

    @classmethod
    def of(cls, study: Study) -> Self:
        """Those of the study's file. Columns that share a label keep their names beside it."""
        found = {name: label for name, label in variable_labels(study.frame).items() if name not in PLAIN_TERMS}
        uses = Counter(found.values())
        return cls(
            {name: label if uses[label] == 1 else f"{label} ({name})" for name, label in found.items()},
            study.roles["D"],
        )

    def under(self, other: "Labels") -> "Labels":
        """Both, with the `other` taking precedence."""
        return Labels({**self.names, **other.names}, other.treatment or self.treatment)

    def __call__(self, text: str) -> str:
        """The label of a name or a level, or a title with the labels of the columns that it names."""
        if text not in self.names and all(map(_CONDITION.fullmatch, conditions := text.split(" & "))):
            return " & ".join(
                _CONDITION.sub(lambda found: self.names.get(found[1], found[1]) + found[2], each) for each in conditions
            )
        name, is_level, level = text.partition("=")
        if is_level and (name in self.names or text in self.names):
            return f"{self.names.get(name, name)}: {self.level(name, level)}"
        if text in self.names:
            return self.names[text]
        if (found := _REMARK.fullmatch(text)) and found[1] in self.names:
            return self.names[found[1]] + found[2]
        named = [name for name in self.names if name in text and name not in PLAIN_TERMS]
        if self.treatment is not None and {f"{self.treatment}=0", f"{self.treatment}=1"} <= self.names.keys():
            # Titles leave out arms that are just 0 and 1.
            bare = f"({_BEFORE}{re.escape(self.treatment)})(?=$| on )"
            text = re.sub(bare, r"\1 (1 against 0)", text, count=1)
        if named:
            choices = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
            text = re.sub(f"{_BEFORE}({choices}){_AFTER}", lambda found: self.names[found[1]], text)
        return _ARMS.sub(lambda found: f"({self.arm(found[1])} against {self.arm(found[2])})", text)

    def level(self, name: str | None, level: str) -> str:
        return self.names.get(f"{name}={level}", level)

    def arm(self, level: str) -> str:
        return self.level(self.treatment, level)

    def arm_in_words(self, level: str) -> str:
        """A bare code would be taken for a number."""
        return f"arm {level}" if self.arm(level).isdigit() else self.arm(level)


def given_labels(labels: Mapping[str, str]) -> Labels:
    if not isinstance(labels, Mapping) or not all(isinstance(text, str) for pair in labels.items() for text in pair):
        raise InputError(f"`labels` must map names to text, such as {{'y': 'Income'}}, not {labels!r:.80}.")
    return Labels(dict(labels))
