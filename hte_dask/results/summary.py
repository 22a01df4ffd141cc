"""Several tables under one heading."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from hte_dask.results.table import Destination, frame_to_csv, write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """`tables` maps each analysis's name to its result. It prints and exports as they do."""

    heading: str
    tables: dict[str, Any]

    def tidy(self) -> pd.DataFrame:
        """All the tidy tables, with the name of each row's `analysis`."""
        frames = [table.tidy().assign(analysis=name) for name, table in self.tables.items()]
        tidy = pd.concat(frames, ignore_index=True)
        return tidy[[*tidy.columns.drop("analysis"), "analysis"]]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The last table's plot: the groups."""
        return list(self.tables.values())[-1].plot(ax)

    def __repr__(self) -> str:
        return "\n\n".join([self.heading, *map(repr, self.tables.values())])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.heading)}</pre>" + "".join(t._repr_html_() for t in self.tables.values())

    def to_markdown(self, path: Destination = None) -> str:
        return write_text("\n".join(table.to_markdown() for table in self.tables.values()), path)

    def to_latex(self, path: Destination = None) -> str:
        return write_text("\n".join(table.to_latex() for table in self.tables.values()), path)

    def to_csv(self, path: Destination = None) -> str:
        return write_text(frame_to_csv(self.tidy(), index=False), path)
