"""Several tables under one heading."""

import html
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from hte_dask.base.text import for_latex, for_markdown
from hte_dask.results.table import Destination, Table, wrapped, write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TEST = "heterogeneity_test"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Summary(Table):
    """`tables` maps each analysis's name to its result. It prints and exports as they do, under its `notes`."""

    tables: dict[str, Any]

    @classmethod
    def of(cls, heading: str, tables: dict[str, Any], *notes: str) -> "Summary":
        cautions = tuple(dict.fromkeys(caution for table in tables.values() for caution in table.cautions))
        return cls(title=heading, frame=pd.DataFrame(), notes=notes, cautions=cautions, tables=tables)

    @property
    def parts(self) -> list[Table]:
        return list(self.tables.values())

    def changed(self, change: Callable[[Table], dict[str, Any]]) -> Self:
        return replace(
            self, **change(self), tables={name: table.changed(change) for name, table in self.tables.items()}
        )

    @property
    def figure_size(self) -> tuple[float, float]:
        return self.parts[-1].figure_size

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """All the tidy tables, with the name of each row's `analysis`.

        The test of heterogeneity has no estimates, so it comes last, and with its row `any` alone.
        """
        frames = {name: table.tidy(level) for name, table in self.tables.items()}
        if TEST in frames:
            tests, several = frames.pop(TEST), len(self.tables[TEST].parts) > 1
            keys = ["arm", "outcome"] * several
            firsts = tests.drop_duplicates(keys) if several else tests.head(1)
            frames[TEST] = firsts[["term", "statistic", "p_value", *["p_adjusted"] * several, *keys]]
        tidy = pd.concat([frame.assign(analysis=name) for name, frame in frames.items()], ignore_index=True)
        return tidy[[*tidy.columns.drop("analysis"), "analysis"]]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The last table's plot: the groups."""
        return list(self.tables.values())[-1].plot(ax)

    def to_string(self, **options: Any) -> str:
        return "\n\n".join([self.title, *map(wrapped, self.notes), *(part.to_string(**options) for part in self.parts)])

    def _repr_html_(self) -> str:
        lead = [f"<pre>{html.escape(self.title)}</pre>", *(f"<p>{html.escape(note)}</p>" for note in self.notes)]
        return "".join([*lead, *(table._repr_html_() for table in self.parts)])

    def to_markdown(self, path: Destination = None, **options: Any) -> str:
        lead = [f"{for_markdown(note)}\n" for note in self.notes]
        return write_text("\n".join([*lead, *(table.to_markdown(**options) for table in self.parts)]), path)

    def to_latex(
        self, path: Destination = None, *, caption: str | None = None, label: str | None = None, **options: Any
    ) -> str:
        """One table after another. The `caption` stands before each title, and `label` gets -1, -2 and so on."""
        lead = [f"{for_latex(note)}\n" for note in self.notes]
        tables = [
            table.to_latex(
                caption=caption and f"{caption}. {table.heading}", label=label and f"{label}-{at}", **options
            )
            for at, table in enumerate(self.parts, 1)
        ]
        return write_text("\n".join([*lead, *tables]), path)
