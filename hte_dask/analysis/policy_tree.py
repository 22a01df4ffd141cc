"""Who gets which arm, as a few questions that a team can ask."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import pandas as pd
from pydantic import Field

from hte_dask.analysis.baselines import seed_of
from hte_dask.analysis.decisions import Decision, Stakes, arm_name, arm_values, beside_no_rule, policy_gains
from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.tree_questions import Questions
from hte_dask.base import limits
from hte_dask.base.arrays import Ints
from hte_dask.base.errors import InputError
from hte_dask.base.options import Options, check_keywords
from hte_dask.base.seeds import generator
from hte_dask.causal.allocation import with_control
from hte_dask.causal.diagnostics import diagnose_estimate
from hte_dask.causal.policies import LEFT_OUT, N_FOLDS, PolicyProblem, learn_policy, with_own_uncertainty
from hte_dask.data.covariates import Encoder
from hte_dask.data.decision_tree import Fork, Leaf, Node, arms_for, leaves
from hte_dask.data.people import FEWEST_PEOPLE, People
from hte_dask.engine.tasks import run_tasks
from hte_dask.forest.kernels.records import N_CODES
from hte_dask.forest.policy_search import MAX_DEPTH, search_cost
from hte_dask.results.result import table_of
from hte_dask.results.table import FIGURE_SIZE
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.groups import joined

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS_BY_DEPTH = {1: 64, 2: 64, 3: 16}
_LEAST_LEAF_SHARE = 0.01
# About a quarter of an hour on one core.
_MOST_ADDITIONS = 2e12
_NOT_SHOWN = f"The rule is not shown, because one of its groups has fewer than {FEWEST_PEOPLE} people."


class _TreeOptions(Options):
    depth: int = Field(ge=1, le=MAX_DEPTH, strict=True)
    bins: int | None = Field(ge=2, le=N_CODES)
    min_leaf: int | None = Field(ge=1)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PolicyTreeResult(Decision):
    """A rule and its held-out value.

    Attributes
    ----------
    root
        The tree; None in a copy for sharing, if it `singles_out` a few people.
    arms, arm_values
        The arms' labels, control first, and what `predict` gives for each.
    """

    root: Node | None
    singles_out: bool
    arms: tuple[str, ...]
    arm_values: tuple[Any, ...]
    encoder: Encoder

    method = (
        "We searched exhaustively for the shallow tree with the largest sum of doubly robust scores (Athey and Wager "
        "2021), chose its size by cross-validation, and estimated its value by nested cross-validation."
    )

    @property
    def leaves(self) -> pd.DataFrame:
        """Each leaf's `rule` and `arm`, and its `n_rows` and `share` of the study."""
        return pd.DataFrame(
            [
                (" and ".join(map(str, path)) or "everyone", self.arm_values[leaf.arm], leaf.n_rows, leaf.share)
                for path, leaf in leaves(self._shown_root)
            ],
            columns=["rule", "arm", "n_rows", "share"],
        )

    @property
    def sentences(self) -> list[str]:
        """One for each leaf."""
        if self.root is None:
            return [_NOT_SHOWN]
        if not isinstance(self.root, Fork):
            return [f"No split pays on held-out rows. For everyone: {self._actions[self.root.arm]}."]
        return [
            f"If {' and '.join(each.labelled(self.labels(each.covariate)) for each in path)}, "
            f"{self._actions[leaf.arm]} ({leaf.share:.0%} of people)."
            for path, leaf in leaves(self.root)
        ]

    @property
    def finding(self) -> str:
        tidy, arms = self.tidy(), list(map(self.labels.arm, self.arms[1:]))
        doubt = ", so this study does not show that a rule pays" * bool(tidy["conf_low"].min() <= 0)
        gain = f"{beside_no_rule('the tree', tidy, arms, self.interval)}{doubt}."
        said = self.sentences[0] if isinstance(self.root, Leaf) else gain
        return f"{self.assumption}. {said}"

    @property
    def footnotes(self) -> tuple[str, ...]:
        return (*self.sentences, *super().footnotes)

    @property
    def figure_size(self) -> tuple[float, float]:
        n_leaves = 1 if self.root is None else len(self.leaves)
        return max(FIGURE_SIZE[0], 1.5 * n_leaves), FIGURE_SIZE[1] + (n_leaves > 4)

    def predict(self, new_data: Any) -> pd.Series:
        """The arm of each row of a frame or a file, on its index. Only the columns in the rule are needed."""
        frame, root = self.encoder.new_rows(new_data), self._shown_root
        asked = {condition.covariate for path, _ in leaves(root) for condition in path}
        # Encoding warns of levels that the study never had.
        Encoder({name: levels for name, levels in self.encoder.levels.items() if name in asked}).transform(frame)
        return pd.Series(
            np.array(self.arm_values)[arms_for(root, frame, np.ones(len(frame), bool))], frame.index, name="arm"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The tree, with the share of the people in each leaf."""
        from hte_dask.results.decision_plots import plot_tree

        if self.root is None:
            return super().plot(ax)
        caption = f"{self.assumption}."
        return plot_tree(self.root, self._actions, ax, self.title, caption, self.figure_size)

    def for_sharing(self) -> Self:
        return replace(self, root=None) if self.singles_out else self

    @property
    def _shown_root(self) -> Node:
        if self.root is None:
            raise InputError(_NOT_SHOWN)
        return self.root

    @property
    def _actions(self) -> list[str]:
        if self.arm_values == (0, 1):
            return ["do not treat", "treat"]
        return [f"give {arm_name(self.labels.arm(arm))}" for arm in self.arms]


def policy_tree(
    fit: Any,
    depth: int = 2,
    *,
    cost: Any = None,
    on: Any = None,
    bins: int | None = None,
    min_leaf: int | None = None,
    **options: Unpack[EffectOptions],
) -> PolicyTreeResult:
    """The tree of at most `depth` questions whose arms gain the most, by the fit's doubly robust scores and `better`.

    The search is exact, and the tree keeps only as many leaves as pay on held-out rows. `policy-none` and `policy-all`
    are its gain per person, net of costs, over giving everyone control and each treated arm. They come from rows that
    neither grew nor pruned the trees that they judge, so they may differ from 0 even where the final tree has one leaf.

    Parameters
    ----------
    cost
        In the outcome's units: a number, a column, or a mapping from each treated arm to one of those.
    on
        The columns that the tree may ask about, all measured before treatment; by default the fit's covariates.
    bins
        The most bins of a number; by default 64, or 16 at depth 3.
    min_leaf
        The fewest rows in a leaf; by default 1% of them, and at least 10.
    **options
        Those of `gates`. A fit with several outcomes needs `outcome`.
    """
    return plan_policy_tree(fit, depth, cost=cost, on=on, bins=bins, min_leaf=min_leaf, **options).run()


def plan_policy_tree(
    fit: Any,
    depth: int = 2,
    *,
    cost: Any = None,
    on: Any = None,
    bins: int | None = None,
    min_leaf: int | None = None,
    **options: Any,
) -> Plan[PolicyTreeResult]:
    check_keywords(options, EffectOptions)
    chosen = _TreeOptions(depth=depth, bins=bins, min_leaf=min_leaf)
    source, stakes = Stakes.of(fit, cost, options)
    rows, n_rows = stakes.rows, len(stakes.rows.positions)
    least = chosen.min_leaf or max(FEWEST_PEOPLE, int(_LEAST_LEAF_SHARE * n_rows))
    if 2 * least > n_rows:
        raise InputError(f"{n_rows:,} rows cannot fill two leaves of {least:,}. Lower `min_leaf`.")
    questions = Questions.of(source.whole.study, rows, on, chosen.bins or _BINS_BY_DEPTH[chosen.depth])
    _check_size(questions, len(rows.labels), chosen.depth)
    _require_units(stakes)

    def finish(done: Pass) -> PolicyTreeResult:
        net = done.pooled.details.reshape(n_rows, -1)
        folds = _draw_folds(stakes, generator(seed_of(source), "policy tree"))
        problem = PolicyProblem(questions.codes, with_control(net), rows.design, folds, chosen.depth, least)
        policy = learn_policy(problem, partial(run_tasks, n_cores=getattr(source, "n_cores", None)))
        held_out = policy_gains(policy.held_out_arms, net)
        difference = rows.mean(policy_gains(policy.arms, net)[:, :1] - held_out[:, :1])
        value = with_own_uncertainty(stakes.mean(held_out), difference).named(stakes.policy_terms())
        root, members = questions.worded(policy.tree, stakes.weights)
        people, treatment = People.of(source.study, rows.positions), rows.pairs[0].assignment.treatment
        notes = [
            f"policy-none and policy-all are the gain per person, net of {stakes.price}, over "
            f"{stakes.rivals}. Each row is judged by a tree that was grown and pruned without it.",
            f"The tree is the best of depth {chosen.depth} or less with at least {least:,} rows in a leaf, among those "
            "of the size that pays on held-out rows.",
            f"{rows.note}.",
        ]
        return PolicyTreeResult(
            title=f"Policy tree: {stakes.subject}",
            notes=(*stakes.notes, *notes, *rows.notes),
            cautions=(*rows.cautions, *diagnose_estimate(value, rows.design)),
            level=rows.level,
            root=root,
            singles_out=any(map(people.are_few, members)),
            arms=tuple(rows.labels),
            arm_values=arm_values(source.study, treatment, rows.labels),
            encoder=questions.encoder,
            outcome=rows.outcome,
            better=rows.better,
            **table_of(value, **stakes.arm_column(value.terms)),
        )

    return Plan(source, [partial(_net_scores, stakes)], finish)


def _net_scores(stakes: Stakes, repetition: Repetition) -> Estimate:
    return Estimate.of_details(stakes.evidence(repetition).net.ravel())


def _draw_folds(stakes: Stakes, rng: np.random.Generator) -> Ints:
    """Clusters stay whole even where the fit divided them, since their rows' scores go together."""
    design, arm = stakes.rows.design, stakes.rows.arm
    if design.clusters is not None:
        design = replace(design, units=joined(design.units, design.clusters))
    return design.draw_folds(N_FOLDS, rng, 1.0 * (arm > 0), arm)


def _require_units(stakes: Stakes) -> None:
    design, arm = stakes.rows.design, stakes.rows.arm
    for at, label in enumerate(stakes.rows.labels):
        if (count := design.count(arm == at)) < N_FOLDS:
            raise InputError(
                f"The arm {label!r} has {count} {'row' if design.clusters is None else 'cluster'}(s), too few for a "
                f"tree: each of the {N_FOLDS} folds that prune and value it needs one."
            )


def _check_size(questions: Questions, n_arms: int, depth: int) -> None:
    sizes = np.array([column.n_codes for column in questions.columns])
    additions, n_bytes = search_cost(sizes, questions.codes.shape[1], n_arms, depth)
    way_on = "Name fewer columns with `on=`, or lower `depth` or `bins`."
    job = f"A tree of depth {depth} on {len(sizes):,} encoded columns"
    limits.check_memory(job, n_bytes, way_on)
    if (total := additions * len(LEFT_OUT)) > _MOST_ADDITIONS:
        raise InputError(f"{job} takes {total:.0e} steps; the limit is {_MOST_ADDITIONS:.0e}. {way_on}")
