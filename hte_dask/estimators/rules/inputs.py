"""The arguments that only `cre` has, and its split of the rows, checked against the study."""

from dataclasses import replace
from typing import Any

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.seeds import generator
from hte_dask.causal.trial import Trial
from hte_dask.data import columns, values
from hte_dask.data.study import Study
from hte_dask.estimators.rules.inference import LEAST_UNITS
from hte_dask.estimators.rules.sampling import draw_share
from hte_dask.stats.groups import joined


def row_values(study: Study, given: Any, argument: str) -> Floats:
    """A numeric column or vector, on the rows to analyse."""
    if study.parts:
        raise InputError(f"`{argument}` is of one outcome and two arms, so it cannot go with several.")
    column = columns.get_column(study.frame, given, argument)
    numbers = values.numbers(column, f"`{argument}` column")[study.train]
    columns.require_present(np.isnan(numbers), column.name, f"`{argument}` column", "Fill it in or drop them.")
    return numbers


def read_exposure(study: Study, offset: Any, ite_method: str) -> Floats | None:
    exposure = None if offset is None else row_values(study, offset, "offset")
    if ite_method != "tpoisson":
        if exposure is not None:
            raise InputError(f"`offset` is the exposure of ite_method='tpoisson'; {ite_method!r} has none.")
    elif study.event is not None:
        raise InputError("ite_method='tpoisson' models counts, so it cannot go with `event`.")
    elif count := max((part.y[part.train] < 0).sum() for part in study.parts or [study]):
        raise InputError(
            f"ite_method='tpoisson' models counts, but {study.roles['Y']!r} is negative in {count:,} row(s)."
        )
    elif exposure is not None and (count := (exposure <= 0).sum()):
        raise InputError(
            f"`offset` is an exposure such as years at risk, not its log, and must be positive; {count:,} "
            "row(s) are not."
        )
    return exposure


def rule_features(study: Study, intervention_vars: Any, other_roles: dict[str, Any]) -> Ints:
    """The columns of the study's matrix that rules may use. By default, none that has another role."""
    covariates = study.frame[study.roles["X"]]
    if intervention_vars is None:
        taken = [
            columns.get_column(study.frame, given, role) for role, given in other_roles.items() if given is not None
        ]
        names = [
            name
            for name, own in covariates.items()
            if not any(name == other.name and own.equals(other) for other in taken)
        ]
    else:
        names = []
        for name in [intervention_vars] if np.ndim(intervention_vars) == 0 else intervention_vars:
            try:
                names.append(columns.find_name(covariates, str(name), "intervention_vars"))
            except InputError:
                raise unknown_name("covariate in `intervention_vars`:", name, covariates.columns) from None
    features = np.flatnonzero([feature.covariate in names for feature in study.encoder.features])
    X = study.X[np.ix_(study.train, features)]
    missing = np.isnan(X)
    if not ((np.fmax.reduce(X) > np.fmin.reduce(X)) | (missing.any(axis=0) & ~missing.all(axis=0))).any():
        where = "X" if intervention_vars is None else "intervention_vars"
        raise InputError(f"No covariate in `{where}` varies, so there is nothing to make a rule from.")
    return features


def draw_discovery(trial: Trial, ratio_dis: float, seed: int) -> Mask:
    """The rows that discover rules. They and the rest can each be cross-fitted with both arms in every training set."""
    design, d = trial.design, trial.d
    whole = design if design.clusters is None else replace(design, units=joined(design.units, design.clusters))
    discovery = draw_share(len(d), ratio_dis, generator(seed, "split"), whole, arm=d)
    for name, rows in (("discovery", discovery), ("inference", ~discovery)):
        if (count := design.fewest_in_an_arm(d, rows)) < LEAST_UNITS:
            unit, total = "row" if design.clusters is None else "cluster", design.fewest_in_an_arm(d)
            raise InputError(
                f"The smaller arm has {total:,} {unit}(s), and the {name} sample gets only {count} of an arm. "
                f"The discovery and inference samples each need {LEAST_UNITS} treated and "
                f"{LEAST_UNITS} control {unit}s, so that every training set holds both arms. Use more {unit}s"
                f"{' or a `ratio_dis` nearer 0.5' * (ratio_dis != 0.5)}."
            )
    return discovery
