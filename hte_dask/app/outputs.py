"""Writing a result to the file that a user names."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hte_dask.base.errors import InputError, listing
from hte_dask.results.table import Table, frame_to_csv, write_text
from hte_dask.results.writing import refuse_data_file, write_file

ROW_ENDINGS = (".csv", ".parquet")
TABLE_ENDINGS = (".csv", ".md", ".tex")
PLOT_ENDINGS = (".png", ".pdf", ".svg")
# The keys that shape a table's file, and the endings that take each.
STYLE_KEYS = {"caption": (".tex",), "label": (".tex",), "notes": (".tex",), "digits": (".tex", ".md")}


def check_destination(path: Path, endings: Sequence[str], inputs: Sequence[Path] = ()) -> None:
    if path.suffix.lower() not in endings:
        raise InputError(f"Cannot write {path.name}: its name must end in one of {listing(endings)}.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"Writing to {path} would overwrite the data. Choose another name.")
    refuse_data_file(path)


def check_style(path: Path | None, style: dict[str, Any]) -> None:
    for key in style:
        if path is None or path.suffix.lower() not in STYLE_KEYS[key]:
            raise InputError(f"`{key}` needs an `output` whose name ends in {' or '.join(STYLE_KEYS[key])}.")
    if style:
        Table(title="", frame=pd.DataFrame({"term": ["a"], "estimate": [0.0]})).to_latex(**style)


def write_output(result: Any, path: Path, **style: Any) -> None:
    """Per-row values as CSV or Parquet if the result has them; otherwise its table as CSV, Markdown or LaTeX.

    `style` has keys that `check_style` allows. A LaTeX table's label comes from the file's name, unless it is given.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    ending = path.suffix.lower()
    rows = result if isinstance(result, pd.DataFrame | pd.Series) else getattr(result, "rows", None)
    if rows is None or ending not in ROW_ENDINGS:
        if ending == ".tex":
            style.setdefault("label", "tab:" + re.sub(r"[^\w.-]", "-", path.stem, flags=re.ASCII))
        {".csv": result.to_csv, ".md": result.to_markdown, ".tex": result.to_latex}[ending](path, **style)
        return
    rows = pd.DataFrame(rows).rename(columns=str)
    if rows.index.names == [None]:
        rows = rows.rename_axis("row")
    if ending == ".parquet":
        write_file(rows.to_parquet(), path)
    else:
        write_text(frame_to_csv(rows, index=True), path)


def write_plot(results: Sequence[Any], path: Path, by: str | None) -> None:
    """The first result's plot, with any others beside it."""
    from hte_dask.results.plots import draw_figure

    path.parent.mkdir(parents=True, exist_ok=True)
    grouping = {} if by is None else {"by": by}
    figure, image = (
        draw_figure(lambda ax: results[0].plot(*results[1:], ax=ax, **grouping), results[0].figure_size),
        io.BytesIO(),
    )
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=160, bbox_inches="tight")
    write_file(image.getvalue(), path)
