"""The questions that a policy tree may ask, as codes for the search and as conditions for its users."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.arms import ArmRows
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError
from hte_dask.data import columns, values
from hte_dask.data.conditions import Condition, roundest_between, word_cut
from hte_dask.data.covariates import Encoder, encode_covariates, refuse_copies
from hte_dask.data.decision_tree import Fork, Leaf, Node
from hte_dask.data.study import Study
from hte_dask.forest.binning import CodedColumn, encode, learn_bins
from hte_dask.forest.policy_search import Split, Tree


@dataclass(frozen=True)
class Questions:
    """Of the analysed rows: the `frame` of the columns, its matrix `X`, and the `codes` of that, columns by rows."""

    frame: pd.DataFrame
    encoder: Encoder
    X: Floats
    columns: list[CodedColumn]
    codes: Ints

    @classmethod
    def of(cls, study: Study, rows: ArmRows, on: Any, most_bins: int) -> "Questions":
        given = columns.get_columns(study.frame, study.roles["X"] if on is None else on, "on")
        if not given:
            raise InputError("A tree needs columns to ask about. Name them with `on=`.")
        later = {name for role in ("Y", "D", "received", "event") for name in values.as_list(study.roles[role])}
        later |= {rows.outcome, rows.pairs[0].assignment.treatment}
        if named := [column.name for column in given if column.name in later]:
            raise InputError(f"`on` must be known before treatment, which {named[0]!r} is not.")
        X, encoder = (study.X, study.encoder) if on is None else encode_covariates(given)
        X = X[rows.positions]
        refuse_copies(X, encoder, np.ones(len(X), bool), {"outcome": rows.y, "treatment": rows.arm * 1.0}, "covariate")
        if not (coded := [_rounded(column, X[:, column.covariate]) for column in learn_bins(X, most_bins)]):
            raise InputError("None of the columns varies in these rows, so a tree has nothing to ask. See `on=`.")
        frame = pd.DataFrame({column.name: column.iloc[rows.positions] for column in given})
        return cls(frame, encoder, X, coded, encode(coded, X))

    def worded(self, tree: Tree, weights: Floats) -> tuple[Node, list[Mask]]:
        """The tree in the data's own terms, and the rows of each leaf."""
        members = []

        def word(node: Tree, rows: Mask) -> Node:
            share = float(weights[rows].sum() / weights.sum())
            if not isinstance(node, Split):
                members.append(rows)
                return Leaf(node, int(rows.sum()), share)
            above = self.codes[node.column] > node.code
            branches = word(node.above, rows & above), word(node.below, rows & ~above)
            return Fork((self._condition(node, 1), self._condition(node, 0)), branches, share)

        return word(tree, np.ones(len(weights), bool)), members

    def _condition(self, split: Split, above: int) -> Condition:
        column = self.columns[split.column]
        x, at = self.X[:, column.covariate], split.code - column.offset
        edge = column.edges[at] if 0 <= at < len(column.edges) else None
        or_missing = bool(np.isnan(x).any() and (column.missing_code > split.code) == above)
        return word_cut(self.frame, self.encoder, column.covariate, x, edge, above, or_missing)


def _rounded(column: CodedColumn, x: Floats) -> CodedColumn:
    """With each edge at the roundest number within half a bin, so that a rule says 30000 and not 30083."""
    ordered = np.sort(x[~np.isnan(x)])
    if len(column.edges) == np.count_nonzero(np.diff(ordered)):
        return column
    ranks, reach = np.searchsorted(ordered, column.edges, "right"), len(ordered) // (2 * len(column.edges) + 2)
    lows, highs = (ordered.take(at, mode="clip").tolist() for at in (ranks - 1 - reach, ranks + reach))
    return replace(column, edges=np.unique(list(map(roundest_between, lows, highs))))
