"""From pooled repetitions to the fields of a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hte_dask.analysis.plan import Pass
from hte_dask.analysis.rows import Rows
from hte_dask.analysis.sources import HeldOut
from hte_dask.analysis.stored import damage_report
from hte_dask.base.arrays import Floats
from hte_dask.causal.compliers import describe_stages
from hte_dask.causal.diagnostics import diagnose_estimate
from hte_dask.results.result import table_of
from hte_dask.results.stacked import JointResult, influence_of
from hte_dask.stats.clusters import ENOUGH_CLUSTERS
from hte_dask.stats.estimate import Estimate, Term
from hte_dask.stats.groups import row_patterns
from hte_dask.stats.testing import JointTest, equality_test

DRAFT_BELOW = 100
_MOST_TIED = 0.4
REVERSED_RANKING = (
    "A negative sign means that the ranking failed on new rows, as happens when the learners fit noise or a few "
    "extreme outcomes. It is no evidence of a real difference, and no reason to reverse the ranking."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PooledResult(JointResult):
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
    rows_note
        The note that says which rows were analysed.
    """

    n_repetitions: int
    monte_carlo_error: Floats
    trace: Floats
    outcome: str
    rows_note: str


def pooled_fields(
    done: Pass, terms: Sequence[Term], rows: Rows, notes: Sequence[str] = (), grouping: str = "", **columns: Any
) -> dict[str, Any]:
    """The fields that every `PooledResult` has. `columns` are added to its table."""
    pooled, std_error = done.pooled, pooled_errors(done, terms, rows)
    weak: list[str] = []
    if (stages := done.stages) is not None:
        note, weak = describe_stages(stages, [term.name for term in terms])
        terms, notes = stages.marking(terms), [*notes, note]
        columns |= {"take_up": stages.take_up, "offer": stages.offer}
    estimate = Estimate(pooled.estimate, pooled.influence, pooled.dof, tuple(terms), std_error)
    if (np.array([term.tests_ranking for term in terms]) & (estimate.values < -std_error)).any():
        notes = [*notes, REVERSED_RANKING]
    rows_note = f"{rows.note}{grouping and '; '}{grouping}."
    ties = _tie_cautions(done, rows) if grouping or any(term.ranked for term in terms) else []
    return table_of(estimate, **columns) | {
        "notes": (*notes, rows_note, *rows.notes, _method(done, estimate, rows)),
        "cautions": (
            *repetition_cautions(done),
            *weak,
            *rows.cautions,
            *ties,
            *diagnose_estimate(estimate, rows.design),
        ),
        "influence": influence_of(estimate, rows.design, rows.positions),
        "n_repetitions": done.n_used,
        "monte_carlo_error": pooled.monte_carlo_error,
        "trace": np.array(pooled.trace),
        "level": rows.level,
        "outcome": rows.outcome,
        "rows_note": rows_note,
    }


def pooled_errors(done: Pass, terms: Sequence[Term], rows: Rows) -> Floats:
    """Folds are correlated only through the ranking, so a table without one has the mean standard error."""
    source, ranked = done.source, np.array([term.ranked for term in terms])
    if rows.se == "published" or not ranked.any():
        return done.pooled.mean_error
    tests_ranking = np.array([term.tests_ranking for term in terms])
    errors = done.pooled.adjusted_error(source.K, tests_ranking)
    # With few clusters the errors vary between repetitions in any case, which the degrees of freedom allow for.
    errors = np.where(~ranked & (done.pooled.dof < ENOUGH_CLUSTERS), done.pooled.mean_error, errors)
    if not (isinstance(source, HeldOut) and source.one_split):
        return errors
    # Each of two folds ranks the other, which doubles the variance. Below zero, `adjusted_error`'s worst case holds.
    return errors * np.sqrt(np.where(tests_ranking & (done.pooled.estimate < 0), source.K, 1 + ranked))


def joint_test(done: Pass, n_terms: int, inflation: float = 1.0) -> JointTest:
    """Test that the first `n_terms` terms are equal, on their mean covariance times `inflation`."""
    pooled, first = done.pooled, slice(n_terms)
    return equality_test(pooled.estimate[first], pooled.covariance[first, first] * inflation, pooled.dof[first].mean())


def repetition_cautions(done: Pass) -> tuple[str, ...]:
    cautions = []
    if done.unusable:
        cautions.append(
            f"Used {done.n_used:,} of {done.source.M:,} repetitions. {damage_report(done.unusable)}".strip()
        )
    if done.n_used < DRAFT_BELOW and not isinstance(done.source, HeldOut):
        cautions.append(f"This is a draft, from {done.n_used} repetition(s); use at least {DRAFT_BELOW}.")
    return tuple(cautions)


def _method(done: Pass, estimate: Estimate, rows: Rows) -> str:
    ranked = any(term.ranked for term in estimate.terms)
    if isinstance(source := done.source, HeldOut):
        widened = ranked and source.one_split and rows.se == "adjusted"
        method = f"Held-out effects from {source.method}"
        method += "; with one split, terms that depend on the ranking have wider errors" * widened
    else:
        method = f"Mean of {done.n_used:,} repetition(s), with {rows.se if ranked else 'their mean'} standard errors"
    with np.errstate(all="ignore"):
        shares = done.pooled.monte_carlo_error / estimate.std_error
    if np.isfinite(shares).any():
        method += f"; the Monte Carlo error is at most {shares[np.isfinite(shares)].max():.0%} of them"
    return f"{method}."


def _tie_cautions(done: Pass, rows: Rows) -> list[str]:
    """Mixing the learners can jitter equal predictions apart, so rows with equal covariates count as tied too."""
    source, sample = done.source, rows.sample
    X = source.study.X[sample]
    share = max(done.pooled.tied, np.bincount(row_patterns(X)).max() / len(X) if X.size else 0)
    if share <= _MOST_TIED:
        return []
    return [
        f"About {share:.0%} of the rows have one and the same prediction, so their order is random. "
        "`subgroups` may serve better."
    ]
