"""The reference has each option, with its default, under its own function, method or command."""

import ast
import inspect
import re
import typing
from functools import reduce

import pytest
import typer
from trials import ROOT

import hte_dask as hd
from hte_dask.app.cli import app
from hte_dask.engine.cluster_config import ClusterConfig
from hte_dask.estimators.ensemble.options import PREDICTION_DEFAULTS, EnsembleOptions
from hte_dask.estimators.single_fit import SeveralResults
from hte_dask.results.table import Table

REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")
ERRORS = [name for name in hd.__all__ if name.endswith("Error")]
FUNCTIONS = [*(name for name in hd.__all__ if name not in [*ERRORS, "datasets"]), "datasets.fetch_microcredit"]
COMMANDS = {f"hte-dask {name}": command for name, command in typer.main.get_command(app).commands.items()}
REQUIRED, ANY = inspect.Parameter.empty, ...
# Methods through which the layers talk to each other.
INTERNAL = {"among", "changed", "formal_header", "given", "grid", "keep", "labelled_from"}
INTERNAL |= {"estimated_for", "on_whole", "reduce", "sharing_preferences_with"}
# Keywords whose defaults no signature shows.
DEFAULTS = {"ensemble_hte": dict(EnsembleOptions()), "ensemble_pred": dict(EnsembleOptions()) | PREDICTION_DEFAULTS}


def anchor(title):
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


def sections(text):
    return {anchor(title): body for title, body in re.findall(r"^### (.*)\n((?:(?!#).*\n)*)", text, re.MULTILINE)}


def listed(body):
    """The defaults of what stands before the colon of each bullet that has a meaning after it."""
    found = {}
    for head in re.findall(r"^- ((?:`[^`]+`(?:, )?)+): \S", body, re.MULTILINE):
        for code in re.findall("`([^`]+)`", head):
            if code.startswith("-"):
                found[code.split()[0]] = REQUIRED
                continue
            method, arguments = re.fullmatch(r"(\.\w+)\((.*)\)", code).groups() if code[0] == "." else ("", code)
            for argument in re.split(r", (?=\*?\w+(?:=|,|$))", arguments) if method else [arguments]:
                name, _, default = argument.lstrip("*").partition("=")
                found[f"{method} {name}".strip()] = ast.literal_eval(default) if default else REQUIRED
    return found


def documented(text, name):
    """Those of its own entry, and of the groups that its sentence "Takes ..." links to."""
    entries = sections(text)
    own = entries.get(anchor(name), "")
    groups = re.findall(r"\(#([\w-]+)\)", " ".join(re.findall(r"Takes the .*", own)))
    return reduce(dict.__or__, [*(listed(entries[group]) for group in groups), listed(own)])


def parameters(function, keyword_defaults=None):
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            found[name] = parameter.default
        elif typing.get_origin(parameter.annotation) is typing.Unpack:
            keywords = typing.get_args(parameter.annotation)[0].__annotations__
            found |= {keyword: (keyword_defaults or {}).get(keyword, ANY) for keyword in keywords}
    found.pop("self", None)
    return found


def methods_of(kind):
    return {
        f".{name} {parameter}": default
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if name[0] != "_" and name not in INTERNAL and method.__module__.startswith("hte_dask")
        for parameter, default in parameters(method).items()
    }


def faults(text, name):
    """What its entry lacks, gets wrong or has too much."""
    if anchor(name) not in sections(text):
        return ["no entry"]
    have, shared = documented(text, name), {}
    if name in COMMANDS:
        want = {flag: REQUIRED for each in COMMANDS[name].params for flag in each.opts if flag[0] == "-"}
    elif inspect.isclass(public := reduce(getattr, name.split("."), hd)):
        want = methods_of(public) | ({} if public is hd.Fit else parameters(public))
    else:
        want, returned = parameters(public, DEFAULTS.get(name)), inspect.signature(public).return_annotation
        for kind in typing.get_args(returned) or [returned]:
            if inspect.isclass(kind) and issubclass(kind, Table):
                want |= methods_of(kind)
        # The page says once what `fit` is, and what all results can do.
        shared = {"fit": REQUIRED} | listed(sections(text)["results-methods"])
    return [*lacking(shared | have, want), *(f"stale: {key}" for key in have if key not in want and key[0] != ".")]


def lacking(have, want):
    for key, default in want.items():
        if key not in have:
            yield f"missing: {key}"
        elif (have[key] is REQUIRED) != (default is REQUIRED) or (
            ANY not in (have[key], default) and have[key] != default
        ):
            yield f"default: {key}"


@pytest.mark.parametrize("name", [*FUNCTIONS, *COMMANDS])
def test_each_entry_has_its_options_and_their_defaults(name):
    assert faults(REFERENCE, name) == []


def test_the_errors_the_results_of_several_arms_and_the_cluster_keys_are_listed():
    assert all(f"`{name}`" in REFERENCE for name in ERRORS)
    assert not list(lacking(listed(sections(REFERENCE)["results-methods"]), methods_of(SeveralResults)))
    table = (ROOT / "docs/clusters.md").read_text("utf-8").split("## Cluster files")[1].split("##")[0]
    keys = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE)))
    assert sorted(keys) == sorted(ClusterConfig.model_fields)


@pytest.mark.parametrize(
    ("name", "old", "new", "fault"),
    [
        ("projection", "- `on=None`: the columns;", "Give `on=None`: the columns;", "missing: on"),
        ("gavs", '- `se="adjusted"`: as in `gates`\n', "", "missing: se"),
        ("clan", " and [group](#group-options)", "", "missing: n_groups"),
        ("clan", ', term="top-bottom"', "", "missing: .plot term"),
        ("hte-dask status", "- `--json`: print it as JSON\n", "", "missing: --json"),
        ("tmle", "`cv_folds=10`", "`cv_folds=5`", "default: cv_folds"),
        ("ensemble_hte", ', "boost"]', "]", "default: algorithms"),
        ("blp_pred", '`se="adjusted"`', '`se="adjusted"`, `controls=None`', "stale: controls"),
        ("ite", ": which, counted from 0; by default all", ":", "missing: repetitions"),
    ],
)
def test_a_mention_elsewhere_does_not_excuse_an_entry(name, old, new, fault):
    entry = sections(REFERENCE)[anchor(name)]
    doctored = REFERENCE.replace(entry, entry.replace(old, new))
    assert fault in faults(doctored, name)
