"""The Causal Rule Ensemble: find rules on some rows, and estimate their effects on the others."""

from functools import partial
from typing import Any, Unpack

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import derive_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.trial import load_trial
from hte_dask.data.design import DesignOptions
from hte_dask.data.study import Study
from hte_dask.estimators.rules import inputs
from hte_dask.estimators.rules.discovery import discover
from hte_dask.estimators.rules.effects import Models, Observations, RowEffects
from hte_dask.estimators.rules.estimation import estimate
from hte_dask.estimators.rules.grid import Grid, Target
from hte_dask.estimators.rules.options import CreOptions
from hte_dask.estimators.rules.result import RuleEnsemble
from hte_dask.estimators.rules.wording import Wording
from hte_dask.estimators.single_fit import run_fit


def cre(
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    ratio_dis: float = 0.5,
    ite_method: str = "aipw",
    ite: Any = None,
    offset: Any = None,
    learner_ps: Any = "boost",
    learner_y: Any = "boost",
    learner_params: dict[str, dict[str, Any]] | None = None,
    n_folds: int = 3,
    intervention_vars: Any = None,
    ntrees: int = 20,
    max_depth: int = 3,
    node_size: int = 20,
    max_rules: int = 50,
    t_decay: float = 0.025,
    t_ext: float = 0.01,
    t_corr: float = 1,
    stability_selection: str = "vanilla",
    cutoff: float = 0.9,
    pfer: float = 1,
    B: int = 20,
    subsample: float = 0.5,
    refine: bool = True,
    t_pvalue: float = 0.05,
    bootstrap: int | None = None,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **design: Unpack[DesignOptions],
) -> RuleEnsemble:
    """Write the treatment effect as its average plus a few readable rules.

    The Causal Rule Ensemble (Bargagli-Stoffi, Cadei, Lee and Dominici 2023) finds rules on the discovery rows.
    On the other rows it regresses cross-fitted AIPW scores on the centred rules: the intercept is the average
    effect, and a slope is what its rule adds, the other rules held fixed. The intervals hold for whichever
    rules were found, if the covariates include every confounder. Finding no rule is a normal result.

    Parameters
    ----------
    Y, D, X, data
        Outcome, treatment and covariates, as columns of `data` or as values. `Y` may be a formula, and
        `treatment` is another name for `D`.
    ratio_dis
        The share of the rows, or clusters, that discovers rules.
    ite_method
        The per-row effects that propose rules: "aipw", "cf", "bart", "slearner", "tlearner", "xlearner" or
        "tpoisson".
    ite
        The user's own per-row effects. They replace every model, and the intervals treat them as data.
    offset
        For "tpoisson", each row's exposure (not its log). Effects are then differences in rates.
    learner_ps, learner_y, learner_params, n_folds
        The learners of the propensity and the outcome, parameters by learner name, and cross-fitting folds.
    intervention_vars
        The only covariates that rules may use. All of `X` still adjusts for confounding.
    ntrees, max_depth, node_size, max_rules
        The trees whose paths are the candidates, and how many of the most frequent paths are kept.
    t_decay, t_ext, t_corr
        Drop a condition whose removal raises its rule's error by less than the share `t_decay`, a rule that
        holds for under `t_ext` of the rows or all but that share, and one of two correlated at `t_corr`.
    stability_selection, cutoff, pfer, B, subsample
        "vanilla" keeps the rules that the lasso picks in `cutoff` of `B` subsamples; "error_control" also
        bounds the expected number of false picks by `pfer`; "no" is one cross-validated lasso.
    refine
        Merge, shorten and swap the selected rules while the extended BIC improves.
    t_pvalue
        Drop rules with a larger p-value on the discovery rows.
    bootstrap
        Take standard errors from this many resamples instead of the robust formula.
    seed, n_cores, client, progress
        The result depends on the seed, which it records, and not on the cores or the Dask client.
    **design
        `prop_score`, `strata`, `se_cluster_id`, `weights` and so on; see `hte_dask.data.design.DesignOptions`.
    """
    options = CreOptions(
        ratio_dis=ratio_dis,
        ite_method=ite_method,
        learner_ps=learner_ps,
        learner_y=learner_y,
        learner_params=learner_params,
        n_folds=n_folds,
        ntrees=ntrees,
        max_depth=max_depth,
        node_size=node_size,
        max_rules=max_rules,
        t_decay=t_decay,
        t_ext=t_ext,
        t_corr=t_corr,
        stability_selection=stability_selection,
        cutoff=cutoff,
        pfer=pfer,
        B=B,
        subsample=subsample,
        refine=refine,
        t_pvalue=t_pvalue,
        bootstrap=bootstrap or 0,
    )
    if ite is not None and (ite_method != "aipw" or offset is not None):
        raise InputError("`ite` replaces the estimated effects, so it takes no `ite_method` or `offset`.")
    study = load_trial(Y, D, X, data, 1, **design)
    if study.received is not None:
        raise InputError("`cre` cannot go with `received`. Fit `cate` or `ensemble_hte`, and call `subgroups` on it.")
    features = inputs.rule_features(study, intervention_vars, {"ite": ite, "offset": offset})
    exposure = inputs.read_exposure(study, offset, options.ite_method)
    source = Models.choose(options, study) if ite is None else inputs.row_values(study, ite, "ite")
    learners = source.learners if isinstance(source, Models) else []
    return run_fit(partial(_fit, options, features, source, exposure), study, learners, seed, n_cores, client, progress)


def _fit(
    options: CreOptions,
    features: Ints,
    source: Models | Floats,
    exposure: Floats | None,
    study: Study,
    seed: int,
    run: TaskMap,
) -> RuleEnsemble:
    """`source` is the models of the rows' effects, or the effects themselves."""
    observed = Observations.of(study, exposure)
    discovery = inputs.draw_discovery(observed.trial, options.ratio_dis, seed)
    if isinstance(source, Models):
        seen = observed.take(discovery).cross_fit(source, derive_seed(seed, "discovery"), run)
        # No outcome of the inference rows may reach discovery, but their models may learn from all rows.
        everyone = observed.cross_fit(source, derive_seed(seed, "inference"), run, propose=False)
    else:
        everyone = RowEffects.as_given(observed.trial, source)
        seen = everyone.take(discovery)
    X = study.X[:, features][study.train]
    target = Target(Grid.learn(X).take(discovery), seen.scores, seen.precision, seen.trial.design.clusters)
    paths, grid, counts = discover(target, X[discovery], seen.effects, options, seed, run)
    wording = Wording(study, features, grid)
    rules = [wording.rule(wording.plainest(path)) for path in paths]
    return estimate(study, discovery, rules, seen, everyone, counts=counts, options=options, seed=seed, run=run)
