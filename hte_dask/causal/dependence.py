"""Dependence between rows' arms that nobody declared: pairs, blocks, clusters, repeated people and copies.

Held-out predictions are only held out if one fold's arms say nothing about another's. Each test takes one row
from every unit that already stays whole, so that under the declared design those rows' arms are independent.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.neighbours import neighbour_agreement
from hte_dask.data import values
from hte_dask.data.arguments import load_study
from hte_dask.data.study import Study, once_per_study
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.groups import examples_of, lies_within, row_patterns

# The chance of a false finding of each kind, shared among the columns. Four kinds stay well under 1 in 1,000.
_FALSE_ALARMS = 1e-4
_FEWEST_LEVELS = 6
_FEWEST_BLOCKS = 10
# Fewer groups that each lie in one arm could as well be the cells of a factorial trial.
_FEWEST_PLAIN_CLUSTERS = 20
# Even arms in larger blocks cost only precision, unless the learners are told the block.
_HARMLESS_BLOCK, _HARMLESS_COVARIATE_BLOCK = 10, 30
_UNEQUAL_SHARES = 0.05
_SAMPLED_ROWS = 5_000
# Nothing in its values tells a stratum from something that the treatment changed, so here the name must.
_STRATUM_WORDS = ("strat", "block", "site", "centre", "center", "clinic", "school", "region", "district", "cohort")
_IDENTICAL = "identical_rows"


class Dependence(NamedTuple):
    """What was seen, the option that settles it, and if the grouping is `plain` the column to give that option."""

    evidence: str
    option: Literal["strata", "se_cluster_id"]
    column: pd.Series | None = None
    plain: bool = False
    harmless: bool = False
    # It may be mere confounding, which a study that estimates its propensity is there to handle.
    optional: bool = False

    def refusal(self, fitted: bool = False) -> InputError:
        name = "" if self.column is None or self.column.name == _IDENTICAL else repr(self.column.name)
        way_on = {
            "strata": f'Give the pairs, blocks or strata as `strata={name}`; train_idx="complete" leaves out those '
            "with one arm.",
            "se_cluster_id": f"Give what was randomised as `se_cluster_id={name}`, or the person as `individual_id`; "
            "remove rows that are mere copies, or a column that only spells out the arms.",
        }[self.option]
        again = " This fit was made without it, so fit it again." * fitted
        return InputError(f"{self.evidence}, which would make estimates and p-values wrong. {way_on}{again}")


def settle_dependence(study: Study, estimates_propensity: bool) -> Study:
    """The study with every plain grouping declared, and a note of it. One that is not plain is refused."""
    taken: list[str] = []
    while (found := own_dependence(study)) is not None:
        if found.optional and estimates_propensity and study.p is None:
            break
        if not found.plain or found.column is None or study.roles[found.option] is not None:
            raise found.refusal()
        name = str(found.column.name)
        frame = study.frame if name in study.frame else study.frame.assign(**{name: found.column})
        note = f"{found.evidence}, so {name!r} is taken as `{found.option}`."
        taken.append(note)
        roles: dict[str, Any] = {**study.roles, found.option: name}
        settled = load_study(data=frame, **roles)
        parts = tuple(replace(part, notes=(*taken, *part.notes)) for part in settled.parts)
        study = replace(settled, notes=tuple(dict.fromkeys([*study.notes, note, *settled.notes])), parts=parts)
    return study


@once_per_study
def own_dependence(study: Study) -> Dependence | None:
    if study.parts:
        return next(filter(None, map(own_dependence, study.parts)), None)
    return find_dependence(study, Assignment.of(study), study.train)


def find_dependence(study: Study, assignment: Assignment, rows: Mask) -> Dependence | None:
    """The dependence among the arms of the `rows` to settle first, if there is any."""
    rng, positions = np.random.default_rng(0), np.flatnonzero(rows)
    if (units := assignment.design.units) is not None:
        positions = rng.permutation(positions)
        positions = np.sort(positions[examples_of(pd.factorize(units[positions])[0])])
    tested = assignment.take(positions)
    if len(positions) < 2 * _FEWEST_LEVELS:
        return None
    candidates = list(_groupings(study, positions, rng))
    level = _FALSE_ALARMS / max(len(candidates), 1)
    found = []
    for column, codes in candidates:
        levels = _Levels.of(codes, tested)
        if seen := _shared_arms(column, levels, study, level) or _even_arms(column, levels, tested, study, level):
            seen = seen._replace(plain=_is_plain(seen, assignment.d, rows))
            # The largest clusters and the smallest blocks account for the others.
            size = len(levels.sizes) if seen.option == "se_cluster_id" else -len(levels.sizes)
            found.append(((not seen.plain, seen.option == "strata", size), seen))
        elif seen := _unequal_shares(column, levels, tested, study, level):
            found.append(((True, True, 0), seen))
    if found := [(rank, seen) for rank, seen in found if seen.plain or not seen.harmless]:
        return min(found, key=lambda pair: pair[0])[1]
    return _like_neighbours(study.X[positions], tested, rng)


class _Levels(NamedTuple):
    """For each level with several rows: their number, how many are treated, and their mean probability."""

    sizes: Floats
    treated: Floats
    p: Floats
    codes: Ints

    @classmethod
    def of(cls, codes: Ints, assignment: Assignment) -> "_Levels":
        sizes, treated, p = (1.0 * np.bincount(codes + 1, each)[1:] for each in (None, assignment.d, assignment.p))
        several = sizes > 1
        return cls(sizes[several], treated[several], p[several] / sizes[several], codes)

    @property
    def excess(self) -> Floats:
        """Each level's squared departure from its expected number of treated rows, which chance puts at 1."""
        return (self.treated - self.sizes * self.p) ** 2 / (self.sizes * self.p * (1 - self.p))


def _groupings(study: Study, positions: Ints, rng: np.random.Generator) -> Iterator[tuple[pd.Series, Ints]]:
    """Each column that could name groups, with the codes of its rows at `positions`; -1 where it is missing."""
    roles = study.roles
    sample = positions if len(positions) <= _SAMPLED_ROWS else np.sort(rng.choice(positions, _SAMPLED_ROWS, False))
    taken = {roles[role] for role in ("Y", "D", "prop_score", "weights", "train_idx", "received", "event")}
    covariates = set(roles["X"])
    for name, column in study.frame.items():
        if name in taken or column.dtype.kind in "bc":
            continue
        if column.dtype.kind in "fiu":
            seen = column.to_numpy(float, na_value=np.nan)[sample]
            seen = np.sort(seen[~np.isnan(seen)])
            n_levels = np.count_nonzero(np.diff(seen)) + 1
            # A fraction names no group, unless it is a covariate that a group's rows share.
            if n_levels < _FEWEST_LEVELS or ((seen % 1).any() and (name not in covariates or n_levels == len(seen))):
                continue
        try:
            codes = pd.factorize(column.array.take(positions))[0]
        except TypeError:  # Cells such as lists are no labels.
            continue
        if _FEWEST_LEVELS <= codes.max() + 1 < (codes >= 0).sum():
            yield column, codes
    # A few discrete covariates repeat by chance; with a finely measured outcome, whole rows do not.
    finely_measured = len(np.unique(study.y[sample])) > len(sample) / 20
    for outcome in [study.X[:, :0], *[study.y[:, None]] * finely_measured] if study.X.size else []:
        if row_patterns(np.hstack([outcome[sample], study.X[sample]])).max() > len(sample) / 20:
            patterns = row_patterns(np.hstack([outcome, study.X]) if outcome.size else study.X)
            if np.bincount(patterns[positions]).max() == 1:
                return
            yield pd.Series(patterns, study.frame.index, name=_IDENTICAL), pd.factorize(patterns[positions])[0]


def _shared_arms(column: pd.Series, levels: _Levels, study: Study, level: float) -> Dependence | None:
    """Far more levels lie in one arm than chance gives, and both arms have several such levels."""
    sizes, treated, p, _ = levels
    in_arm = [sizes[treated == 0], sizes[treated == sizes]]
    # A dose or a trainer is known only for the treated, and leaves the controls in one level.
    if any(len(own) < _FEWEST_LEVELS / 2 or own.max() > 0.9 * own.sum() for own in in_arm):
        return None
    count, expected = sum(map(len, in_arm)), (p**sizes + (1 - p) ** sizes).sum()
    if count - expected < (len(sizes) - expected) / 2 or _chance_of_at_least(count, expected, len(sizes)) > level:
        return None
    groups = "Rows with the same covariates" if column.name == _IDENTICAL else f"Rows with the same {column.name!r}"
    evidence = f"{groups} share their arm in {count:,} of {len(sizes):,} groups, where chance gives {expected:,.0f}"
    return Dependence(evidence, "se_cluster_id", column, optional=count < len(sizes) and _is_covariate(column, study))


def _even_arms(
    column: pd.Series, levels: _Levels, assignment: Assignment, study: Study, level: float
) -> Dependence | None:
    """Far more levels have the very number of treated rows that is due to them than chance gives."""
    sizes, treated, p, codes = levels
    if len(sizes) < _FEWEST_BLOCKS or levels.excess.mean() > 0.6:
        return None
    if (strata := assignment.design.strata) is not None and lies_within(strata, codes).all():
        return None
    # Half a row either way, and a little more because the treated share is itself estimated.
    low, high = np.ceil(sizes * p - 0.6), np.minimum(np.floor(sizes * p + 0.6), sizes)
    n = sizes.astype(int)
    expected = (special.bdtr(high, n, p) - np.where(low > 0, special.bdtr(np.maximum(low - 1, 0), n, p), 0)).sum()
    count = int(((low <= treated) & (treated <= high)).sum())
    if _chance_of_at_least(count, expected, len(sizes)) > level:
        return None
    groups = "rows with the same covariates" if column.name == _IDENTICAL else f"{column.name!r}"
    evidence = (
        f"The arms are even within {count:,} of {len(sizes):,} groups of {groups}, where chance gives {expected:,.0f}"
    )
    largest = _HARMLESS_COVARIATE_BLOCK if _is_covariate(column, study) else _HARMLESS_BLOCK
    return Dependence(evidence, "strata", column, harmless=bool(sizes.mean() > largest))


def _unequal_shares(
    column: pd.Series, levels: _Levels, assignment: Assignment, study: Study, level: float
) -> Dependence | None:
    """Strata with different treated shares, in a column that no model of the propensity will see."""
    name, (sizes, treated, p, _) = str(column.name), levels
    if assignment.source == "strata" or name in study.roles["X"] or len(sizes) < 2:
        return None
    if not any(word in name.casefold() for word in _STRATUM_WORDS):
        return None
    spread = np.sqrt(np.average(np.maximum(levels.excess - 1, 0) * p * (1 - p) / sizes, weights=sizes))
    mixed = sizes[(treated > 0) & (treated < sizes)].sum() / sizes.sum()
    if spread < _UNEQUAL_SHARES or mixed < 0.9 or special.chdtrc(len(sizes), levels.excess.sum()) > level**2:
        return None
    evidence = f"The treated share differs between the levels of {name!r}, which is no covariate"
    return Dependence(
        evidence, "strata", column, optional="strat" not in name.casefold() and "block" not in name.casefold()
    )


def _like_neighbours(X: Floats, assignment: Assignment, rng: np.random.Generator) -> Dependence | None:
    agreement = neighbour_agreement(X, assignment.d, assignment.p, rng, _FALSE_ALARMS)
    if agreement > 0:
        return Dependence("Rows with nearly the same covariates share their arm far too often", "se_cluster_id")
    if agreement < 0:
        return Dependence("Rows with nearly the same covariates are in opposite arms far too often", "strata")
    return None


def _is_covariate(column: pd.Series, study: Study) -> bool:
    return column.name == _IDENTICAL or column.name in study.roles["X"]


def _is_plain(found: Dependence, d: Floats, rows: Mask) -> bool:
    """Whether every row has a group, and every cluster one arm or every block both."""
    assert found.column is not None
    codes = values.labels_of(found.column, ignore_case=False)[0][rows]
    if (codes < 0).any() or (found.option == "se_cluster_id" and count_clusters(codes) < _FEWEST_PLAIN_CLUSTERS):
        return False
    one_armed = lies_within(codes, d[rows])[codes]
    return bool(one_armed.all() if found.option == "se_cluster_id" else not one_armed.any())


def _chance_of_at_least(count: int, expected: float, n_levels: int) -> float:
    """Equal chances make a sum of independent events most variable (Hoeffding 1956), so this is an upper bound."""
    return 1.0 if count < expected + 1 else float(special.bdtrc(count - 1, n_levels, expected / n_levels))
