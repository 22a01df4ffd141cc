"""The HTML report: one file that opens offline and holds no row-level data."""

import base64
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

import hte_dask
from hte_dask.analysis.sources import Source, as_source
from hte_dask.analysis.stored import StoredFit
from hte_dask.app.contents import Contents, gather
from hte_dask.app.design_section import arms_table, describe_design
from hte_dask.app.findings import findings, headline, table_findings
from hte_dask.app.methods import describe_methods, references
from hte_dask.app.settings import shareable
from hte_dask.base.errors import InputError
from hte_dask.base.paths import local_path
from hte_dask.base.text import in_words, with_minus_signs
from hte_dask.data.study import Study
from hte_dask.results.labels import Labels, given_labels
from hte_dask.results.plots import draw_figure
from hte_dask.results.summary import TEST, Summary
from hte_dask.results.table import FIGURE_SIZE, Table, check_level, html_table
from hte_dask.results.writing import write_file
from hte_dask.store.header import installed_versions

# Small, so that its text is still legible when a phone shrinks it.
_FIGURE_SIZE = (5.2, 3.5)
# Their tables say as much as a page of small plots would.
_NOT_IN_PANELS = ("blp", "heterogeneity_test", "learner_table", "convergence", "balance")
# Options that a table shows on its face.
_EVIDENT = ("level", "n_groups", "by", "cuts", "variables", "outcome", "measure", "on")
# A note this long explains something, which once is enough for.
_LONG_NOTE = 150


def write_report(
    fit: Any,
    path: str | os.PathLike[str],
    results: Sequence[Any] = (),
    *,
    title: str | None = None,
    level: float | None = None,
    labels: Mapping[str, str] | None = None,
    n_groups: int | None = None,
    controls: Any = None,
    settings: dict[str, Any] | None = None,
) -> Path:
    """Write a page with the design, the finding in words, the tables behind it, and the methods with references.

    Each repetition is read once. Levels that fewer than 10 people hold are left out, and so are the identifiers in a
    condition.

    Parameters
    ----------
    fit
        A fit, a store's path or any estimator's result; or a single table, or None, for a page of tables alone.
    results
        Your own tables. The first `gates`, `blp`, `heterogeneity_test` and `clan` of the whole fit stand for the
        standard ones, and lend those that are missing their groups, controls and level.
    title, labels
        The study's name, and text for columns and levels as in `with_labels`.
    level, n_groups, controls
        In place of those of the `results`.
    settings
        Shown with what is needed to reproduce the analysis.
    """
    local_path(path, "path")
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report's name must end in .html, not {path.name!r}.")
    estimator = fit if isinstance(fit, Table) and hasattr(fit, "held_out") else None
    given = _single_tables([*[fit] * (isinstance(fit, Table) and estimator is None), *results])
    given = [table for table in given if table is not estimator]
    has_fit = estimator is not None or not (fit is None or isinstance(fit, Table))
    described = fit if has_fit else next((table for table in given if hasattr(table, "held_out")), None)
    source = None if described is None else as_source(described, needs_predictions=False, several=True)
    names = (Labels() if source is None else Labels.of(source.study)).under(_own_labels([estimator, *given]))
    names = names.under(given_labels(labels or {}))
    levels = [table.level for table in (estimator, *given) if table is not None and table.level != Table.level]
    usual = next(iter(levels), None) if level is None else check_level(level)

    def ready(table: Any) -> Any:
        chosen = level if any(table is each for each in (estimator, *given)) else usual
        return table.at_level(chosen).with_labels(names.names).labelled_from(names).in_plain_terms().for_sharing()

    contents = Contents({}, given, {}, [])
    if source is not None and has_fit:
        options = {"n_groups": n_groups, "controls": controls}
        contents = gather(source, given, {name: value for name, value in options.items() if value is not None})
    main, checks = ({name: ready(table) for name, table in part.items()} for part in (contents.main, contents.checks))
    lead, further = estimator and ready(estimator), list(map(ready, contents.further))
    studies = [each.study for each in (source, *given) if each is not None and hasattr(each, "study")]
    unique: dict[str, Any] = {}
    for table in filter(None, (lead, *main.values(), *further, *checks.values())):
        if all(len(part.frame) for part in table.parts):
            unique.setdefault(repr(table), table)
    shown = list(unique.values())
    arms, methods = (
        source and arms_table(source, names),
        describe_methods(source, main, shown, names, hte_dask.__version__),
    )
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        title=title,
        headline=headline(source, main, [*filter(None, [lead]), *further], names),
        design=[] if source is None else [*describe_design(source, checks, names), *contents.absent],
        arms=arms and _html(arms),
        findings=findings(source, lead, main, names) if source is not None and has_fit else [],
        further=_further_findings(further, shown, source),
        cautions=_cautions(shown),
        sections=_sections(shown, main, studies),
        first_check=next((at for at, table in enumerate(shown, 1) if any(table is c for c in checks.values())), None),
        methods=methods,
        references=references(methods),
        record=_record(described if has_fit else None, source, settings or {}, studies),
        prose=_prose,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(page.encode(), path)
    return path


def _single_tables(results: Sequence[Any]) -> list[Any]:
    for result in results:
        if not isinstance(result, Table):
            raise InputError(f"`results` must hold tables, such as that of `gates`, not {type(result).__name__}.")
    return [table for result in results for table in (result.parts if isinstance(result, Summary) else [result])]


def _own_labels(tables: Sequence[Table | None]) -> Labels:
    return Labels({name: text for table in filter(None, tables) for name, text in table.labels.names.items()})


def _further_findings(further: list[Any], shown: list[Any], source: Source | None) -> list[tuple[int, str]]:
    """Each sentence with its table's number."""
    several = source is None or len(source.comparisons) > 1
    return [
        (number, sentence)
        for number, table in enumerate(shown, 1)
        if any(table is each for each in further)
        for sentence in table_findings(table, several)
    ]


def _cautions(tables: list[Any]) -> list[tuple[str, list[int]]]:
    """Each once, with the tables that it stands on. Those that differ only in numbers and terms count as one."""
    found: dict[str, tuple[str, list[int]]] = {}
    for number, table in enumerate(tables, 1):
        for caution in (caution for part in table.parts for caution in part.cautions):
            numbers = found.setdefault(re.sub(r"`[^`]*`|[=<] |[\d.,]+", "", caution), (caution, []))[1]
            numbers += [number] * (number not in numbers)
    return list(found.values())


def _sections(tables: list[Any], main: Mapping[str, Any], studies: list[Study]) -> list[dict[str, Any]]:
    """Notes on the design, and long explanations, stand only under the first table that has them."""
    pairs = zip(main["blp"].parts, main[TEST].parts, strict=True) if TEST in main else ()
    of_design = {note for first, second in pairs for note in first.notes if note in second.notes}
    said: set[str] = set()

    def new_notes(table: Table) -> dict[str, Any]:
        return {"notes": tuple(note for note in table.notes if note not in said)}

    sections = []
    for table in tables:
        brief = table.changed(new_notes)
        sections.append(
            {"title": table.heading, "options": _options(table, studies), "table": _html(table)}
            | {"notes": [note for note in brief.footnotes if note != getattr(table, "finding", None)], **_plot(table)}
        )
        said |= {note for part in table.parts for note in part.notes if note in of_design or len(note) > _LONG_NOTE}
    return sections


def _options(table: Table, studies: list[Study]) -> str:
    """What the user asked of this table, which may be all that tells it from another."""
    asked = {} if table.request is None else shareable("", table.request.options, studies)
    return in_words(
        [f"`{name} = {_spelt(value)}`" for name, value in asked.items() if value is not None and name not in _EVIDENT]
    )


def _html(table: Table) -> Markup:
    grid = table.grid()
    rows = [[c if left else with_minus_signs(c) for c, left in zip(row, grid.left, strict=True)] for row in grid.rows]
    return Markup(html_table(grid._replace(rows=rows), table.formal_header))


def _prose(text: str) -> Markup:
    """With true minus signs, and code for what stands between backticks."""
    pieces = re.split("`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if at % 2 else escape(re.sub(r"(?<![^ (])-(?=\d)", "−", piece))
        for at, piece in enumerate(pieces)
    )


def _plot(table: Any) -> dict[str, Any]:
    analysis = table.request and table.request.analysis
    if not hasattr(table, "plot") or analysis == "attrition" or (len(table.parts) > 1 and analysis in _NOT_IN_PANELS):
        return {}
    image, size = io.BytesIO(), _FIGURE_SIZE if table.figure_size == FIGURE_SIZE else table.figure_size
    figure = draw_figure(lambda ax: table.plot(ax=ax).set_title("", loc="left"), size)
    figure.savefig(image, format="svg", bbox_inches="tight")
    return {"plot": base64.b64encode(image.getvalue()).decode(), "width": round(6.3 * size[0], 1)}


def _record(
    fit: Any, source: Source | None, settings: dict[str, Any], studies: list[Study]
) -> dict[str, dict[str, str]]:
    record: dict[str, Any] = {"versions": installed_versions()}
    if fit is not None and source is not None:
        record["columns"] = source.study.roles
        if isinstance(source, StoredFit):
            record["versions"] = source.stores[0].header["versions"]
            record["options"] = {"M": source.M, "seed": source.seeds, **(source.options or {})}
        else:
            record["options"] = {"seed": fit.seed}
    return {
        heading: {name: _spelt(value) for name, value in part.items() if value is not None}
        for heading, part in (record | shareable("", settings, studies)).items()
    }


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
