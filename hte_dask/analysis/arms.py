"""The rows of all the arms at once, for analyses that choose an arm for each person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hte_dask.analysis.complier_rows import ComplierRows
from hte_dask.analysis.records import Pick, Repetition
from hte_dask.analysis.rows import EffectRows, Rows
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import comparisons_of
from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, listing
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import robust_mean


@dataclass(frozen=True, kw_only=True)
class ArmRows(Rows):
    """One outcome in every arm. Matrices are rows by arms; only `probabilities` has a column for the control.

    Attributes
    ----------
    labels, arm
        The arms' labels, the control's first, and each row's position among them.
    pairs, places
        Each arm's rows with the controls, and where those stand among these.
    picks
        What takes each pair from a repetition; empty with two arms.
    compliers
        With `received`, the pairs as they know of it.
    """

    labels: tuple[str, ...]
    arm: Ints
    probabilities: Floats
    pairs: tuple[EffectRows, ...]
    places: tuple[Ints, ...]
    picks: tuple[Pick, ...]
    compliers: tuple[ComplierRows, ...]

    def effects(self, repetition: Repetition) -> Floats:
        """Each arm's predicted effect."""
        return np.column_stack([each.ite[self.positions] for each in self._of_pairs(repetition)])

    def scores(self, repetition: Repetition) -> Floats:
        """Each arm's doubly robust score. With `received`, that of the offer."""
        return self._spread(self.pairs, repetition)

    def take_up(self, repetition: Repetition) -> Floats | None:
        """The scores of each arm's effect on take-up; None without `received`."""
        both = zip(self.compliers, self._of_pairs(repetition), strict=False)
        return self._spread([rows.take_up(own) for rows, own in both], repetition) if self.compliers else None

    def mean(self, scores: Floats) -> Estimate:
        if not self.picks:
            return self.pairs[0].mean(scores)
        own = self.probabilities[np.arange(len(self.arm)), self.arm]
        spread, published = 1 / own, self.se == "published"
        return robust_mean(scores, self.design.weights, self.design.clusters, spread=spread, published=published)

    def _of_pairs(self, repetition: Repetition) -> list[Repetition]:
        return [pick(repetition) for pick in self.picks] or [repetition]

    def _spread(self, pairs: Sequence[EffectRows], repetition: Repetition) -> Floats:
        """A pair's rows stand for the other arms' too, whose own outcomes say nothing about this effect."""
        found = np.empty((len(self.arm), len(pairs)))
        for at, (rows, own, place) in enumerate(zip(pairs, self._of_pairs(repetition), self.places, strict=True)):
            found[:, at], deviations = rows.centred_scores(own)
            found[place, at] += deviations / self.probabilities[place][:, [0, at + 1]].sum(axis=1)
        return found


def select_arm_rows(source: Source, options: Mapping[str, Any]) -> tuple[Source, ArmRows]:
    """The source whose repetitions the rows take, and the rows. `options` are those of `gates`."""
    chosen = comparisons_of(source, dict(options))
    if len(outcomes := dict.fromkeys(one.key["outcome"] for one in chosen)) > 1:
        raise InputError(f"A choice of arms serves one outcome. Choose among {listing(outcomes)} with `outcome=`.")
    picks = [getattr(one.source, "pick", None) for one in chosen] if len(chosen) > 1 else []
    if picks and isinstance(source, HeldOut):
        raise InputError(
            "Only `ensemble_hte` predicts every arm's effect for every row, so only it can choose among several arms. "
            "Use it, or take one arm with `arm=`."
        )
    pairs = [select_effect_rows(one.source, one.options) for one in chosen]
    # A row counts only where every arm has a chance, which a stratum may deny it.
    odds = np.ones((len(source.study.y), len(pairs) + 1))
    arm, y = np.full(len(odds), -1), np.zeros(len(odds))
    for at, rows in enumerate(pairs, 1):
        arm[rows.positions], y[rows.positions] = at * rows.assignment.d, rows.y
        odds[:, at] = _odds_of_every_row(source, rows)
    positions = np.flatnonzero((arm >= 0) & ~np.isnan(odds).any(axis=1))
    if (lost := (arm >= 0).sum() - len(positions)) > 0:
        kept = np.isin(np.arange(len(arm)), positions)
        pairs = [select_effect_rows(one.source, one.options | {"subset": kept}) for one in chosen]
    compliers = tuple(rows for rows in pairs if isinstance(rows, ComplierRows))
    pairs = [replace(rows.offer, notes=rows.notes[1:]) for rows in compliers] or pairs
    shared = {field.name: getattr(pairs[0], field.name) for field in fields(Rows)}
    if picks:
        shared |= {
            "positions": positions,
            "y": y[positions],
            "design": replace(source.study.design.take(positions), absorbs_strata=False),
            "note": f"Analysed {len(positions):,} of {len(arm):,} rows, in {len(pairs) + 1} arms"
            + f"; {lost:,} are left out, in strata that lack an arm" * bool(lost),
            **{
                kind: tuple(dict.fromkeys(sum((getattr(p, kind) for p in pairs), ()))) for kind in ("notes", "cautions")
            },
        }
    return source if picks else chosen[0].source, ArmRows(
        **shared,
        labels=(pairs[0].assignment.arms[0], *(rows.assignment.arms[1] for rows in pairs)),
        arm=arm[positions],
        probabilities=(odds / odds.sum(axis=1, keepdims=True))[positions],
        pairs=tuple(pairs),
        compliers=compliers,
        places=tuple(np.searchsorted(positions, rows.positions) for rows in pairs),
        picks=tuple(pick for pick in picks if pick is not None),
    )


def _odds_of_every_row(source: Source, rows: EffectRows) -> Floats:
    """The odds of the pair's arm against control, which a row of a third arm takes from its stratum."""
    strata, p = source.study.design.strata, rows.assignment.p
    strata = np.zeros(len(source.study.y), int) if strata is None else strata
    by_stratum = np.full(strata.max() + 1, np.nan)
    by_stratum[strata[rows.positions]] = p / (1 - p)
    odds = by_stratum[strata]
    odds[rows.positions] = p / (1 - p)
    return odds
