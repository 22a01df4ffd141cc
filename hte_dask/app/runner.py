"""Running a pipeline. Whatever can be checked is checked before the first fit."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import hte_dask
from hte_dask.analysis.catalogue import PLANS
from hte_dask.analysis.plan import together
from hte_dask.analysis.sources import HeldOut, as_source
from hte_dask.app import outputs
from hte_dask.app.pipeline import ANALYSES, ENSEMBLES, ESTIMATORS, LAYOUTS, PER_ROW, SOURCES, Call, Pipeline
from hte_dask.base.errors import InputError
from hte_dask.base.text import numbered
from hte_dask.causal.trial import load_trial
from hte_dask.data.columns import find_name
from hte_dask.data.design import DesignOptions
from hte_dask.data.files import read_data
from hte_dask.engine.cluster_config import ClusterConfig
from hte_dask.engine.progress import say
from hte_dask.engine.workers import count_cores
from hte_dask.estimators.ensemble.allocating import plan_allocate
from hte_dask.estimators.ensemble.planning import PLANNERS
from hte_dask.estimators.ensemble.prediction import plan_predict
from hte_dask.estimators.ensemble.projection import project_run
from hte_dask.estimators.ensemble.running import Run
from hte_dask.estimators.placebo import PlaceboOptions
from hte_dask.results.table import Table


def run_pipeline(pipeline: Pipeline, cluster: Path | None = None, n_cores: int | None = None) -> dict[str, Any]:
    """Fit, analyse and write the files. Returns the tables by name; a repeated name gets _2, _3 and so on."""
    if pipeline.among(ENSEMBLES) and not pipeline.among(ANALYSES):
        pipeline = replace(pipeline, calls=[*pipeline.calls, Call("summary", {})])
    frame, run = _prepare(pipeline, n_cores)
    if run and cluster and pipeline.store is None and ClusterConfig.load(cluster).kind != "local":
        raise InputError("A run on a cluster needs a store that its workers can reach. Add --store.")
    done: list[tuple[Call, Any]] = []
    with connect(cluster) as client:
        fit = None
        if run is not None:
            fit = replace(run, client=client).run()
        elif pipeline.store is not None and pipeline.among(ANALYSES, PER_ROW):
            fit = hte_dask.open_fit(pipeline.store, n_cores=n_cores, client=client)
        if fit is not None:
            done += _analyse(pipeline, fit, n_cores, client)
        for call in pipeline.among(ESTIMATORS):
            done.append((call, call.function(data=frame, client=client, **_with_cores(call, n_cores))))
            if pipeline.analyses_estimators:
                done += _analyse(pipeline, done[-1][1], n_cores, client)
    done = [(call, _as_asked(pipeline, call, result)) for call, result in done]
    tables = [(call, result) for call, result in done if isinstance(result, Table)]
    _write_files(done)
    if pipeline.report is not None:
        _write_report(pipeline, fit, tables)
    layouts = [(call, _laid_out(call, _by_name(tables))) for call in pipeline.among(LAYOUTS)]
    _write_files(layouts)
    return _by_name([*tables, *layouts])


def run_partition(pipeline: Pipeline, index: int, count: int, n_cores: int | None = None) -> None:
    """Fill every `count`-th repetition, starting at `index`, as one task of a job array."""
    replace(_ensemble_run(pipeline, n_cores, "A partition"), partition=(index, count)).run()


def project(pipeline: Pipeline, cluster: Path | None = None, n_cores: int | None = None) -> Table:
    """What the pipeline's repetitions would cost. No job is submitted and nothing is stored."""
    run = _ensemble_run(pipeline, n_cores, "A dry run")
    if cluster is None:
        return project_run(run, count_cores(run.n_cores), count_cores(run.n_cores))
    config = ClusterConfig.load(cluster)
    return project_run(run, config.n_workers * config.cores, config.cores)


def connect(cluster: Path | None) -> AbstractContextManager[Any]:
    """A client for the cluster file, or None for this process's threads."""
    return nullcontext() if cluster is None else hte_dask.open_cluster(cluster)


def _ensemble_run(pipeline: Pipeline, n_cores: int | None, what: str) -> Run:
    run = _prepare(pipeline, n_cores)[1] if pipeline.among(ENSEMBLES) else None
    if run is None:
        raise InputError(f"{what} is about repetitions, so it needs [ensemble_hte] or [ensemble_pred].")
    return run


def _prepare(pipeline: Pipeline, n_cores: int | None) -> tuple[Any, Run | None]:
    if not pipeline.among(ENSEMBLES, ESTIMATORS):
        return None, None
    frame, run = _load(pipeline), None
    for call in pipeline.among(ENSEMBLES):
        run = PLANNERS[call.name](data=frame, store=pipeline.store, **_with_cores(call, n_cores))
        _check_analyses(pipeline, run.empty_fit)
        for name, plan in (("predict", plan_predict), ("allocate", plan_allocate)):
            for asked in pipeline.among((name,)):
                plan(run.empty_fit, **asked.arguments)
    for position, call in enumerate(pipeline.among(ESTIMATORS)):
        if call.plot_by is not None:
            find_name(frame, call.plot_by, "plot_by")
        analysed = pipeline.analyses_estimators and pipeline.among(ANALYSES)
        # The first to run checks its own columns soon enough.
        if run is not None or position or analysed or call.plot_by:
            design = {name: value for name, value in call.arguments.items() if name in DesignOptions.__annotations__}
            design.setdefault("se_cluster_id", call.arguments.get("clusters"))
            Y, D, X = (call.arguments.get(role) for role in "YDX")
            study = load_trial(Y, D, X, frame, 1, **design)
            if study.parts and call.plot_by:
                raise InputError("`plot_by` draws one comparison, so it cannot go with several arms or outcomes.")
            if analysed:
                parts = tuple(HeldOut(study=part, method=call.name, rows=part.train) for part in study.parts)
                _check_analyses(pipeline, HeldOut(study=study, method=call.name, rows=study.train, parts=parts))
    return frame, run


def _load(pipeline: Pipeline) -> pd.DataFrame:
    source = next(iter(pipeline.among(SOURCES)), Call("read_data", {}))
    if pipeline.data is not None:
        return read_data(pipeline.data, **(source.arguments if source.name == "read_data" else {}))
    if source.name == "read_data":
        raise InputError('The pipeline names no data. Add `data = "FILE"` at its top, or pass --data.')
    return source.function(**source.arguments)


def _with_cores(call: Call, n_cores: int | None) -> dict[str, Any]:
    return call.arguments if n_cores is None else {**call.arguments, "n_cores": n_cores}


def _check_analyses(pipeline: Pipeline, unfitted: Any) -> None:
    for call in pipeline.among(tuple(PLANS)):
        PLANS[call.name](unfitted, **call.arguments)
    for call in pipeline.among(("ite",)):
        unfitted.select(**{name: value for name, value in call.arguments.items() if name != "repetitions"})
    for call in pipeline.among(("placebo",)):
        PlaceboOptions(**{name: value for name, value in call.arguments.items() if name in PlaceboOptions.model_fields})


def _analyse(pipeline: Pipeline, fit: Any, n_cores: int | None, client: Any) -> list[tuple[Call, Any]]:
    calls, source = pipeline.among(tuple(PLANS)), as_source(fit, needs_predictions=False, several=True)
    results = together(source, [PLANS[call.name](fit, **call.arguments) for call in calls]).run()
    placebos = [
        (call, call.function(fit, client=client, **_with_cores(call, n_cores))) for call in pipeline.among(("placebo",))
    ]
    per_row = [(call, call.function(fit, **call.arguments)) for call in pipeline.among(PER_ROW)]
    return [*zip(calls, results, strict=True), *placebos, *per_row]


def _by_name(tables: list[tuple[Call, Any]]) -> dict[str, Any]:
    return dict(zip(numbered([call.name for call, _ in tables]), (result for _, result in tables), strict=True))


def _as_asked(pipeline: Pipeline, call: Call, result: Any) -> Any:
    if not isinstance(result, Table):
        return result
    return result.at_level(call.arguments.get("level", pipeline.level)).with_labels(pipeline.labels)


def _laid_out(call: Call, tables: dict[str, Any]) -> Table:
    options = dict(call.arguments)
    if isinstance(names := options.pop("results"), dict):
        return call.function({heading: tables[name] for heading, name in names.items()}, **options)
    return call.function([tables[name] for name in (names if isinstance(names, list) else [names])], **options)


def _write_files(done: list[tuple[Call, Any]]) -> None:
    plots: dict[Path, list[tuple[Call, Any]]] = {}
    for call, result in done:
        if call.output is not None:
            outputs.write_output(result, call.output, **call.style)
            say(f"Wrote {call.output}")
        if call.plot is not None:
            plots.setdefault(call.plot, []).append((call, result))
    for path, sharing in plots.items():
        by = next((call.plot_by for call, _ in sharing if call.plot_by), None)
        outputs.write_plot([result for _, result in sharing], path, by)
        say(f"Wrote {path}")


def _write_report(pipeline: Pipeline, fit: Any, tables: list[tuple[Call, Any]]) -> None:
    results = [result for _, result in tables]
    settings = {
        name: call.arguments | ({"seed": result.seed} if call.name in ESTIMATORS else {})
        for name, (call, result) in zip(numbered([call.name for call, _ in tables]), tables, strict=True)
    }
    if fit is None and len(estimates := [result for call, result in tables if call.name in ESTIMATORS]) == 1:
        fit = estimates[0]
    settings = {name: part for name, part in settings.items() if part}
    path = hte_dask.write_report(
        fit, pipeline.report, results, title=pipeline.title, labels=pipeline.labels, settings=settings
    )
    say(f"Wrote {path}")
