"""A fit: a study, and where its repetitions are kept."""

import html
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hte_dask.data import limits
from hte_dask.data.study import Study
from hte_dask.engine.reducers import Reduction, Step, reduce_repetitions
from hte_dask.ensemble.records import Repetition, Unusable
from hte_dask.errors import InputError, StoreError
from hte_dask.report.text import for_terminal
from hte_dask.store.schema import Analysis
from hte_dask.store.slots import Slot
from hte_dask.store.store import Store

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hte_dask.report.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Repeated out-of-fold predictions. It holds none of them in memory; each analysis reads them in turn."""

    study: Study
    analysis: Analysis
    slots: Sequence[Slot]
    n_cores: int | None = None
    client: Any = None
    # The options as given, since a store cannot keep the Python objects among them.
    objects: dict[str, Any] = field(default_factory=dict)

    @property
    def M(self) -> int:
        """The number of repetitions, finished or not."""
        return len(self.slots)

    @property
    def K(self) -> int:
        return self.analysis.n_folds

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(slot.key.seed for slot in self.slots))

    @property
    def seed(self) -> int:
        return self.slots[0].key.seed

    @property
    def stores(self) -> list[Store]:
        return list({store.path: store for slot in self.slots for store, _ in slot.copies}.values())

    @property
    def store(self) -> Path:
        """The path of the store, or of the first one in a combined fit."""
        return self.slots[0].copies[0][0].path

    @property
    def predicts_effects(self) -> bool:
        return self.study.d is not None

    def reduce(self, steps: Sequence[Step]) -> Reduction:
        """Run `steps` on every sound repetition, reading each once."""
        client = self.client if getattr(self.client, "status", None) == "running" else None
        reduction = reduce_repetitions(steps, self.slots, self.analysis.n_units, self.n_cores, client)
        _report_unusable(reduction.unusable, self.M)
        return reduction

    def summary(self, **options: Any) -> "Summary":
        """See `hte_dask.summary`."""
        from hte_dask.analysis.summary import summary

        return summary(self, **options)

    def tidy(self) -> pd.DataFrame:
        return self.summary().tidy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        return self.summary().plot(ax)

    def describe(self) -> list[str]:
        """The design, a sentence per line."""
        options, roles = self.analysis.options, self.study.roles
        seeds = ", ".join(map(str, self.seeds[:5])) + ", ..." * (len(self.seeds) > 5)
        lines = [
            *self.study.account().split("\n"),
            f"{self.M:,} repetition(s) of {self.K} folds, seed {seeds}.",
        ]
        if options is None:
            return [*lines, "The predictions were computed elsewhere."]
        method = f"Learners {', '.join(self.analysis.learners)}; {options['ensemble_strategy']} weights"
        if self.predicts_effects:
            source = "the treated share" if roles["prop_score"] is None else repr(roles["prop_score"])
            method += f"; {options['metalearner'].upper()}-learner; probability of treatment: {source}"
        return [*lines, method + "."]

    def __repr__(self) -> str:
        title = "Ensemble of predicted " + ("effects" if self.predicts_effects else "outcomes")
        return "\n".join([title, *(f"  {for_terminal(line)}" for line in self.describe())])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def require_fit(fit: Any) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(f"Expected a fit, such as from ensemble_hte or open_fit, not {type(fit).__name__}.")
    return fit


def ite(fit: Fit, repetitions: int | Sequence[int] | slice | None = None) -> pd.DataFrame:
    """Each row's predicted effect (or outcome), one column per finished repetition, on the caller's index.

    `repetitions` picks columns, counting from 0. Analyse them one at a time, as `gates` does: inference on
    their average over repetitions is not valid.
    """
    slots = require_fit(fit).slots
    try:
        columns = np.atleast_1d(np.arange(len(slots))[slice(None) if repetitions is None else repetitions])
    except IndexError:
        raise InputError(f"`repetitions` must be positions from 0 to {len(slots) - 1}, not {repetitions!r}.") from None
    n_rows = fit.analysis.n_units
    limits.check_memory("That table", 8 * n_rows * len(columns), "Pick fewer with `repetitions=`.")
    table, unusable = np.empty((len(columns), n_rows)), []
    kept: list[int] = []
    for column in columns.tolist():
        found = slots[column].read()
        if isinstance(found, Repetition):
            table[len(kept)] = found.ite
            kept.append(column)
        else:
            unusable.append(found)
    _report_unusable(unusable, len(columns))
    names = pd.Index(kept, name="repetition")
    return pd.DataFrame(table[: len(kept)].T, index=fit.study.frame.index, columns=names, copy=False)


def damage_report(unusable: Sequence[Unusable], remedy: str = "Running the analysis again repairs them.") -> str:
    """A sentence that names the damaged repetitions; empty if there are none."""
    damaged = [f"repetition {found.key.number} ({found.damage})" for found in unusable if found.damage]
    if not damaged:
        return ""
    more = f" and {len(damaged) - 5:,} more" * (len(damaged) > 5)
    return f"Damaged and left out: {', '.join(damaged[:5])}{more}. {remedy}"


def _report_unusable(unusable: Sequence[Unusable], n_asked: int) -> None:
    damage = damage_report(unusable)
    if unusable and len(unusable) == n_asked:
        raise StoreError(damage or "None of these repetitions has finished. Run the analysis again to compute them.")
    if damage:
        warnings.warn(damage, stacklevel=3)
