"""The HTML report: one file that opens offline and holds no row-level data."""

import base64
import io
import json
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from hte_dask.analysis.catalogue import PLANS
from hte_dask.analysis.clan import plan_group_means
from hte_dask.analysis.convergence import convergence_of
from hte_dask.analysis.plan import together
from hte_dask.analysis.sources import HeldOut, Source, as_source
from hte_dask.analysis.stored import StoredFit
from hte_dask.app.findings import fit_findings, result_finding
from hte_dask.app.settings import shareable
from hte_dask.base.errors import InputError
from hte_dask.base.paths import local_path
from hte_dask.results.plots import draw_figure
from hte_dask.results.summary import TEST
from hte_dask.results.table import Table
from hte_dask.results.writing import write_file
from hte_dask.store.header import installed_versions

# Small, so that its text is still legible when a phone shrinks it.
_FIGURE_SIZE = (5.2, 3.7)


def write_report(
    fit: Any,
    path: str | os.PathLike[str],
    results: Sequence[Any] = (),
    *,
    settings: dict[str, Any] | None = None,
) -> Path:
    """Write a page with the finding in words, the standard analyses of `fit`, and any further `results`.

    Each repetition is read once. `fit` may be a store's path or any estimator's result; or a single table,
    or None, for a page of tables alone. `settings` are shown with what is needed to reproduce the analysis.
    Levels that fewer than 10 people hold are left out, and so are the identifiers in a condition.
    """
    local_path(path, "path")
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report's name must end in .html, not {path.name!r}.")
    tables: dict[str, Any] = {}
    record: dict[str, Any] = {"versions": installed_versions()}
    findings, design = [], []
    results = [part.for_sharing() for result in [*[fit] * isinstance(fit, Table), *results] for part in result.parts]
    studies = [result.study for result in results if hasattr(result, "study")]
    if fit is not None and (hasattr(fit, "held_out") or not isinstance(fit, Table)):
        source = as_source(fit, needs_predictions=False)
        design, record["columns"] = source.describe(), source.study.roles
        studies.append(source.study)
        if isinstance(source, StoredFit):
            record["versions"] = source.stores[0].header["versions"]
            record["options"] = {"M": source.M, "seed": source.seeds, **(source.options or {})}
        else:
            record["options"] = {"seed": fit.seed}
        if isinstance(source, HeldOut) and source.refusal:
            design.append(f"There are no tables of heterogeneity: {source.refusal}")
        else:
            tables = {name: table.for_sharing() for name, table in _standard_tables(source).items()}
            tables = {name: table for name, table in tables.items() if len(table.frame)}
            findings = fit_findings(tables)
    own = results[: isinstance(fit, Table)]
    shown = {repr(table): table for table in [*own, *tables.values(), *results] if len(table.frame)}.values()
    findings += filter(None, map(result_finding, results))
    template = jinja2.Template(resources.files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        headline=findings.pop(0) if tables else "Treatment effects",
        findings=findings,
        cautions=dict.fromkeys(caution for table in shown for caution in table.cautions),
        sections=[{"title": table.title, "table": table._repr_html_(), "plot": _plot(table)} for table in shown],
        design=design,
        record={
            heading: {
                name: json.dumps(value, ensure_ascii=False, default=str)
                for name, value in part.items()
                if value is not None
            }
            for heading, part in (record | shareable("", settings or {}, studies)).items()
        },
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(page.encode(), path)
    return path


def _standard_tables(source: Source) -> dict[str, Any]:
    possible = {
        "clan": source.study.roles["X"],
        "targeting": source.predicts_effects,
        "learner_table": isinstance(source, StoredFit) and source.learners,
    }
    names = [name for name in possible if possible[name]]
    plans = PLANS | {"clan": plan_group_means}
    overview, *others = together(source, [plans[name](source) for name in ("summary", *names)]).run()
    tables = dict(reversed(overview.tables.items())) | dict(zip(names, others, strict=True))
    groups = next(iter(tables.values()))
    if TEST in tables:
        tables = {TEST: tables[TEST]} | tables
        if "clan" in tables:
            tables["clan"] = tables["clan"].given(tables[TEST])
    if groups.n_repetitions > 1:
        tables["convergence"] = convergence_of(groups, "top-bottom", source.study.arms)
    return tables


def _plot(table: Any) -> str | None:
    if not hasattr(table, "plot"):
        return None
    image = io.BytesIO()
    draw_figure(lambda ax: table.plot(ax=ax).set_title("", loc="left"), max(table.figure_size, _FIGURE_SIZE)).savefig(
        image, format="svg", bbox_inches="tight"
    )
    return base64.b64encode(image.getvalue()).decode()
