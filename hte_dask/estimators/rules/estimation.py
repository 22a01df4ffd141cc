"""From the discovered rules to the result: estimates on the inference rows, and what to tell the reader."""

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.seeds import derive_seed
from hte_dask.base.text import format_number
from hte_dask.causal.nuisances import default_bound
from hte_dask.data.study import Study
from hte_dask.estimators.rules import inference
from hte_dask.estimators.rules.discovery import Run
from hte_dask.estimators.rules.effects import GIVEN_EFFECTS, RowEffects
from hte_dask.estimators.rules.inputs import Split
from hte_dask.estimators.rules.options import CreOptions
from hte_dask.estimators.rules.result import RuleEnsemble, add_up
from hte_dask.estimators.rules.rule import Rule
from hte_dask.stats.regression import degrees_of_freedom

_RESAMPLES_PER_TASK = 25
_FEW_UNITS = 10


def estimate(
    study: Study,
    split: Split,
    found: list[Rule],
    effects: RowEffects,
    *,
    counts: dict[str, int],
    options: CreOptions,
    seed: int,
    run: Run,
) -> RuleEnsemble:
    """The rows of a rule are those that its printed form selects, here as at prediction."""
    held_out = ~split.discovery
    clusters = split.clusters_of(held_out)
    masks = np.array([rule.holds(study.frame)[study.train] for rule in found], bool).reshape(-1, len(held_out))
    kept = np.array(inference.estimable(masks[:, held_out], split.d[held_out], clusters), int)
    scores = inference.Scores(masks[kept][:, held_out], effects.scores[held_out], clusters)
    estimates, errors = inference.decompose(scores)
    if options.bootstrap:
        errors = _bootstrap_errors(scores, options.bootstrap, seed, run)
    baseline = float(estimates[0] - estimates[1:] @ scores.masks.mean(axis=1))
    order = np.argsort(-estimates[1:], kind="stable")
    rules, terms = [found[at] for at in kept[order]], np.append(0, order + 1)
    frame = pd.DataFrame(
        {
            "term": ["ate", *map(str, rules)],
            "estimate": estimates[terms],
            "std_error": errors[terms],
            "share": np.append(1, masks[kept[order]].mean(axis=1)),
        }
    )
    sample = np.full(len(study.frame), "unused", object)
    sample[study.train] = np.where(held_out, "inference", "discovery")
    rows = add_up(study.frame, rules, estimates[1:][order], baseline).to_frame().assign(sample=sample)
    lost = [rule for rule in found if rule not in rules]
    return RuleEnsemble(
        title=f"Causal rules for the effect of {study.roles['D']} on {study.roles['Y']}",
        frame=frame,
        notes=(_reading(rules, baseline), _design(split, options, seed), effects.source),
        cautions=_cautions(split, effects, masks[kept], lost),
        dof=degrees_of_freedom(clusters),
        rules=rules,
        baseline=baseline,
        counts={**counts, "estimated": len(rules)},
        rows=rows,
        scores=pd.Series(scores.values, rows.index[sample == "inference"], name="score"),
        encoder=study.encoder,
        options=options,
        seed=seed,
    )


def _bootstrap_errors(scores: inference.Scores, count: int, seed: int, run: Run) -> Floats:
    seeds = [derive_seed(seed, "bootstrap", at) for at in range(count)]
    blocks = [seeds[at : at + _RESAMPLES_PER_TASK] for at in range(0, count, _RESAMPLES_PER_TASK)]
    return np.nanstd(np.vstack(run(inference.resample, scores, blocks)), axis=0, ddof=1)


def _reading(rules: list[Rule], baseline: float) -> str:
    if not rules:
        return (
            "No rule was found, so the result is the average effect (ate) alone. The effect may still vary by "
            "less than these data can show."
        )
    return (
        f"ate is the average effect. A row's effect is {format_number(baseline)} plus the estimate of each "
        "rule that holds for it; share is the part of all analysed rows that a rule holds for."
    )


def _design(split: Split, options: CreOptions, seed: int) -> str:
    errors = f"from {options.bootstrap:,} bootstrap resamples" if options.bootstrap else "robust"
    clustered = "" if split.clusters is None else ", by cluster"
    return (
        f"Rules were sought in {split.discovery.sum():,} rows and effects estimated on the other "
        f"{(~split.discovery).sum():,} (seed {seed}). Standard errors are {errors}{clustered}."
    )


def _cautions(split: Split, effects: RowEffects, masks: Mask, lost: list[Rule]) -> tuple[str, ...]:
    held_out, cautions, bound = ~split.discovery, [], default_bound(split.d)
    unit = "rows" if split.clusters is None else "clusters"
    if effects.source == GIVEN_EFFECTS:
        cautions.append(
            "The intervals treat the values of `ite` as data. If those are a model's predictions, the "
            "intervals are far too narrow."
        )
    else:
        groups = [held_out, *(held_out & masks), *(held_out & ~masks)]
        if (fewest := min(inference.scarcer_arm(rows, split.d, split.clusters) for rows in groups)) < _FEW_UNITS:
            cautions.append(f"An estimate rests on only {fewest} {unit} of one arm; its interval can be too narrow.")
    if (share := effects.bounded[held_out].mean()) > 0.01:
        cautions.append(
            f"The arms overlap poorly: {share:.0%} of the estimated propensities were moved to "
            f"{bound:.3g} or {1 - bound:.4g}, which can bias the estimates. In a trial, give "
            "`prop_score`."
        )
    if lost:
        cautions.append(
            f"Found, but left out because the inference sample has too few {unit} of an arm to estimate them: "
            f"{'; '.join(map(str, lost))}."
        )
    return tuple(cautions)
