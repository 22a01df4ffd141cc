"""A printed rule says exactly which rows it holds for."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hte_dask.data.arguments import load_study
from hte_dask.estimators.rules.grid import Grid
from hte_dask.estimators.rules.wording import Wording


def every_rule(column):
    """The rule of each cut that parts the rows of `column`, with the rows that the search takes it to hold for."""
    frame = pd.DataFrame({"x": column}).assign(y=lambda rows: np.arange(len(rows)) + 0.123)
    study = load_study("y", X="x", data=frame)
    grid = Grid.learn(study.X)
    wording = Wording(study, np.arange(study.X.shape[1]), grid)
    cuts = [(cut,) for cut in range(2 * len(grid.code_of))]
    return frame, [(wording.rule(cut), grid.holds(cut)) for cut in cuts if 0 < grid.holds(cut).mean() < 1]


def texts(column):
    return {str(rule) for rule, _ in every_rule(column)[1]}


def read_literally(text, column):
    if "is " in text:
        return column.isna() == (text == "x is missing")
    _, relation, value, *rest = text.strip("()").split()
    compare = {">": column.gt, "<=": column.le, "=": column.eq, "!=": column.ne}[relation]
    return compare(float(value) if column.dtype.kind == "f" else value).where(column.notna(), bool(rest))


@given(
    st.lists(st.none() | st.floats(-1e9, 1e9), min_size=3, max_size=12).map(lambda cells: pd.Series(cells, dtype=float))
    | st.lists(st.sampled_from([None, 0, 1]), min_size=3, max_size=9).map(lambda cells: pd.Series(cells, dtype=float))
    | st.lists(st.sampled_from([None, "a", "b", "c"]), min_size=3, max_size=9).map(pd.Series)
)
def test_text_object_and_search_agree(column):
    frame, rules = every_rule(column)
    for rule, mask in rules:
        assert rule.holds(frame).tolist() == read_literally(str(rule), column).tolist() == mask.tolist()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([0, 1, 1], {"x = 0", "x = 1"}),
        (["Yes", "no", "Yes"], {"x = Yes", "x = no"}),
        ([True, False, True], {"x = True", "x = False"}),
        (["male", "female", "male"], {"x = male", "x = female"}),
        (["1", "2", "3"], {"x <= 1", "x > 1", "x <= 2", "x > 2"}),
        ([38.2, 41.7, 41.7], {"x <= 40", "x > 40"}),
        (pd.to_datetime(["2024-03-01 00:00", "2024-03-02 09:30"]), {"x <= 2024-03-02", "x > 2024-03-02"}),
        (["2024-03-01", "2024-03-02"], {"x = 2024-03-01", "x = 2024-03-02"}),
        (pd.to_timedelta([3, 3.5], unit="D"), {"x <= 3 days", "x > 3 days"}),
        ([2.0, None, 2.0], {"x is missing", "x is not missing"}),
    ],
)
def test_conditions_are_in_the_users_terms(column, expected):
    assert texts(column) == expected


@pytest.mark.parametrize("levels", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_new_levels_and_gaps_are_read_literally(levels):
    new = pd.DataFrame({"x": ["a", "unseen", None]})
    for rule, _ in every_rule([*levels, None])[1]:
        assert rule.holds(new).tolist() == read_literally(str(rule), new["x"]).tolist()
