"""Which arm each person outside the trial should get."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.baselines import seed_of
from hte_dask.analysis.budget import NO_BUDGET_FOR_OFFERS
from hte_dask.analysis.decisions import SIGNS, arm_values, assumption, giving
from hte_dask.analysis.policy_tree import plan_policy_tree
from hte_dask.analysis.stored import Location
from hte_dask.base.errors import InputError, listing
from hte_dask.base.seeds import generator
from hte_dask.causal.allocation import arms_within, best_arms, with_control
from hte_dask.data.costs import read_budgets, read_costs
from hte_dask.estimators.ensemble.fit import Fit, as_fit
from hte_dask.estimators.ensemble.prediction import chosen_fits, kept_columns, plan_each

_COLUMNS = ("arm", "effect", "cost", "assumes")


def allocate(
    fit: Fit | Location,
    new_data: Any,
    cost: Any = None,
    *,
    budget: float | None = None,
    depth: int | None = None,
    on: Any = None,
    outcome: Any = None,
    keep: Any = None,
    calibrate: bool = True,
    n_cores: int | None = None,
    client: Any = None,
    **objects: Any,
) -> pd.DataFrame:
    """The `arm` that each row of `new_data` should get, with its predicted `effect` and its `cost`.

    Each person gets the arm whose gain by `predict` most exceeds its cost. With a `budget`, the mean cost over these
    rows stays within it, and goes where it gains the most. `cost` and `budget` are as in `targeting`, which estimates
    the gain. With a `depth`, the arms are instead those of `policy_tree(fit, depth, cost=cost, on=on)`.

    The column `assumes` says which way is better, and ``.attrs["notes"]`` sums the allocation up. The other arguments
    are those of `predict`.
    """
    return plan_allocate(fit, new_data, cost, budget, depth, on, outcome, keep, calibrate, n_cores, client, **objects)()


def plan_allocate(
    fit: Fit | Location,
    new_data: Any,
    cost: Any = None,
    budget: float | None = None,
    depth: int | None = None,
    on: Any = None,
    outcome: Any = None,
    keep: Any = None,
    calibrate: bool = True,
    n_cores: int | None = None,
    client: Any = None,
    **objects: Any,
) -> Callable[[], pd.DataFrame]:
    """Check the arguments of `allocate`, which needs no repetition, and give the rest of its work."""
    fit = as_fit(fit)
    if not fit.predicts_effects:
        raise InputError("This fit predicts an outcome, so it has no arms to allocate. `predict` ranks people by it.")
    fits = chosen_fits(fit, None, outcome)
    if len(outcomes := dict.fromkeys(each.study.roles["Y"] for each in fits)) > 1:
        raise InputError(f"An allocation serves one outcome. Choose among {listing(outcomes)} with `outcome=`.")
    study = fits[0].study
    frame = study.encoder.new_rows(new_data)
    table, assumes = kept_columns(frame, keep, _COLUMNS), assumption(study.better, study.roles["Y"])
    if depth is not None:
        if budget is not None:
            raise InputError("A tree cannot keep to a `budget`. Give `depth` or `budget`, or raise the tree's `cost`.")
        if objects:
            raise InputError(f"An allocation by a tree takes no `{min(objects)}`. For more options use `policy_tree`.")
        plan = plan_policy_tree(fit, depth, cost=cost, on=on, outcome=study.roles["Y"])

        def follow_tree() -> pd.DataFrame:
            tree = plan.run()
            notes = [*tree.sentences * (len(tree.sentences) > 1), tree.finding]
            return _noted(table.assign(arm=tree.predict(new_data).to_numpy()), assumes, notes)

        return follow_tree
    if on is not None:
        raise InputError("`on` names the columns of a tree, so it needs `depth`.")

    assert study.arms is not None
    labels, treatment = [study.arms[0], *fit.study.treated_arms], study.roles["D"]
    everyone = np.arange(len(frame))
    costs = read_costs(cost, frame, everyone, labels, study.frame[treatment], rationed=budget is not None)
    if budget is not None and len(budgets := read_budgets(budget, cost)) > 1:
        raise InputError(f"People are allocated at one `budget`, not {budget!r}.")
    if budget is not None and study.received is not None:
        raise InputError(NO_BUDGET_FOR_OFFERS)
    predict_each = plan_each(fits, frame, calibrate, n_cores, client, objects)

    def follow_effects() -> pd.DataFrame:
        effects = predict_each()
        gains = SIGNS[study.better] * effects
        if budget is None:
            arms = best_arms(gains - costs.values)
        else:
            arms = arms_within(budgets[0], gains, costs.values, generator(seed_of(fit), "lots"))
        given = table.assign(
            arm=np.array(arm_values(fit.study, treatment, labels))[arms],
            effect=with_control(effects)[everyone, arms],
            cost=with_control(costs.values)[everyone, arms],
        )
        shares = np.bincount(arms, minlength=len(labels))[1:] / len(arms)
        summary = f"The allocation {giving(labels[1:], shares)}, at a mean cost of {given['cost'].mean():.4g} a person."
        return _noted(given, assumes, [f"{assumes}. {summary}"])

    return follow_effects


def _noted(table: pd.DataFrame, assumes: str, notes: list[str]) -> pd.DataFrame:
    table = table.assign(assumes=assumes)
    table.attrs = {"notes": notes}
    return table
