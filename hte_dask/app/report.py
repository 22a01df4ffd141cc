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

from hte_dask.analysis.clan import clan
from hte_dask.analysis.convergence import convergence_of
from hte_dask.analysis.performance import learner_table
from hte_dask.analysis.plan import together
from hte_dask.analysis.stored import Location
from hte_dask.analysis.summary import summary
from hte_dask.analysis.targeting import targeting
from hte_dask.app.findings import fit_findings, result_finding
from hte_dask.base.errors import InputError
from hte_dask.base.planning import plan_of
from hte_dask.estimators.ensemble.fit import Fit, as_fit
from hte_dask.results.plots import draw_figure
from hte_dask.store.header import installed_versions

# Small, so that its text is still legible when a phone shrinks it.
_FIGURE_SIZE = (5.2, 3.7)


def write_report(
    fit: Fit | Location | None,
    path: str | os.PathLike[str],
    results: Sequence[Any] = (),
    *,
    settings: dict[str, Any] | None = None,
) -> Path:
    """Write a page with the finding in words, the standard analyses of `fit`, and any further `results`.

    Each repetition is read once. `fit` may be a store's path, or None for a page of `results` alone.
    `settings` are shown with what is needed to reproduce the analysis.
    """
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report's name must end in .html, not {path.name!r}.")
    tables: dict[str, Any] = {}
    record: dict[str, Any] = {"versions": installed_versions()}
    findings, design = [], []
    if fit is not None:
        fit = as_fit(fit)
        tables = _standard_tables(fit)
        findings, design = fit_findings(tables), fit.describe()
        record = {
            "versions": fit.stores[0].header["versions"],
            "columns": fit.analysis.roles,
            "options": {"M": fit.M, "seed": fit.seeds, **(fit.options or {})},
        }
    shown = {repr(table): table for table in [*tables.values(), *results]}.values()
    findings += filter(None, map(result_finding, results))
    template = jinja2.Template(resources.files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        headline=findings.pop(0) if tables else "Treatment effects",
        findings=findings,
        cautions=dict.fromkeys(caution for table in shown for caution in table.all_cautions()),
        sections=[{"title": table.title, "table": table._repr_html_(), "plot": _plot(table)} for table in shown],
        design=design,
        record={
            heading: {
                name: json.dumps(value, ensure_ascii=False, default=str)
                for name, value in part.items()
                if value is not None
            }
            for heading, part in (record | (settings or {})).items()
        },
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path


def _standard_tables(fit: Fit) -> dict[str, Any]:
    wanted: dict[Any, Any] = {
        clan: fit.study.roles["X"],
        targeting: fit.predicts_effects,
        learner_table: fit.learners,
    }
    functions: list[Any] = [summary, *(function for function, possible in wanted.items() if possible)]
    overview, *others = together(fit, [plan_of(function, fit) for function in functions]).run()
    tables = dict(reversed(overview.tables.items())) | {
        f.__name__: t for f, t in zip(functions[1:], others, strict=True)
    }
    groups = next(iter(tables.values()))
    return tables | ({"convergence": convergence_of(groups, "top-bottom")} if groups.n_repetitions > 1 else {})


def _plot(table: Any) -> str | None:
    if not hasattr(table, "plot"):
        return None
    image = io.BytesIO()
    draw_figure(lambda ax: table.plot(ax=ax).set_title("", loc="left"), _FIGURE_SIZE).savefig(
        image, format="svg", bbox_inches="tight"
    )
    return base64.b64encode(image.getvalue()).decode()
