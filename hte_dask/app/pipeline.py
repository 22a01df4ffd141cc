"""Reading a pipeline file and checking its tables, keys and paths."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hte_dask
from hte_dask.analysis.catalogue import PLANS
from hte_dask.app import outputs
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.base.options import keywords_of, read_toml
from hte_dask.base.text import numbered
from hte_dask.results.labels import given_labels
from hte_dask.results.side_by_side import check_below
from hte_dask.results.table import check_level

SOURCES = ("read_data", "simulate_trial", "generate_cre_dataset", "fetch_microcredit")
ENSEMBLES = ("ensemble_hte", "ensemble_pred")
# A placebo refits, so it cannot share the others' pass over the repetitions.
ANALYSES = (*PLANS, "placebo")
PER_ROW = ("ite", "predict", "allocate")
ESTIMATORS = ("cate", "tmle", "causal_forest", "cre")
LAYOUTS = ("side_by_side",)
_PLOTTED_BY_COLUMN = ("cate", "tmle", "causal_forest")
_PATHS = ("data", "store", "report")
_SETTINGS = ("title", "level", "labels")
_PATH_ARGUMENTS = ("new_data", "cache")
# Arguments that the runner fills in.
_SUPPLIED = {"fit", "data", "path", "store", "client"}


@dataclass(frozen=True)
class Call:
    """One table: a function's name and arguments, and the files that its result goes to."""

    name: str
    arguments: dict[str, Any]
    output: Path | None = None
    plot: Path | None = None
    plot_by: str | None = None
    style: dict[str, Any] = field(default_factory=dict)

    @property
    def function(self) -> Callable[..., Any]:
        return _function(self.name)


@dataclass(frozen=True)
class Pipeline:
    calls: list[Call]
    data: Path | None
    store: Path | None
    report: Path | None
    title: str | None = None
    level: float | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def analyses_estimators(self) -> bool:
        """Whether the analyses have no ensemble to work on, and so work on each estimator's result."""
        return not self.among(ENSEMBLES) and self.store is None

    def among(self, *kinds: tuple[str, ...]) -> list[Call]:
        return [call for call in self.calls if any(call.name in kind for kind in kinds)]


def read_pipeline(path: Path, data: Path | None = None, store: Path | None = None) -> Pipeline:
    """Paths in the file are relative to it; `data` and `store` replace its own."""
    content = read_toml(path, "pipeline file")
    paths = {name: _path(path.parent, name, content.pop(name, None)) for name in _PATHS}
    settings = {name: content.pop(name) for name in _SETTINGS if name in content}
    check_level(settings.get("level", 0.95))
    given_labels(settings.get("labels", {}))
    calls = []
    known = (*SOURCES, *ENSEMBLES, *ANALYSES, *PER_ROW, *ESTIMATORS, *LAYOUTS)
    for name, tables in content.items():
        if name not in known:
            raise unknown_name(f"table or key in {path.name}:", name, (*_PATHS, *_SETTINGS, *known))
        calls += [_call(path.parent, name, table) for table in (tables if isinstance(tables, list) else [tables])]
    pipeline = Pipeline(calls, data or paths["data"], store or paths["store"], paths["report"], **settings)
    _check_structure(pipeline)
    _check_layouts(pipeline)
    _check_destinations(pipeline)
    return pipeline


def _function(name: str) -> Callable[..., Any]:
    return getattr(hte_dask.datasets if name == "fetch_microcredit" else hte_dask, name)


def _path(folder: Path, key: str, value: Any) -> Path | None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"`{key}` must be a path in quotes, not {value!r}.")
    return None if value is None else folder / Path(value).expanduser()


def _call(folder: Path, name: str, table: Any) -> Call:
    if not isinstance(table, dict):
        raise InputError(f"`{name}` must be a table, written [{name}] or [[{name}]].")
    keywords = keywords_of(_function(name))
    parameters = {key: is_needed for key, is_needed in keywords.items() if key not in _SUPPLIED}
    extra = [] if name in SOURCES + ENSEMBLES else ["output"] + ["plot", *outputs.STYLE_KEYS] * (name not in PER_ROW)
    if name in _PLOTTED_BY_COLUMN:
        extra.append("plot_by")
    for key in table:
        if key in _PATHS:
            raise InputError(f"`{key}` belongs at the top of the file, above every table, not in [{name}].")
        if key not in parameters and key not in extra:
            raise unknown_name(f"key in [{name}]:", key, [*parameters, *extra])
    needed = [key for key, is_needed in parameters.items() if is_needed]
    if absent := [key for key in needed + ["output"] * (name in PER_ROW) if key not in table]:
        raise InputError(f"[{name}] needs {listing(absent)}.")
    arguments = {k: _path(folder, k, v) if k in _PATH_ARGUMENTS else v for k, v in table.items() if k not in extra}
    output, plot = (_path(folder, key, table.get(key)) for key in ("output", "plot"))
    style = {key: table[key] for key in outputs.STYLE_KEYS if key in table and key in extra}
    outputs.check_style(output, style)
    return Call(name, arguments, output, plot, table.get("plot_by"), style)


def _check_layouts(pipeline: Pipeline) -> None:
    """Their `results` are the names of other tables, as a list or by the heading of their column."""
    analyses = pipeline.among(ANALYSES) * (len(pipeline.among(ESTIMATORS)) if pipeline.analyses_estimators else 1)
    known = numbered(call.name for call in [*analyses, *pipeline.among(ESTIMATORS)])
    for call in pipeline.among(LAYOUTS):
        check_below(call.arguments.get("below", "std_error"))
        given = call.arguments["results"]
        for name in given.values() if isinstance(given, dict) else given if isinstance(given, list) else [given]:
            if name not in known:
                raise unknown_name(f"table in [{call.name}]:", name, known)


def _check_structure(pipeline: Pipeline) -> None:
    for kind in (SOURCES, ENSEMBLES):
        if len(calls := pipeline.among(kind)) > 1:
            raise InputError(f"A pipeline has at most one of {listing(kind)}; this one has {len(calls)}.")
    if not pipeline.among(ENSEMBLES):
        if analyses := pipeline.among(PER_ROW, () if pipeline.among(ESTIMATORS) else ANALYSES):
            if pipeline.store is None:
                raise InputError(f"[{analyses[0].name}] needs [ensemble_hte] or [ensemble_pred], or a `store` to open.")
        elif not pipeline.among(ESTIMATORS):
            raise InputError(f"The pipeline has nothing to run. Add one of {listing(ENSEMBLES + ESTIMATORS)}.")


def _check_destinations(pipeline: Pipeline) -> None:
    inputs = [path for path in (pipeline.data, *(call.arguments.get("new_data") for call in pipeline.calls)) if path]
    if pipeline.report:
        outputs.check_destination(pipeline.report, (".html", ".htm"), inputs)
    if pipeline.analyses_estimators and len(pipeline.among(ESTIMATORS)) > 1:
        for call in pipeline.among(ANALYSES):
            if call.output or call.plot:
                raise InputError(f"[{call.name}] runs once for each estimator, so it cannot write to one file.")
    writers: dict[Path, Call] = {}
    for call in pipeline.calls:
        endings = outputs.ROW_ENDINGS * (call.name in PER_ROW + ESTIMATORS) + outputs.TABLE_ENDINGS * (
            call.name not in PER_ROW
        )
        for path, allowed in ((call.output, endings), (call.plot, outputs.PLOT_ENDINGS)):
            if path is not None:
                outputs.check_destination(path, list(dict.fromkeys(allowed)), inputs)
                first = writers.setdefault(path.resolve(), call)
                if first is not call and not (path == call.plot and first.name == call.name == "cate"):
                    raise InputError(f"Two tables write to {path.name}. Only [[cate]] tables can share a plot.")
