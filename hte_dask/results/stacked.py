"""One analysis of several arms or outcomes, as one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, listing
from hte_dask.data.values import label_key, label_text
from hte_dask.results.latex import Grid
from hte_dask.results.remarks import attributed, merged
from hte_dask.results.result import Result
from hte_dask.results.table import FIGURE_SIZE, Table
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.testing import holm, romano_wolf

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Influence(NamedTuple):
    """Clusters by terms, and the code of each cluster in the whole study."""

    values: Floats
    clusters: Ints


def influence_of(estimate: Estimate, design: Design, positions: Ints) -> Influence | None:
    """That of an `estimate` from the rows at these `positions`, which have this `design`."""
    return None if estimate.influence is None else Influence(estimate.influence, design.cluster_codes(positions))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JointResult(Result):
    """A result whose `influence` tells how its estimates go with those of other arms and outcomes."""

    influence: Influence | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Stacked(Table):
    """The `results` of each comparison. `frame` has a row for each, with its `arm` and `outcome`."""

    results: tuple[Any, ...]

    @classmethod
    def of(cls, results: Sequence[Table], keys: pd.DataFrame, title: str, **fields: Any) -> Self:
        """Adjusts the p-values of each term for the number of `results` that have it."""
        results, method = _with_adjusted(results)
        return cls(
            title=title,
            frame=keys,
            results=tuple(results),
            level=results[0].level,
            labels=results[0].labels,
            **_remarks(results, keys, method),
            **fields,
        )

    @property
    def keys(self) -> pd.DataFrame:
        return self.frame

    @property
    def parts(self) -> list[Table]:
        return list(self.results)

    def select(self, **wanted: Any) -> Any:
        """The result of one comparison, such as ``select(arm="cash", outcome="income")``."""
        chosen = self.frame
        for name, value in wanted.items():
            if value is not None and name in chosen:
                chosen = chosen[chosen[name].map(label_key) == label_key(label_text(value))]
        if len(chosen) != 1 or wanted.keys() - set(self.frame):
            choices = "; ".join(f"`{name}=` {listing(column.unique(), 12)}" for name, column in self.frame.items())
            raise InputError(f"Choose one comparison with {choices}.")
        return self.results[chosen.index[0]]

    def changed(self, change: Callable[[Table], dict[str, Any]]) -> Self:
        return replace(self, **change(self), results=tuple(result.changed(change) for result in self.results))

    def for_sharing(self) -> Self:
        results = tuple(result.for_sharing() for result in self.results)
        method = [note for note in self.notes if note.startswith(_ADJUSTED)]
        return replace(self, results=results, **_remarks(results, self.frame, method))

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """The comparisons' tidy tables, with `arm`, `outcome` and `p_adjusted`."""
        return self._joined([result.tidy(level) for result in self.results])

    def display(self) -> pd.DataFrame:
        shown = self._joined([result.display() for result in self.results]).fillna("")
        varying = [name for name in self.frame if self.frame[name].nunique() > 1][::-1]
        return shown[[*varying, *shown.columns.drop(self.frame.columns)]]

    def grid(self, digits: int | None = None) -> Grid:
        """Each comparison's rows, under its name."""
        grids = [result.grid(digits) for result in self.results]
        left = {name: side for grid in grids for name, side in zip(grid.header, grid.left, strict=True)}
        rows: list[list[str]] = []
        headings = {}
        for grid, name in zip(grids, self.names, strict=True):
            headings[len(rows)] = name
            rows += [[dict(zip(grid.header, row, strict=True)).get(each, "") for each in left] for row in grid.rows]
        return Grid(list(left), rows, list(left.values()), headings=headings)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each comparison's own plot, in a panel of the space that `ax` has."""
        from hte_dask.results.plots import plot_panels

        if not hasattr(self.results[0], "plot"):
            raise InputError("This table has no plot.")
        # Sorted groups of one outcome are compared by eye, so they share a scale.
        scales = self.frame["outcome"].tolist() if any(getattr(self.results[0], "groups", ())) else None
        return plot_panels(self.results, self.names, scales, ax, self._panels_across, self.figure_size)

    @property
    def names(self) -> list[str]:
        """What tells each comparison from the others."""
        keys = self._labelled_keys
        varying = [name for name in keys if keys[name].nunique() > 1] or list(keys)
        return keys[varying].agg(", ".join, axis="columns").tolist()

    @property
    def footnotes(self) -> tuple[str, ...]:
        shown = "p adjusted" in self.results[0].display()
        method = [note for note in self.notes if note.startswith(_ADJUSTED) and shown]
        return (*method, *merged(self._labelled_keys, [result.footnotes for result in self.results]))

    @property
    def figure_size(self) -> tuple[float, float]:
        width, height = np.max([result.figure_size for result in self.results], axis=0)
        across, scale = self._panels_across, (0.62, 0.8) if width == FIGURE_SIZE[0] else (1, 1)
        return across * width * scale[0], -(-len(self.results) // across) * height * scale[1]

    @property
    def _panels_across(self) -> int:
        if self.results[0].figure_size[0] > FIGURE_SIZE[0]:
            return 1
        return 3 if len(self.results) % 3 == 0 and self.frame.iloc[:, 0].nunique() != 2 else 2

    @property
    def _labelled_keys(self) -> pd.DataFrame:
        spell = {name: self.labels.arm_in_words if name == "arm" else self.labels for name in self.frame}
        return pd.DataFrame({name: column.map(spell[name]) for name, column in self.frame.items()})

    def _joined(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        keyed = zip(frames, self.frame.to_dict("records"), strict=True)
        return pd.concat([frame.assign(**key) for frame, key in keyed], ignore_index=True)


_ADJUSTED = "p adjusted allows for all"


def _with_adjusted(results: Sequence[Any]) -> tuple[list[Any], list[str]]:
    """The results with `p_adjusted`, and the note on how it was found."""
    frames, lead = [result.tidy() for result in results], f"{_ADJUSTED} {len(results)} comparisons"
    if not all("p_value" in frame for frame in frames):
        return list(results), []
    if all(hasattr(result, "among") for result in results):
        return [result.among(len(results)) for result in results], [f"{lead} too, by Bonferroni's rule."]
    tests = pd.concat(
        [frame.assign(nth=frame.groupby("term").cumcount()) for frame in frames], keys=range(len(frames))
    ).assign(p_adjusted=np.nan)
    influences = [getattr(result, "influence", None) for result in results]
    joint = all(influence is not None for influence in influences)
    for _, alike in tests.groupby(["term", "nth"]):
        p = alike["p_value"].to_numpy()
        tests.loc[alike.index, "p_adjusted"] = (
            romano_wolf(p, _correlation(influences, alike.index)) if joint else holm(p)
        )
    adjusted = [
        replace(result, frame=result.frame.assign(p_adjusted=tests["p_adjusted"][at].to_numpy()))
        for at, result in enumerate(results)
    ]
    return adjusted, [f"{lead} within each term, by the step-down of {'Romano and Wolf' if joint else 'Holm'}."]


def _correlation(influences: Sequence[Any], places: pd.Index) -> Floats:
    """That of the estimates at the `places`, each of which is a result and a row of its table."""
    aligned = np.zeros((len(places), max(influence.clusters[-1] for influence in influences) + 1))
    for own, (at, row) in zip(aligned, places, strict=True):
        own[influences[at].clusters] = np.nan_to_num(influences[at].values[:, row])
        own /= np.linalg.norm(own) or 1
    correlation = aligned @ aligned.T
    np.fill_diagonal(correlation, 1)
    return correlation


def _remarks(results: Sequence[Table], keys: pd.DataFrame, method: list[str]) -> dict[str, Any]:
    return {
        "notes": (*method, *attributed(keys, [result.notes for result in results])),
        "cautions": attributed(keys, [result.cautions for result in results]),
    }
