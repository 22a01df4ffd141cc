"""The methods of this very analysis, as a paper would state them, and the works that they cite."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np

from hte_dask.analysis.sources import Source
from hte_dask.analysis.stored import StoredFit
from hte_dask.app.design_section import is_randomised
from hte_dask.base.text import counted, in_words
from hte_dask.data import columns
from hte_dask.data.study import Study
from hte_dask.results.labels import Labels
from hte_dask.results.summary import TEST
from hte_dask.stats.clusters import ENOUGH_CLUSTERS

_MOST_LISTED = 12
_METALEARNERS = {"r": "Nie and Wager 2021", "dr": "Kennedy 2023"} | dict.fromkeys("stx", "Künzel et al. 2019")
_LEARNERS = {
    "lm": "linear or logistic regression",
    "grf": "an honest forest (Athey, Tibshirani and Wager 2019)",
    "ridge": "ridge regression",
    "ranger": "a random forest",
    "glmnet": "an elastic net",
    "xgboost": "XGBoost",
    "gbm": "gradient boosting",
    "boost": "gradient boosting",
    "nnet": "a neural network",
}
_SCORES = "doubly robust scores (Chernozhukov et al. 2018)"
_SUPER = "a Super Learner (van der Laan, Polley and Hubbard 2007)"
# By the word before the colon in an estimator's title.
_ESTIMATORS = {
    "TMLE": "We estimated average effects by targeted maximum likelihood (van der Laan and Rubin 2006), with "
    f"{_SUPER}.",
    "AIPW": f"We estimated average effects from {_SCORES}, with {_SUPER}.",
    "Causal forest": f"We grew an honest causal forest (Athey, Tibshirani and Wager 2019), and averaged {_SCORES}.",
}
_PROJECTION = "We regressed the doubly robust scores on {} (Semenova and Chernozhukov 2021)."
_ANALYSES = {
    "attrition": "We bounded the bias from missing outcomes by trimming (Lee 2009).",
    "balance": "We checked balance with standardised differences and a joint score test.",
    "clan": "We compared the covariates of the top and the bottom group, with Holm's adjustment.",
    "compliers": "We described the compliers by the effect on each variable times take-up, over that on take-up.",
    "survival_curves": "We drew each arm's curve in those groups (Kaplan and Meier 1958), weighted for censoring.",
    "effect_curve": _PROJECTION.format("a natural cubic spline, with a band that holds the whole curve"),
    "projection": _PROJECTION.format("the covariates"),
    TEST: "We tested whether the effect differs at all with score tests of many shapes in each covariate, calibrated "
    "together by flipping signs.",
}


def describe_methods(
    source: Source | None, main: Mapping[str, Any], tables: Sequence[Any], labels: Labels, version: str
) -> list[str]:
    """A paragraph on the fit, and one on the analyses. `tables` are all those of the report."""
    parts = [part for table in tables for part in table.parts]
    fitting = [_estimator(part) for part in parts if hasattr(part, "held_out")]
    analysing = []
    if source is not None:
        study = source.comparisons[0].study
        ensemble = _ensemble(source, labels) if isinstance(source, StoredFit) else []
        fitting = [*ensemble, *fitting, *_design(source, study)]
        analysing += _groups(source, study, main, labels)
    for table in tables:
        analysing.append(_ANALYSES.get(table.request.analysis, "") if table.request else "")
        analysing += [getattr(part, "method", "") for part in table.parts]
    if source is not None and source.study.design.clusters is not None:
        analysing.append(_clustering(source.comparisons[0].study, parts))
    if any(term.name == "ato" for part in parts for term in getattr(part, "terms", None) or ()):
        analysing.append("For lack of overlap, we also weighted rows by p (1 − p) (Li, Morgan and Zaslavsky 2018).")
    if any("Romano" in note for table in tables for note in table.notes):
        analysing.append("Adjusted p values allow for all arms and outcomes within a term (Romano and Wolf 2005).")
    levels = in_words(sorted({f"{100 * part.level:g}%" for part in parts}))
    analysing.append(f"Intervals are two-sided, at {levels}. We used hte_dask {version}.")
    return [" ".join(dict.fromkeys(filter(None, each))) for each in (fitting, analysing) if any(each)]


def references(paragraphs: Sequence[str]) -> list[str]:
    known = tomllib.loads(resources.files(__package__).joinpath("references.toml").read_text("utf-8"))
    text = " ".join(paragraphs)
    return [
        work
        for key, work in known.items()
        if re.search(rf"(?:\(|; ){re.escape(key[:-5])}[ ,][^();]*{key[-4:]}[);]", text)
    ]


def _estimator(result: Any) -> str:
    kind = result.title.partition(":")[0]
    if hasattr(result, "rules"):
        return (
            "We searched part of the rows for rules that describe the effect, and estimated them on the rest "
            "(Bargagli-Stoffi et al. 2023)."
        )
    if learner := re.fullmatch(r"(\w+)-learner \((.*)\)", kind):
        return (
            f"We predicted effects with a cross-fitted {learner[1]}-learner ({_METALEARNERS[learner[1].lower()]}) "
            f"built on {_LEARNERS.get(learner[2], learner[2])}, and averaged {_SCORES}."
        )
    return _ESTIMATORS.get(kind, "")


def _ensemble(fit: StoredFit, labels: Labels) -> list[str]:
    names = [labels(name) for name in fit.study.roles["X"]]
    covariates = in_words(names) if 0 < len(names) <= _MOST_LISTED else counted(len(names), "covariate")
    splits = f"{counted(fit.M, 'random split')} into {fit.K} folds"
    if fit.options is None:
        return [f"The predictions were computed elsewhere, for {splits}."]
    learners = in_words([_LEARNERS.get(name, name) for name in fit.learners])
    kind = (fit.options.get("metalearner") or "r") if fit.predicts_effects else None
    mixing = "averaged" if fit.options.get("ensemble_strategy") == "average" else "weighted by cross-validation"
    return [
        f"Following the ensemble method (Fava 2025), we made {splits}, and predicted each fold's "
        f"{'effects' if kind else 'outcomes'} with models trained on the other folds.",
        f"They used {covariates}.",
        (f"The learners were {learners}, {mixing}" if len(fit.learners) > 1 else f"The learner was {learners}")
        + (f", within the {kind.upper()}-learner ({_METALEARNERS[kind]})." if kind else "."),
    ]


def _design(source: Source, study: Study) -> list[str]:
    design, roles = study.design, study.roles
    sentences = {
        "Clusters stayed whole in every split.": design.units is not None,
        "Strata entered as fixed effects.": design.absorbs_strata,
        "Survey weights entered the models and every estimate.": design.weights is not None,
        "Missing outcomes were handled by doubly robust weighting for the chance of being observed.": roles[
            "missing_outcomes"
        ],
        "Censoring was handled by a doubly robust transformation of the outcome (Cui et al. 2023).": roles["event"],
        "The offer served as an instrument for the treatment (Imbens and Angrist 1994).": roles["received"],
        "The probability of treatment was estimated on other folds than the one that it served.": isinstance(
            source, StoredFit
        )
        and study.observational,
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def _groups(source: Source, study: Study, main: Mapping[str, Any], labels: Labels) -> list[str]:
    if (table := main.get("gates") or main.get("gavs")) is None:
        return []
    options, count = table.request.options if table.request else {}, sum(table.parts[0].groups)
    if not source.predicts_effects:
        return [f"We sorted the rows of each fold into {count} groups by their prediction, and compared mean outcomes."]
    by_gates, by_blp = (_estimated(source, study, main[name], labels) for name in ("gates", "blp"))
    sentences = [
        f"We sorted the rows of each fold into {count} groups by their predicted effect. We estimated each group's "
        f"average effect (GATES){f' {by_gates},' * (by_gates != by_blp)} and the best linear predictor of the effect "
        f"(BLP) {by_blp} (Chernozhukov et al. 2025)."
    ]
    if source.M > 1:
        errors = "the mean of theirs" if options.get("se") == "published" else "widened for dependence between folds"
        sentences.append(f"Estimates are means over the splits, and standard errors are {errors}.")
    return sentences


def _estimated(source: Source, study: Study, table: Any, labels: Labels) -> str:
    if not is_randomised(source):
        return "from doubly robust scores"
    options = table.request.options if table.request else {}
    given = [] if options.get("controls") is None else columns.get_columns(study.frame, options["controls"], "controls")
    stored = source.options if isinstance(source, StoredFit) else {}
    predicted = (
        options.get("baseline_as_control", True) and stored is not None and stored.get("store_baseline") != "none"
    )
    controls = ["the predicted outcome"] * predicted + [labels(str(column.name)) for column in given]
    how = "weighted regression" if study.received is None else "two-stage least squares"
    return f"by {how}" + f", adjusted for {in_words(controls)}" * bool(controls)


def _clustering(study: Study, parts: Sequence[Any]) -> str:
    design = study.design
    sentence = "Standard errors are clustered"
    if design.strata is not None and design.small_strata()[design.strata[study.train]].any():
        sentence += ", with each small stratum as one cluster (de Chaisemartin and Ramirez-Cuellar 2024)"
    published = any(part.request and part.request.options.get("se") == "published" for part in parts)
    if not published and any((np.asarray(getattr(part, "dof", np.inf)) < ENOUGH_CLUSTERS).any() for part in parts):
        sentence += "; where few clusters carry an estimate, they are bias-reduced (Bell and McCaffrey 2002)"
    return f"{sentence}."
