"""The standard tables of a fit."""

from typing import Any

from hte_dask.analysis.blp import plan_blp_pred
from hte_dask.analysis.gates import plan_gates, plan_gavs
from hte_dask.analysis.heterogeneity import LEVEL, HeterogeneityResult, plan_test_and_blp
from hte_dask.analysis.performance import plan_accuracy
from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.sources import as_source
from hte_dask.base.text import p_in_words
from hte_dask.results.result import Result
from hte_dask.results.summary import TEST, Summary
from hte_dask.results.table import check_level


def summary(
    fit: Any, n_groups: int = 3, *, group_on: str = "auto", se: str = "adjusted", level: float = 0.95
) -> Summary:
    """The design, the finding in words, `heterogeneity_test`, `blp` and `gates`.

    For a prediction fit: the design, its accuracy, `blp_pred` and `gavs`.
    """
    return plan_summary(fit, n_groups, group_on=group_on, se=se, level=level).run()


def plan_summary(
    fit: Any, n_groups: int = 3, *, group_on: str = "auto", se: str = "adjusted", level: float = 0.95
) -> Plan[Summary]:
    source, level = as_source(fit), check_level(level)

    def of_effects(found: list[Any]) -> Summary:
        (test, blp), gates = found
        return Summary.of(repr(source), {TEST: test, "blp": blp, "gates": gates}, verdict(test, gates)).at_level(level)

    def of_outcomes(found: list[Any]) -> Summary:
        return Summary.of(repr(source), dict(zip(("accuracy", "blp_pred", "gavs"), found, strict=True))).at_level(level)

    plans: list[Plan[Any]]
    if source.predicts_effects:
        plans = [plan_test_and_blp(source, {"se": se}), plan_gates(source, n_groups, group_on=group_on, se=se)]
        return together(source, plans).then(of_effects)
    plans = [plan_accuracy(source), plan_blp_pred(source, se=se), plan_gavs(source, n_groups, group_on=group_on, se=se)]
    return together(source, plans).then(of_outcomes)


def ranks_well(groups: Result) -> bool:
    """Whether the top group is significantly above the bottom one."""
    gap = groups.tidy().set_index("term").loc["top-bottom"]
    return bool(gap["p_value"] < LEVEL and gap["estimate"] > 0)


def verdict(test: HeterogeneityResult, gates: Result) -> str:
    """Whether the effect differs, and whether the predictions can say for whom."""
    p, ranked = f"any: {p_in_words(test.p_value)}", ranks_well(gates)
    if test.p_value < LEVEL and ranked:
        return f"The effect differs between people ({p}), and the predictions rank them better than chance."
    if test.p_value < LEVEL:
        return (
            f"The effect differs between people ({p}), but they cannot be ranked well: the group with the highest "
            "predictions does not clearly gain more than that with the lowest."
        )
    weak = " The top group seems to gain more than the bottom one, but alone that is weak evidence."
    return f"This study does not show that the effect differs between people ({p}).{weak * ranked}"
