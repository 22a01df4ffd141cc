"""From the discovered rules to the result: estimates on the inference rows, and what to tell the reader."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hte_dask.analysis.sources import HeldOut
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.seeds import derive_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.base.text import format_number
from hte_dask.causal.diagnostics import FEW
from hte_dask.causal.overlap import extrapolation, widened
from hte_dask.causal.rare_events import regression_with_one_more_event
from hte_dask.causal.scores import average_effects, supported_first
from hte_dask.causal.trial import recorded_outcome
from hte_dask.data.people import People
from hte_dask.data.study import Study
from hte_dask.estimators.rules import inference
from hte_dask.estimators.rules.effects import RowEffects
from hte_dask.estimators.rules.options import CreOptions
from hte_dask.estimators.rules.result import RuleEnsemble, add_up
from hte_dask.estimators.rules.rule import Rule
from hte_dask.estimators.single_fit import held_out_effects, result_fields
from hte_dask.results.averages import overlap_fields
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import least_squares, robust_mean, with_intercept

_RESAMPLES_PER_TASK = 25


def estimate(
    study: Study,
    discovery: Mask,
    found: list[Rule],
    seen: RowEffects,
    everyone: RowEffects,
    *,
    counts: dict[str, int],
    options: CreOptions,
    seed: int,
    run: TaskMap,
) -> RuleEnsemble:
    """`seen` are the effects that the `discovery` rows had. A rule's rows are those that its printed form selects."""
    effects, unseen = everyone.take(~discovery), study.train.copy()
    unseen[study.train], trial = ~discovery, effects.trial
    masks = np.array([rule.holds(study.frame)[study.train] for rule in found], bool).reshape(-1, len(discovery))
    kept = np.array(inference.estimable(masks[:, ~discovery], trial.d, trial.design), int)
    order = kept[
        np.argsort(-inference.decompose(_rule_rows(masks[kept], discovery, effects)).values[1:], kind="stable")
    ]
    rules, scores = [found[at] for at in order], _rule_rows(masks[order], discovery, effects)
    recorded = trial.sample.y if effects.rates else recorded_outcome(study)[unseen]
    slopes = _slopes(scores, effects, recorded)
    # The intercept's own error would treat the rules' shares as known.
    table = Estimate.join([_average(effects, recorded), slopes]).named(["ate", *map(str, rules)])
    baseline = float(table.values[0] - slopes.values @ trial.design.mean(scores.masks.T))
    if options.bootstrap:
        table = replace(table, errors=_bootstrap_errors(scores, options.bootstrap, seed, run))
    if effects.outcomes is not None and trial.assignment.poor_overlap:
        table = supported_first(
            _allowing_for_extrapolation(table, scores, effects, options),
            trial.sample.y,
            trial.assignment,
            effects.outcomes,
            recorded,
        )

    sample = np.where(unseen, "inference", np.where(study.train, "discovery", "unused")).astype(object)
    rows = study.bounded(add_up(study.frame, rules, slopes.values, baseline)).to_frame().assign(sample=sample)
    notes = [_reading(rules, baseline), _describe_split(discovery, options, seed), effects.source]
    shares = np.append(np.ones(len(table.values) - len(rules)), everyone.trial.design.mean(masks[order].T))
    fields = result_fields(study, unseen, trial.assignment, table, notes, share=shares)
    fields["no_counterpart"] = overlap_fields(study, study.train, everyone.trial.assignment)["no_counterpart"]
    fields["cautions"] = (
        *_cautions(effects, scores.masks, [rule for rule in found if rule not in rules]),
        *fields["cautions"],
    )
    return RuleEnsemble(
        title=f"Causal rules for the effect of {trial.assignment.contrast} on {study.roles['Y']}",
        rules=rules,
        private=frozenset(str(rule) for rule in found if _singles_out(rule, study)),
        baseline=baseline,
        counts={**counts, "estimated": len(rules)},
        rows=rows,
        scores=pd.Series(scores.values, rows.index[unseen], name="score"),
        options=options,
        seed=seed,
        held_out=_held_out(study, unseen, masks[order], discovery, seen, effects, seed),
        **fields,
    )


def _singles_out(rule: Rule, study: Study) -> bool:
    """Whether the rule holds for few people, or names a value that few have."""
    named = [replace(each, relation="=", or_missing=False) for each in rule.conditions if each.relation in ("=", "!=")]
    people = People.of(study, study.train)
    masks = [rule.holds(study.frame), *(each.holds(study.frame) for each in named)]
    return any(people.are_few(mask[study.train]) for mask in masks)


def _rule_rows(masks: Mask, discovery: Mask, effects: RowEffects) -> inference.RuleRows:
    return inference.RuleRows(masks[:, ~discovery], effects.scores, effects.trial.design)


def _slopes(scores: inference.RuleRows, effects: RowEffects, recorded: Floats) -> Estimate:
    contrasts = np.eye(len(scores.masks) + 1)[1:]
    slopes = inference.decompose(scores).transformed(contrasts)
    if effects.outcomes is None:
        return slopes
    columns = with_intercept(scores.masks.T.astype(float))
    return regression_with_one_more_event(slopes, recorded, effects.trial.assignment, columns, contrasts)


def _average(effects: RowEffects, recorded: Floats) -> Estimate:
    trial = effects.trial
    if effects.outcomes is None:
        return robust_mean(effects.scores, trial.design.weights, trial.design.clusters)
    return average_effects(trial.sample.y, trial.assignment, effects.outcomes, recorded).only("ate")


def _allowing_for_extrapolation(
    table: Estimate, scores: inference.RuleRows, effects: RowEffects, options: CreOptions
) -> Estimate:
    unseen = extrapolation(effects.trial.sample.y, effects.trial.assignment).T
    errors = np.abs([inference.decompose(scores._replace(values=each)).values for each in unseen]).sum(axis=0)
    # The formula's error of `ate` allows for it already; the bootstrap's does not.
    errors[0] *= bool(options.bootstrap)
    return widened(table, errors)


def _held_out(
    study: Study, rows: Mask, masks: Mask, discovery: Mask, seen: RowEffects, effects: RowEffects, seed: int
) -> HeldOut:
    """The inference `rows`, ranked by the sizes that the discovery rows alone give the rules."""
    method = "the rules, as the discovery rows size them"
    if effects.outcomes is None or effects.rates:
        cause = (
            "its effects are rates, which the analyses do not estimate."
            if effects.rates
            else "the effects given as `ite` come with no model of the outcome, and may not be held out."
        )
        return HeldOut(study=study, method=method, rows=rows, refusal=cause)
    columns = with_intercept(masks.T.astype(float))
    ranking = (columns[~discovery] * least_squares(columns[discovery], seen.scores, seen.precision)).sum(axis=1)
    nuisances, one_fold = effects.outcomes._replace(effect=ranking), np.zeros(len(ranking), int)
    return held_out_effects(study, rows, effects.trial, nuisances, one_fold, seed, method)


def _bootstrap_errors(scores: inference.RuleRows, count: int, seed: int, run: TaskMap) -> Floats:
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


def _describe_split(discovery: Mask, options: CreOptions, seed: int) -> str:
    errors = f"from {options.bootstrap:,} bootstrap resamples" if options.bootstrap else "robust"
    return (
        f"Rules were sought in {discovery.sum():,} rows and effects estimated on the other "
        f"{(~discovery).sum():,} (seed {seed}). Standard errors are {errors}."
    )


def _cautions(effects: RowEffects, masks: Mask, lost: list[Rule]) -> list[str]:
    design, cautions = effects.trial.design, []
    unit = "rows" if design.clusters is None else "clusters"
    if effects.outcomes is None:
        cautions.append(
            "The intervals treat the values of `ite` as data. If those are a model's predictions, the "
            "intervals are far too narrow."
        )
    elif (fewest := min(design.fewest_in_an_arm(effects.trial.d, rows) for rows in [True, *masks, *~masks])) < FEW:
        cautions.append(f"An estimate rests on only {fewest} {unit} of one arm; its interval is rough.")
    if lost:
        cautions.append(
            f"Found, but left out because the inference sample has too few {unit} of an arm to estimate them: "
            f"{'; '.join(map(str, lost))}."
        )
    return cautions
