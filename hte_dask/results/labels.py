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
    **{f"group_{number}": f"Group {number}" for number in range(1, 101)},
}
# The places in a title or on an axis where a column is named.
_LEADS = ("ffect of ", "ean of ", "arms of ", "units of ", "Gain in ", " on ", " by ", "Accuracy: ", "BLP: ")
_BEFORE = "(?:" + "|".join(f"(?<={lead})" for lead in _LEADS) + ")"
_ARMS = r"(?: \((.+?) against (.+?)\))?"
_AFTER = r"(?=$|[,?:]| on | \(| differ| per )"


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
        if text in self.names:
            return self.names[text]
        name, is_level, level = text.partition("=")
        if is_level and name in self.names:
            return f"{self.names[name]}: {level}"
        name, has_remark, remark = text.partition(" (")
        if has_remark and name in self.names:
            return f"{self.names[name]} ({remark}"
        named = [name for name in dict.fromkeys(key.partition("=")[0] for key in self.names) if name in text]
        if not (named := [name for name in named if name not in PLAIN_TERMS]):
            return text
        choices = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
        return re.sub(f"{_BEFORE}({choices}){_ARMS}{_AFTER}", self._in_title, text)

    def level(self, name: str | None, level: str) -> str:
        return self.names.get(f"{name}={level}", level)

    def arm(self, level: str) -> str:
        return self.level(self.treatment, level)

    def _in_title(self, match: re.Match[str]) -> str:
        name, treated, control = match.groups()
        if treated is None and name == self.treatment and {f"{name}=0", f"{name}=1"} <= self.names.keys():
            treated, control = "1", "0"
        arms = "" if treated is None else f" ({self.level(name, treated)} against {self.level(name, control)})"
        return self.names.get(name, name) + arms


def given_labels(labels: Mapping[str, str]) -> Labels:
    if not isinstance(labels, Mapping) or not all(isinstance(text, str) for pair in labels.items() for text in pair):
        raise InputError(f"`labels` must map names to text, such as {{'y': 'Income'}}, not {labels!r:.80}.")
    return Labels(dict(labels))
