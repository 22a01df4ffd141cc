"""Several tables under one heading."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from hte_dask.results.table import Destination, Table, write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Summary(Table):
    """`tables` maps each analysis's name to its result. It prints and exports as they do."""

    tables: dict[str, Any]

    @classmethod
    def of(cls, heading: str, tables: dict[str, Any]) -> "Summary":
        cautions = tuple(dict.fromkeys(caution for table in tables.values() for caution in table.cautions))
        return cls(title=heading, frame=pd.DataFrame(), cautions=cautions, tables=tables)

    @property
    def parts(self) -> list[Table]:
        return list(self.tables.values())

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """All the tidy tables, with the name of each row's `analysis`."""
        frames = [table.tidy(level).assign(analysis=name) for name, table in self.tables.items()]
        tidy = pd.concat(frames, ignore_index=True)
        return tidy[[*tidy.columns.drop("analysis"), "analysis"]]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The last table's plot: the groups."""
        return list(self.tables.values())[-1].plot(ax)

    def __repr__(self) -> str:
        return "\n\n".join([self.title, *map(repr, self.parts)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.title)}</pre>" + "".join(table._repr_html_() for table in self.parts)

    def to_markdown(self, path: Destination = None) -> str:
        return write_text("\n".join(table.to_markdown() for table in self.parts), path)

    def to_latex(self, path: Destination = None) -> str:
        return write_text("\n".join(table.to_latex() for table in self.parts), path)
