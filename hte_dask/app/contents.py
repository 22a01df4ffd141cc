"""Which tables a report shows. The user's own stand for the standard ones, and lend the rest their options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hte_dask.analysis.catalogue import PLANS
from hte_dask.analysis.clan import plan_group_means
from hte_dask.analysis.convergence import convergence_of
from hte_dask.analysis.overlap import overlaps_poorly
from hte_dask.analysis.performance import plan_accuracy
from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.errors import InputError
from hte_dask.results.summary import TEST
from hte_dask.results.table import Table

# The options that each standard table shares with the user's own. The tables are in the order of the page.
_ADJUSTING = ("controls", "baseline_as_control", "se", "subset")
_GROUPING = ("n_groups", "group_on")
_OF_EFFECTS = {"blp": _ADJUSTING, TEST: _ADJUSTING, "gates": (*_GROUPING, *_ADJUSTING), "clan": _GROUPING}
_OF_OUTCOMES = {"accuracy": (), "blp_pred": ("se",), "gavs": (*_GROUPING, "se"), "clan": _GROUPING}
CHECKS = ("balance", "attrition", "learner_table", "convergence")
# A table with one of these answers another question than the report's.
_ASIDES = ("restrict_by", "treatment", "treated", "control", "prop_score")


@dataclass(frozen=True)
class Contents:
    """`main` are the tables behind the finding, by analysis. `absent` says why any are missing."""

    main: dict[str, Any]
    further: list[Any]
    checks: dict[str, Any]
    absent: list[str]


def gather(source: Source, results: Sequence[Table], options: Mapping[str, Any]) -> Contents:
    """The `results`, and whichever standard tables they lack. `options` come before those of the `results`."""
    shares = _OF_EFFECTS if source.predicts_effects else _OF_OUTCOMES
    own: dict[str, Any] = {}
    for table in results:
        if (name := _standard_name(table, source)) in (*shares, *CHECKS):
            own.setdefault(name, table)
    lent: dict[str, Any] = {}
    # The groups' table speaks last, so that its options win.
    for name in sorted(own.keys() & shares.keys(), key=["clan", TEST, "blp_pred", "blp", "gavs", "gates"].index):
        lent |= {key: own[name].request.options.get(key) for key in shares[name]}
    lent = {key: value for key, value in lent.items() if value is not None} | dict(options)
    for name in [name for name in own if options.keys() & shares.get(name, ())]:
        del own[name]

    plans, absent = _checks(source, own)
    if isinstance(source, HeldOut) and (refusal := source.comparisons[0].refusal):
        absent.append(f"There are no tables of heterogeneity: {refusal}")
    else:
        for name in [name for name in shares if name not in own and name != "clan"]:
            planner: Any = PLANS.get(name, plan_accuracy)
            plans[name] = planner(source, **{key: lent[key] for key in shares[name] if key in lent})
        plans |= _extras(source, results, own, lent)
        if isinstance(source, StoredFit) and source.study.received is None and overlaps_poorly(source):
            plans["overlap"] = PLANS["overlap"](source, subset=lent.get("subset"))
    found = own | dict(zip(plans, together(source, list(plans.values())).run(), strict=True))
    if "clan" in plans and TEST in found:
        found["clan"] = found["clan"].given(found[TEST])
    groups = found.get("gates") or found.get("gavs")
    if "convergence" not in found and groups and len(groups.parts) == 1 and groups.n_repetitions > 1:
        found["convergence"] = convergence_of(groups, "top-bottom", source.study.arms)
    further = [table for table in results if not any(table is each for each in own.values())]
    return Contents(
        {name: found[name] for name in ("overlap", *shares) if name in found},
        [*further, *(found[name] for name in ("survival_curves", "sensitivity", "targeting") if name in found)],
        {name: found[name] for name in CHECKS if name in found},
        absent,
    )


def _standard_name(table: Table, source: Source) -> str | None:
    """The analysis that gave the table, if it is of this very fit, and of all its rows, arms and outcomes."""
    request, study = table.request, source.study
    if request is None or request.fit != repr(source):
        return None
    options = {name: value for name, value in request.options.items() if value is not None}
    if options.get("scale") or options.get("received") is False:
        return None
    subset = options.get("subset", "all")
    if options.keys() & {*_ASIDES, "arm"} or not (isinstance(subset, str) and subset in ("all", "train", "complete")):
        return None
    outcomes = np.atleast_1d(options.get("outcome", study.outcomes)).tolist()
    return request.analysis if request.analysis in CHECKS or outcomes == list(study.outcomes) else None


def _checks(source: Source, own: Mapping[str, Any]) -> tuple[dict[str, Plan[Any]], list[str]]:
    study, plans, absent = source.study, {}, []
    studies = [each.study for each in source.comparisons]
    wanted: dict[str, dict[str, Any]] = {}
    if study.d is not None and study.roles["X"]:
        wanted["balance"] = {"outcome": study.outcomes[0]}
    if any(each.d is not None and (np.isnan(each.y) & each.counted & ~np.isnan(each.d)).any() for each in studies):
        wanted["attrition"] = {}
    if isinstance(source, StoredFit) and source.learners:
        wanted["learner_table"] = {}
    for name in wanted.keys() - own.keys():
        try:
            plans[name] = PLANS[name](source, **wanted[name])
        except InputError as error:
            absent.append(f"There is no table of {name}: {error}")
    return plans, absent


def _extras(
    source: Source, results: Sequence[Table], own: Mapping[str, Any], lent: Mapping[str, Any]
) -> dict[str, Plan[Any]]:
    """For several arms or outcomes these would bury the finding, so they are shown only if asked for."""
    plans: dict[str, Plan[Any]] = {}
    if len(source.comparisons) > 1:
        return plans
    if source.study.roles["X"] and "clan" not in own:
        plans["clan"] = plan_group_means(source, **{key: lent[key] for key in _GROUPING if key in lent})
    asked = {table.request.analysis for table in results if table.request is not None}
    if source.study.event is not None and "survival_curves" not in asked:
        plans["survival_curves"] = PLANS["survival_curves"](
            source, **{key: lent[key] for key in (*_GROUPING, "subset") if key in lent}
        )
    if source.study.observational and "sensitivity" not in asked:
        plans["sensitivity"] = PLANS["sensitivity"](source, subset=lent.get("subset"))
    decided = any(hasattr(part, "allocation") for table in results for part in table.parts)
    # An exposure that people chose is not one that anybody hands out.
    if source.predicts_effects and not source.study.observational and not decided:
        plans["targeting"] = PLANS["targeting"](source, **{key: lent[key] for key in _ADJUSTING if key in lent})
    return plans
