"""Which rows, outcome, treatment and controls an analysis uses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.complier_rows import ComplierRows
from hte_dask.analysis.controls import USE_SUBSET, code_controls
from hte_dask.analysis.rows import EffectRows, Rows
from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.attrition import everyone_assigned
from hte_dask.causal.compliers import on_compliers
from hte_dask.causal.dependence import Dependence, find_dependence, own_dependence
from hte_dask.causal.diagnostics import diagnose, diagnose_attrition
from hte_dask.causal.survival import outcome_in_words
from hte_dask.causal.trial import recorded_outcome, sample_of
from hte_dask.data import columns, values
from hte_dask.data.rows import is_present, row_mask
from hte_dask.data.structure import in_one_armed_strata
from hte_dask.data.study import Study
from hte_dask.results.table import check_level
from hte_dask.stats.fixed_effects import FixedEffects
from hte_dask.stats.groups import lies_within
from hte_dask.stats.pooling import SE_RULES
from hte_dask.store.records import Unusable

_MOST_UNMATCHED = 0.02
_OTHER_TREATMENT = ("treatment", "treated", "control")


def select_rows(source: Source, options: Mapping[str, Any], *, needs_outcome: bool = True) -> Rows:
    """Rows for an analysis without a treatment: the training rows for the fit's own outcome, otherwise all."""
    if options.get("control") is not None:
        raise InputError("This analysis takes `control` only for a fit of several arms.")
    outcome = outcome_column(source.study, options) if needs_outcome else None
    own = outcome is not None and _is_own(source.study, outcome)
    mask, name = _subset(source, options, "train" if own else "all", [] if outcome is None else [outcome])
    return _rows(source, mask, name, outcome, options, own and not source.predicts_effects)


def select_effect_rows(source: Source, options: Mapping[str, Any]) -> EffectRows:
    """Rows for an analysis of effects: the training rows, or all rows when another treatment is given."""
    study, outcome = source.study, outcome_column(source.study, options)
    given = options.get("controls")
    controls = [] if given is None else columns.get_columns(study.frame, given, "controls")
    mask, name, assignment = select_assigned(source, options, [outcome, *controls])
    own_treatment = study.d is not None and np.array_equal(assignment.d[mask], study.d[mask])
    own, analysed = own_treatment and _is_own(study, outcome), assignment.take(mask)
    if options.get("prop_score") is None and (estimated := source.estimated_for(mask)) is not None:
        if not own or controls or (mask & ~study.train).any():
            raise InputError(
                "The propensity of this result was estimated, so its scores hold only for its own rows, outcome and "
                "treatment, adjusted for its own covariates. Fit the other outcome or add the controls to `X`; "
                "in a trial, give `prop_score=`."
            )
        analysed = estimated
    rows = _rows(source, mask, name, outcome, options, own, analysed)
    missing = diagnose_attrition(study, mask, values.numbers(outcome, "outcome"), assignment)
    cautions = _require_declared(source, assignment, mask, own_treatment, rows.se)
    if not own_treatment:
        analysed.check_share(study.X[mask])
    analysed.check_given()
    coded = code_controls(
        [column[mask] for column in controls], mask.sum(), {"outcome": rows.y, "treatment": analysed.d}
    )
    # R's formula counts every level of a control, whether or not it lies within a cluster.
    fixed_controls = FixedEffects.of(coded.factors, None if rows.se == "published" else rows.design.clusters)
    fixed = rows.design.fixed_effects(*coded.factors) if rows.design.absorbs_strata else fixed_controls
    if fixed is not None and not fixed.remove(analysed.d[:, None], None).any():
        raise InputError("The treatment never varies within the fixed effects. Leave its groups out of `controls`.")
    rows = replace(
        rows, notes=(*rows.notes, *missing.notes, *coded.notes), cautions=(*cautions, *rows.cautions, *missing.cautions)
    )
    offer = EffectRows(
        **vars(rows),
        recorded=recorded_outcome(study)[mask] if _is_own(study, outcome) else rows.y,
        assignment=analysed,
        controls=coded.columns,
        fixed=fixed,
        fixed_controls=fixed_controls,
        baseline_as_control=options.get("baseline_as_control", True),
        baseline_spans_arms=source.baseline_spans_arms,
    )
    if (wanted := options.get("received", True)) is not True and wanted is not False:
        raise InputError(f"An analysis takes received=False, for the effect of the offer, not {wanted!r:.60}.")
    if study.received is None or not own_treatment:
        return offer
    taken = study.roles["received"]
    if not wanted or outcome.name == taken:
        return replace(offer, notes=(f"These are effects of the offer, whether or not {taken!r} is 1.", *offer.notes))
    columns.require_present(np.isnan(study.received) & mask, taken, "`received` column", USE_SUBSET)
    renamed = replace(offer, assignment=replace(analysed, treatment=taken), notes=(on_compliers(study), *offer.notes))
    return ComplierRows(**vars(renamed), received=study.received[mask], offered=analysed.treatment)


def select_assigned(
    source: Source, options: Mapping[str, Any], needed: Sequence[pd.Series]
) -> tuple[Mask, str, Assignment]:
    """The rows in the two arms to analyse, what to call them, and the assignment of every row."""
    study, treatment, prop_score = source.study, options.get("treatment"), options.get("prop_score")
    swapped = any(options.get(name) is not None for name in _OTHER_TREATMENT)
    if study.d is None and treatment is None:
        raise InputError("This fit predicts an outcome, so an analysis of effects needs `treatment=`.")
    column = columns.get_column(study.frame, study.roles["D"] if treatment is None else treatment, "treatment")
    if swapped:
        treated, control = options.get("treated"), options.get("control")
        if treated is None and control is None:
            _require_unambiguous_rows(study, column, options.get("subset"))
            if column.name == study.roles["D"]:
                treated, control = study.roles["treated"], study.roles["control"]
        d, other_arm, arms = columns.arms(column, treated, control)
    else:
        assert study.d is not None and study.arms is not None
        d, other_arm, arms = study.d, study.other_arm, study.arms

    mask, name = _subset(source, options, "all" if swapped else "train", [column, *needed])
    if count := (mask & other_arm).sum():
        mask, name = mask & ~other_arm, f"{name}, less {count:,} in other arms"
    columns.require_present(np.isnan(d) & mask, column.name, "treatment", USE_SUBSET)
    design = study.design.randomised_for(d, mask) if swapped else study.design
    # The treated shares are those of the fit, unless these rows can show other ones.
    afresh = swapped or _is_named(options.get("subset"), "complete", study)
    if afresh and (count := (one_armed := in_one_armed_strata(design, d, mask)).sum()):
        mask, name = mask & ~one_armed, f"{name}, less {count:,} in strata with one arm"
    # Fixed effects would leave out every row whose stratum the subset has cut down to one arm.
    if in_one_armed_strata(design, d, mask).sum() > _MOST_UNMATCHED * mask.sum():
        design = replace(design, absorbs_strata=False)
    columns.require_both_arms(d[mask], column.name)
    given = None if swapped else study.p
    if prop_score is not None:
        given = columns.propensities(study.frame, prop_score, mask)
    elif swapped and study.p is not None and np.ptp(study.p[study.train]) > 0:
        raise InputError(
            "The fit's probability of treatment varies between rows, so that of this treatment may too. "
            "Give it as `prop_score=`."
        )
    assignment = Assignment.by_design(column.name, arms, d, given, design, mask if afresh else study.train)
    columns.require_present(
        np.isnan(assignment.p) & mask, study.roles["prop_score"] or "of the stratum", "propensity", USE_SUBSET
    )
    return mask, name, assignment


def select_everyone(source: Source, subset: Any) -> tuple[Mask, Assignment]:
    """The rows of the fit's two arms in `subset`, with or without an outcome or a prediction, and their assignment."""
    study = source.study
    if study.d is None:
        raise InputError("This fit predicts an outcome, so it has no arms to compare.")
    outcome = study.frame[study.roles["Y"]]
    rows, assignment = everyone_assigned(
        study, Assignment.of(study), _named_rows(study, "all" if subset is None else subset, [outcome])[0]
    )
    columns.require_both_arms(assignment.d, assignment.treatment)
    _require_declared(source, assignment, rows, True, "adjusted")
    return rows, assignment


def outcome_column(study: Study, options: Mapping[str, Any]) -> pd.Series:
    given = options.get("outcome")
    return columns.get_column(study.frame, study.roles["Y"] if given is None else given, "outcome")


def _require_declared(source: Source, assignment: Assignment, mask: Mask, own_treatment: bool, se: str) -> list[str]:
    """Refuse dependence that the fit did not know of. R's formula goes on regardless, with a caution."""
    if isinstance(source, HeldOut) and own_treatment:
        return []
    found = own_dependence(source.study) if own_treatment else find_dependence(source.study, assignment, mask)
    if found is None and isinstance(source, StoredFit) and _split_randomised_clusters(source):
        found = Dependence("The clusters were randomised, but the stored folds divide them", "se_cluster_id")
    if found is None or found.harmless or (found.optional and own_treatment and source.study.lacks_propensity):
        return []
    if se != "published":
        raise found.refusal(fitted=True)
    return [str(found.refusal(fitted=True))]


def _split_randomised_clusters(fit: StoredFit) -> bool:
    """Whether the stored folds keep only `individual_id` whole, although the larger clusters share an arm."""
    roles, units = fit.study.roles, fit.study.design.units
    if not (roles["individual_id"] and roles["se_cluster_id"] and fit.learners and fit.slots) or units is None:
        return False
    first = fit.slots[0].read()
    return not isinstance(first, Unusable) and not lies_within(units, first["fold"]).all()


def _require_unambiguous_rows(study: Study, treatment: pd.Series, subset: Any) -> None:
    if (
        study.d is not None
        and subset is None
        and not study.train.all()
        and not (treatment.name == study.roles["D"] and study.roles["train_idx"] is None)
    ):
        raise InputError(
            f"This fit was trained on some of the rows, so with `treatment={treatment.name!r}` the rows of "
            'another arm could count as controls. Choose the rows with `subset=` ("all" for every row).'
        )


def _is_own(study: Study, outcome: pd.Series) -> bool:
    return outcome.equals(study.frame[study.roles["Y"]])


def _is_named(subset: Any, word: str, study: Study) -> bool:
    return isinstance(subset, str) and subset == word and (word != "complete" or word not in study.frame)


def _named_rows(study: Study, subset: Any, needed: Sequence[pd.Series]) -> tuple[Mask, str]:
    if _is_named(subset, "train", study) or _is_named(subset, "all", study):
        mask = study.train if subset == "train" else np.ones(len(study.y), bool)
        name = "all" if mask.all() else "the training rows"
    elif _is_named(subset, "complete", study):
        mask, name = np.logical_and.reduce([study.counted, *map(is_present, needed)]), "the complete rows"
    else:
        mask, name = (
            row_mask(study.frame, subset, "subset"),
            f"subset {subset!r}" if isinstance(subset, str) else "a subset",
        )
    return mask, name


def _subset(source: Source, options: Mapping[str, Any], default: str, needed: Sequence[pd.Series]) -> tuple[Mask, str]:
    study = source.study
    mask, name = _named_rows(study, default if options.get("subset") is None else options["subset"], needed)
    if isinstance(source, HeldOut) and (mask & ~source.rows).any():
        mask, name = mask & source.rows, f"of {name}, those with a held-out effect"
    if not (mask & study.counted).any():
        raise InputError("`subset` leaves no row to analyse.")
    return mask & study.counted, name


def _rows(
    source: Source,
    mask: Mask,
    name: str,
    outcome: pd.Series | None,
    options: Mapping[str, Any],
    own: bool,
    assignment: Assignment | None = None,
) -> Rows:
    study, se = source.study, options.get("se", "adjusted")
    if se not in SE_RULES:
        raise unknown_name("rule for `se`:", se, SE_RULES)
    recorded = None if outcome is None else values.numbers(outcome, "outcome")
    y: Floats = np.empty(0)
    words = column = "" if outcome is None else str(outcome.name)
    if outcome is not None and recorded is not None:
        # Similar rows stand for the missing ones only in the fit's own arms.
        completed = _is_own(study, outcome) and (own or assignment is None) and np.isnan(recorded[mask]).any()
        if censored := _is_own(study, outcome) and study.event is not None:
            words = outcome_in_words(study)
        y = (sample_of(study).y if completed or censored else recorded)[mask]
        columns.require_present(np.isnan(y), outcome.name, "outcome", USE_SUBSET)
    trained = "all" if study.train.all() else f"{study.train.sum():,} of"
    notes, cautions = diagnose(study, mask, recorded, assignment)
    return Rows(
        positions=np.flatnonzero(mask),
        y=y,
        design=study.design.take(mask) if assignment is None else assignment.design,
        outcome=words,
        better=study.better_for(column),
        own=own,
        se=se,
        level=check_level(options.get("level", 0.95)),
        note=f"Trained on {trained} {len(mask):,} rows; analysed {mask.sum():,} ({name})",
        notes=notes,
        cautions=cautions,
    )
