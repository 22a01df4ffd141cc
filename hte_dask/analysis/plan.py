"""An analysis is a step for one repetition and a finish for the pooled steps. Several can share one pass."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import Rows, TrialRows
from hte_dask.analysis.stored import StoredFit, damage_report
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import unknown_name
from hte_dask.results.table import Result
from hte_dask.stats.pooling import SE_RULES, Estimates, Pooled
from hte_dask.store.records import Unusable

Output = TypeVar("Output")
Later = TypeVar("Later")
DRAFT_BELOW = 100
_RANKING_TERM = re.compile(r"top-bottom|top-all|beta2?|top_[\d.]+%|autoc|qini")
REVERSED_RANKING = (
    "A negative sign means that the ranking failed on new rows, as happens when the learners fit noise or a few "
    "extreme outcomes. It is no evidence of a real difference, and no reason to reverse the ranking."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PooledResult(Result):
    """Estimates averaged over repetitions.

    Attributes
    ----------
    n_repetitions
        How many were used.
    monte_carlo_error
        For each row of the table, the standard deviation of its estimate over seeds.
    trace
        Each repetition's estimates, repetitions by rows of the table. CLAN keeps none.
    outcome
        The name of the analysed outcome.
    """

    n_repetitions: int
    monte_carlo_error: Floats
    trace: Floats
    outcome: str


@dataclass(frozen=True)
class Pass:
    """What one pass over a fit gave one analysis."""

    fit: StoredFit
    pooled: Pooled
    unusable: list[Unusable]

    @property
    def n_used(self) -> int:
        return self.fit.M - len(self.unusable)

    @property
    def cautions(self) -> tuple[str, ...]:
        cautions = []
        if self.unusable:
            cautions.append(
                f"Used {self.n_used:,} of {self.fit.M:,} repetitions. {damage_report(self.unusable)}".strip()
            )
        if self.n_used < DRAFT_BELOW:
            cautions.append(f"This is a draft, from {self.n_used} repetition(s); use at least {DRAFT_BELOW}.")
        return tuple(cautions)

    def fields(
        self, labels: dict[str, Any], sample: TrialRows | Rows, se: str, notes: Sequence[str] = (), grouping: str = ""
    ) -> dict[str, Any]:
        """The fields that every `PooledResult` has. `labels` holds the `term` column and any further ones."""
        pooled, rows = self.pooled, sample.rows
        ranking = self._tests_ranking(labels, sample)
        std_error = pooled.standard_error(se, self.fit.K, ranking)
        frame = pd.DataFrame({"term": labels["term"], "estimate": pooled.estimate, "std_error": std_error} | labels)
        if (ranking & (pooled.estimate < -std_error)).any():
            notes = [*notes, REVERSED_RANKING]
        method = f"Mean of {self.n_used:,} repetition(s), with {se} standard errors"
        with np.errstate(all="ignore"):
            shares = pooled.monte_carlo_error / std_error
        if np.isfinite(shares).any():
            method += f"; the Monte Carlo error is at most {shares[np.isfinite(shares)].max():.0%} of them"
        return {
            "frame": frame,
            "dof": rows.dof,
            "notes": (*notes, f"{rows.note}{grouping and '; '}{grouping}.", f"{method}."),
            "cautions": (*self.cautions, *rows.cautions),
            "n_repetitions": self.n_used,
            "monte_carlo_error": pooled.monte_carlo_error,
            "trace": np.array(pooled.trace),
            "outcome": rows.outcome,
        }

    def _tests_ranking(self, labels: dict[str, Any], sample: TrialRows | Rows) -> Mask:
        """The terms that are positive if the prediction ranks well the very thing that it was trained on."""
        roles = self.fit.study.roles
        treatment = sample.treatment if isinstance(sample, TrialRows) else None
        own = (sample.rows.outcome, treatment) == (roles["Y"], roles["D"])
        ranks = np.array([own and bool(_RANKING_TERM.fullmatch(term)) for term in labels["term"]])
        return ranks & (np.asarray(labels.get("strategy", "")) != "difference")


@dataclass(frozen=True)
class Plan(Generic[Output]):
    """`steps` run on workers, so they must pickle; `finish` gets one `Pass` for each."""

    fit: StoredFit
    steps: Sequence[Callable[[Repetition], Estimates]]
    finish: Callable[..., Output]

    def then(self, function: Callable[[Output], Later]) -> "Plan[Later]":
        return Plan(self.fit, self.steps, lambda *passes: function(self.finish(*passes)))

    def run(self) -> Output:
        reduction = self.fit.reduce(self.steps)
        return self.finish(*(Pass(self.fit, pooled, reduction.unusable) for pooled in reduction.pooled))


def together(fit: StoredFit, plans: Sequence[Plan[Any]]) -> Plan[list[Any]]:
    """One plan that gives the results of all `plans`, reading each repetition of `fit` once."""

    def finish(*passes: Pass) -> list[Any]:
        remaining = iter(passes)
        return [plan.finish(*(next(remaining) for _ in plan.steps)) for plan in plans]

    return Plan(fit, [step for plan in plans for step in plan.steps], finish)


def check_se(se: str) -> None:
    if se not in SE_RULES:
        raise unknown_name("rule for `se`:", se, SE_RULES)
