"""From numbered cuts to rules in the user's own names, units and labels."""

from dataclasses import dataclass

import numpy as np

from hte_dask.base.arrays import Ints
from hte_dask.data.conditions import Condition, word_cut
from hte_dask.data.study import Study
from hte_dask.estimators.rules.grid import Grid, Path
from hte_dask.estimators.rules.rule import Rule


@dataclass(frozen=True)
class Wording:
    """Words the paths of a `grid` that was learnt on the columns `features` of the study's matrix."""

    study: Study
    features: Ints
    grid: Grid

    def plainest(self, path: Path) -> Path:
        """A lone condition says the same as its opposite: prefer "=", ">" and no "or missing"."""
        if len(path) > 1:
            return path
        above = path[0] | 1
        wants_missing = self._edge(above) is None
        return (above if self.grid.takes_missing(above) == wants_missing else above ^ 1,)

    def rule(self, path: Path) -> Rule:
        return Rule(tuple(dict.fromkeys(map(self._condition, path))))

    def _edge(self, cut: int) -> float | None:
        """None if the cut only parts the missing values from the rest."""
        column = self.grid.columns[self.grid.column_of[cut // 2]]
        at = self.grid.code_of[cut // 2] - column.offset
        return column.edges[at] if 0 <= at < len(column.edges) else None

    def _condition(self, cut: int) -> Condition:
        feature = self.features[self.grid.columns[self.grid.column_of[cut // 2]].covariate]
        study = self.study
        x = np.where(study.counted, study.X[:, feature], np.nan)
        return word_cut(study.frame, study.encoder, feature, x, self._edge(cut), cut % 2, self.grid.takes_missing(cut))
