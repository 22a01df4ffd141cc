"""The command line. Each command parses, makes one library call and prints; imports wait until then."""

import atexit
import gc
import json
import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import hte_dask as hd
from hte_dask.base import temporary
from hte_dask.base.errors import HteError, InputError
from hte_dask.base.text import for_terminal

app = typer.Typer(
    help="Find out whom a treatment helps.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

PipelineFile = Annotated[Path, typer.Argument(metavar="PIPELINE", help="A pipeline file.")]
StorePath = Annotated[Path, typer.Argument(metavar="STORE", help="A store.")]
Data = Annotated[Path | None, typer.Option(help="The data file, in place of the pipeline's.")]
Store = Annotated[Path | None, typer.Option(help="The store, in place of the pipeline's.")]
Cluster = Annotated[Path | None, typer.Option(help="A cluster file. Without one, this machine's cores are used.")]
Cores = Annotated[int | None, typer.Option("--n-cores", help="How many of this machine's cores to use.")]
NewData = Annotated[Path, typer.Argument(help="A data file with the fit's covariates.")]
RowsFile = Annotated[Path, typer.Option("--output", "-o", help="A .csv or .parquet file.")]
Keep = Annotated[list[str] | None, typer.Option(help="A column to copy to the output, such as an id. Repeat for more.")]
Outcome = Annotated[str | None, typer.Option(help="One outcome of a fit with several.")]
Raw = Annotated[bool, typer.Option("--raw", help="Do not calibrate the predictions.")]


@app.command()
def run(
    file: PipelineFile,
    data: Data = None,
    store: Store = None,
    cluster: Cluster = None,
    n_cores: Cores = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the tidy tables as JSON.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only project time, memory and disk use.")] = False,
) -> None:
    """Fit what the store lacks, and print the analyses."""
    from hte_dask.app.pipeline import read_pipeline
    from hte_dask.app.runner import project, run_pipeline

    pipeline = read_pipeline(file, data, store)
    _print(
        {"projection": project(pipeline, cluster, n_cores)} if dry_run else run_pipeline(pipeline, cluster, n_cores),
        as_json,
    )


@app.command()
def partition(
    file: PipelineFile,
    index: Annotated[int, typer.Option(help="This task's number, from 0.")],
    count: Annotated[int, typer.Option(help="The number of tasks.")],
    data: Data = None,
    store: Store = None,
    n_cores: Cores = None,
) -> None:
    """Fit one task's share of the repetitions, in a job array."""
    from hte_dask.app.pipeline import read_pipeline
    from hte_dask.app.runner import run_partition

    run_partition(read_pipeline(file, data, store), index, count, n_cores)


@app.command()
def append(
    store: StorePath,
    repetitions: Annotated[int, typer.Option("-M", "--M", help="How many to add; 0 only finishes the others.")] = 100,
    cluster: Cluster = None,
    n_cores: Cores = None,
) -> None:
    """Add repetitions to a store. The data file is not needed."""
    from hte_dask.app.runner import connect

    fit = hd.open_fit(store)
    with connect(cluster) as client:
        print(hd.append(fit, repetitions, n_cores=n_cores, client=client))


@app.command()
def status(
    store: StorePath,
    as_json: Annotated[bool, typer.Option("--json", help="Print the table as JSON.")] = False,
) -> None:
    """Show which repetitions are done, missing or damaged."""
    _print({"status": hd.status(store)}, as_json)


@app.command()
def merge(
    stores: Annotated[list[Path], typer.Argument(help="Stores of one analysis, run with different seeds.")],
    store: Annotated[Path | None, typer.Option("--store", "--output", "-o", help="Also write the union here.")] = None,
) -> None:
    """Join stores and print the summary of their union."""
    print(hd.combine_ensembles(stores, store=store).summary())


@app.command()
def predict(
    store: StorePath,
    new_data: NewData,
    output: RowsFile,
    keep: Keep = None,
    arm: Annotated[str | None, typer.Option(help="One arm of a fit with several.")] = None,
    outcome: Outcome = None,
    raw: Raw = False,
    n_cores: Cores = None,
) -> None:
    """Write the predicted effect of each row of a new data file."""
    from hte_dask.app.outputs import ROW_ENDINGS, check_destination, write_output

    check_destination(output, ROW_ENDINGS, [new_data])
    rows = hd.predict(store, new_data, arm=arm, outcome=outcome, keep=keep, calibrate=not raw, n_cores=n_cores)
    write_output(rows, output)
    _tell(f"Wrote {output}")


@app.command()
def allocate(
    store: StorePath,
    new_data: NewData,
    output: RowsFile,
    cost: Annotated[
        list[str] | None, typer.Option(help="A number or a column; or ARM=that, repeated for each treated arm.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(help="The mean cost a person; without --cost, the share who can be treated.")
    ] = None,
    depth: Annotated[int | None, typer.Option(help="Follow a policy tree of this depth.")] = None,
    on: Annotated[list[str] | None, typer.Option(help="A column that the tree may ask about. Repeat for more.")] = None,
    keep: Keep = None,
    outcome: Outcome = None,
    raw: Raw = False,
    n_cores: Cores = None,
) -> None:
    """Write the arm that each row of a new data file should get."""
    from hte_dask.app.outputs import ROW_ENDINGS, check_destination, write_output

    check_destination(output, ROW_ENDINGS, [new_data])
    choices = {"budget": budget, "depth": depth, "on": on, "keep": keep, "outcome": outcome, "calibrate": not raw}
    rows = hd.allocate(store, new_data, _costs(cost), **choices, n_cores=n_cores)
    write_output(rows, output)
    for note in rows.attrs["notes"]:
        _tell(note)
    _tell(f"Wrote {output}")


@app.command()
def report(
    store: StorePath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The page's title.")] = None,
    level: Annotated[float | None, typer.Option(help="That of the intervals; 0.95 by default.")] = None,
    n_groups: Annotated[int | None, typer.Option(help="How many sorted groups to show.")] = None,
) -> None:
    """Write one self-contained HTML page about a store."""
    _tell(f"Wrote {hd.write_report(store, output, title=title, level=level, n_groups=n_groups)}")


@app.command()
def news() -> None:
    """Show the installed version and its changelog."""
    hd.ensemble_news()


def _costs(given: list[str] | None) -> Any:
    def value(text: str) -> float | str:
        try:
            return float(text)
        except ValueError:
            return text.strip()

    if not given or (len(given) == 1 and "=" not in given[0]):
        return value(given[0]) if given else None
    by_arm = {arm: value(text) for arm, _, text in (each.rpartition("=") for each in given)}
    if "" in by_arm or len(by_arm) < len(given):
        raise InputError("Give --cost once for all arms, or once for each arm as in --cost letter=0.5.")
    return by_arm


def _print(tables: dict[str, Any], as_json: bool) -> None:
    if not as_json:
        print(*tables.values(), sep="\n\n")
        return
    records = {}
    for name, table in tables.items():
        tidy = table.tidy().replace([float("inf"), -float("inf")], float("nan"))
        records[name] = tidy.astype(object).where(tidy.notna(), None).to_dict("records")
        for caution in table.cautions:
            _tell(f"Caution ({name}): {caution}")
    print(json.dumps(records, indent=1, allow_nan=False))


def _tell(message: object) -> None:
    print(for_terminal(" ".join(str(message).split("\n"))), file=sys.stderr, flush=True)


def _interrupt(*_: object) -> None:
    # Dask logs every connection that breaks while a cluster is ended in haste.
    logging.disable()
    raise _Interrupted


class _Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Typer would swallow."""


def main() -> None:
    # The libraries' million lasting objects would be searched for cycles again and again, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: _tell(f"Warning: {message}")
    # A queue ends a job with SIGTERM, and a closed terminal with SIGHUP; locks and jobs should be released then too.
    for number in (signal.SIGINT, *temporary.ENDING_SIGNALS):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        app(prog_name="hte-dask")
    except (HteError, OSError) as error:
        _tell(" ".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except _Interrupted as interruption:
        temporary.remove_all()
        try:
            _tell(" ".join(["Interrupted.", *getattr(interruption, "__notes__", ())]))
        finally:
            # Leave without waiting for fits that are still running in threads.
            os._exit(130)
