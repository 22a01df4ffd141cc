"""The steps from effects on the discovery rows to a short list of rules."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtrc

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.seeds import derive_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.estimators.rules import candidates, selection
from hte_dask.estimators.rules.grid import Grid, Path, Target
from hte_dask.estimators.rules.inference import prune
from hte_dask.estimators.rules.options import CreOptions
from hte_dask.estimators.rules.refinement import Prices, Search
from hte_dask.estimators.rules.thresholds import sharpen


def discover(
    scores: Target, X: Floats, effects: Floats, options: CreOptions, seed: int, run: TaskMap
) -> tuple[list[Path], Grid, dict[str, int]]:
    """The rules, the grid that they refer to, and how many were left after each step. `X` has the rows of `scores`.

    `effects` proposes and selects rules. Refining and pruning judge them on `scores`, whose noise is real; a
    model's smooth errors would pass any test.
    """
    grid = scores.grid
    proposing, judging = scores._replace(effects=effects).standardised(), scores.standardised()
    grow = partial(candidates.tree_paths, max_depth=options.max_depth, node_size=options.node_size)
    trees = run(grow, proposing, [derive_seed(seed, "tree", at) for at in range(options.ntrees)])
    steps = {"candidates": candidates.most_frequent(grid, trees, options.max_rules)}
    steps["shortened"] = candidates.drop_idle_conditions(proposing, steps["candidates"], options.t_decay)
    steps["not_extreme"] = candidates.drop_extreme(grid, steps["shortened"], options.t_ext)
    steps["not_correlated"] = pool = candidates.drop_correlated(grid, steps["not_extreme"], options.t_corr)
    steps["selected"] = paths = _select(proposing, pool, options, seed, run) if pool else []
    thresholds = np.full(len(paths), options.t_pvalue)
    if options.refine and paths:
        prices = Prices.on(grid)
        search = Search(judging, prices, options.max_depth, options.t_ext, options.t_corr)
        paths = search.refine(paths, pool)
        if (grid := sharpen(judging, X, paths)) is not judging.grid:
            judging = judging._replace(grid=grid)
            paths = replace(search, target=judging).refine(paths, pool)
        # BIC takes rows to be independent and equally noisy, so a rule must earn its price robustly too.
        thresholds = np.minimum(options.t_pvalue, chdtrc(1, prices.of(paths)))
    steps["refined"] = paths
    steps["significant"] = [paths[at] for at in prune(judging, grid.masks(paths), thresholds)]
    return steps["significant"], grid, {step: len(left) for step, left in steps.items()}


def _select(target: Target, paths: list[Path], options: CreOptions, seed: int, run: TaskMap) -> list[Path]:
    lasso = selection.Lasso(target, target.grid.masks(paths), np.array([len(path) for path in paths], float))

    def stable(choose: Callable[..., Mask], **setting: float) -> Mask:
        seeds = [derive_seed(seed, "subsample", at) for at in range(options.B)]
        choices = run(partial(choose, share=options.subsample, **setting), lasso, seeds)
        return np.mean(choices, axis=0) >= options.cutoff - 1e-12

    if options.stability_selection == "error_control":
        chosen = stable(selection.first_to_enter, count=options.rules_per_subsample(len(paths)))
    else:
        ((penalty, chosen),) = run(selection.cross_validate, lasso, [derive_seed(seed, "lasso")])
        if options.stability_selection == "vanilla":
            chosen = stable(selection.selected_at_penalty, penalty=penalty)
    return [path for path, keep in zip(paths, chosen, strict=True) if keep]
