"""A prediction along one covariate, with the others held at typical values."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hte_dask.base.text import arms_in_brackets
from hte_dask.data import values
from hte_dask.data.covariates import Feature
from hte_dask.data.people import People
from hte_dask.data.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 60
_MOST_LEVELS = 20
_MOST_DOTS = 8


def covariate_grids(study: Study) -> dict[str, tuple[Any, list[Any]]]:
    """Each covariate's median or commonest level in training, and the values at which to draw it."""
    grids: dict[str, tuple[Any, list[Any]]] = {}
    position = {feature.covariate: at for at, feature in enumerate(study.encoder.features)}
    for name, levels in study.encoder.levels.items():
        if levels is not None:
            codes, labels = values.ordered_levels(study.frame[name])
            counts = np.bincount(codes[study.train & (codes >= 0)], minlength=len(labels))
            common = [at for at in np.argsort(-counts, kind="stable")[:_MOST_LEVELS] if counts[at]]
            grids[name] = (labels[common[0]] if common else None), [labels[at] for at in sorted(common)]
            continue
        column = np.sort(study.X[study.train, position[name]])
        column = column[~np.isnan(column)]
        points = np.unique(column)
        if len(points) > _MOST_POINTS:
            points = np.unique(column[(np.linspace(0.01, 0.99, _MOST_POINTS) * len(column)).astype(int)])
        grids[name] = (column[len(column) // 2] if len(column) else np.nan), points.tolist()
    return grids


def without_rare_points(profile: pd.DataFrame, study: Study) -> pd.DataFrame:
    """The levels that many people hold; along a line, the stretch with many people on either side."""
    people, column = People.of(study, study.train), study.frame[profile.index.name][study.train]
    if study.encoder.levels[column.name] is not None:
        codes, labels = values.labels_of(column)
        position = {values.label_key(label): at for at, label in enumerate(labels)}
        return profile[[not people.are_few(codes == position[values.label_key(at)]) for at in profile.index]]
    x = study.X[study.train, study.encoder.features.index(Feature(column.name))]
    line = profile[[not (people.are_few(x <= at) or people.are_few(x >= at)) for at in profile.index]]
    return line if len(line) > _MOST_DOTS else line.loc[[at for at in line.index if not people.are_few(x == at)]]


def draw_profile(profile: pd.DataFrame, ax: "Axes | None", quantity: str, study: Study, level: float) -> "Axes":
    """A line with a band, or dots with intervals where the covariate, which is the index, has few values."""
    from hte_dask.results import plots

    name, at = str(profile.index.name), profile.index.to_numpy()
    title = f"{quantity}{arms_in_brackets(study.arms)} by {name}, other covariates held typical"
    ylabel = f"{quantity} with {100 * level:g}% interval"
    if at.dtype.kind == "f" and len(at) > _MOST_DOTS:
        return plots.plot_band(at, profile, ax, title, name, ylabel, "-")
    ax = plots.prepare_axes(ax, title, name, ylabel)
    labels = [plots.wrap_label(values.label_text(value), 14) for value in at]
    plots.draw_intervals(ax, np.arange(len(at)), profile)
    ax.set_xticks(np.arange(len(at)), labels, rotation=90 * (len(at) > 6))
    ax.set_xlim(-0.5, len(at) - 0.5)
    return ax
