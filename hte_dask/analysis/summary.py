"""The standard tables of a fit."""

from typing import Any, Unpack

from hte_dask.analysis.blp import plan_blp, plan_blp_pred
from hte_dask.analysis.gates import plan_gates, plan_gavs
from hte_dask.analysis.heterogeneity import LEVEL, HeterogeneityResult, plan_heterogeneity_test
from hte_dask.analysis.options import CutOptions, GatesOptions
from hte_dask.analysis.overlap import overlaps_poorly, plan_overlap
from hte_dask.analysis.performance import plan_accuracy
from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.sources import as_source
from hte_dask.base.options import check_keywords
from hte_dask.base.text import p_in_words
from hte_dask.results.result import Result
from hte_dask.results.summary import TEST, Summary


def summary(fit: Any, n_groups: int = 3, **options: Unpack[GatesOptions]) -> Summary:
    """The design, the finding in words, `heterogeneity_test`, `blp` and `gates`, whose `options` it takes.

    Where the arms overlap poorly, `overlap` comes first.
    For a prediction fit: the design, its accuracy, `blp_pred` and `gavs`.
    """
    return plan_summary(fit, n_groups, **options).run()


def plan_summary(fit: Any, n_groups: int = 3, **options: Any) -> Plan[Summary]:
    check_keywords(options, GatesOptions)
    source = as_source(fit, several=True)
    ungrouped = {name: value for name, value in options.items() if name not in CutOptions.__annotations__}
    if source.predicts_effects:
        plans = {
            TEST: plan_heterogeneity_test(source, **ungrouped),
            "blp": plan_blp(source, **ungrouped),
            "gates": plan_gates(source, n_groups, **options),
        }
        if ungrouped.keys() <= {"subset", "level", "se", "arm"} and overlaps_poorly(source):
            ungrouped.pop("se", None)
            plans = {"overlap": plan_overlap(source, **ungrouped), **plans}
    else:
        plans = {
            "accuracy": plan_accuracy(source),
            "blp_pred": plan_blp_pred(source, **ungrouped),
            "gavs": plan_gavs(source, n_groups, **options),
        }

    def finish(found: list[Any]) -> Summary:
        verdicts = []
        if source.predicts_effects:
            *_, test, _, gates = found
            names = [f"[{name}] " for name in gates.names] if len(gates.parts) > 1 else [""]
            verdicts = [name + verdict(*both) for name, *both in zip(names, test.parts, gates.parts, strict=True)]
        return Summary.of(repr(source), dict(zip(plans, found, strict=True)), *verdicts).at_level(found[-1].level)

    return together(source, list(plans.values())).then(finish)


def ranks_well(groups: Result) -> bool:
    """Whether the top group is clearly above the bottom one, at the table's level and among all its comparisons."""
    gap = groups.tidy().set_index("term").loc["top-bottom"]
    return bool(gap["conf_low"] > 0 and gap.get("p_adjusted", 0) < 1 - groups.level)


def verdict(test: HeterogeneityResult, gates: Result) -> str:
    """Whether the effect differs, and whether the predictions can say for whom."""
    p, ranked = f"any: {p_in_words(test.p_value)}", ranks_well(gates)
    if test.p_value < LEVEL and ranked:
        return f"The effect differs between people ({p}), and the predictions rank them better than chance."
    if test.p_value < LEVEL:
        return (
            f"The effect differs between people ({p}), but they cannot be ranked well: the group with the highest "
            "predictions does not clearly have a larger effect than that with the lowest."
        )
    weak = " The top group's effect seems larger than the bottom one's, but alone that is weak evidence."
    return f"This study does not show that the effect differs between people ({p}).{weak * ranked}"
