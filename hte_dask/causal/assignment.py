"""Checks that treatment was assigned with the probabilities that the analysis assumes."""

import numpy as np
from scipy import special

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.data.study import Study
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.stats.regression import cluster_influence, gram_inverse, least_squares

# Both must be passed: a difference that is surely there, and large enough to bias the answer.
_SIGNIFICANCE = 1e-4
_SIZE = 0.05


def known_propensity(study: Study) -> Floats:
    """`prop_score`, or else the treated share of the training rows."""
    assert study.d is not None
    return np.full(len(study.y), study.d[study.train].mean()) if study.p is None else study.p


def check_assignment(study: Study) -> None:
    """Refuse a trial whose treatment plainly does not follow its stated or assumed probabilities."""
    assert study.d is not None
    rows = study.train
    d, clusters = study.d[rows], study.train_clusters
    if study.p is None:
        require_constant_assignment(study.X[rows], d, clusters, study.roles["D"])
    else:
        require_matching_share(d, study.p[rows], clusters)


def require_constant_assignment(X: Floats, d: Floats, clusters: Ints | None, name: object) -> None:
    if not X.size:
        return
    X = Preprocessor.fit(X)(X)
    X -= X.mean(axis=0)
    residual = d - d.mean()
    spread = (X @ least_squares(X, residual)).std()
    if spread > _SIZE and _score_test(X * residual[:, None], clusters) < _SIGNIFICANCE:
        raise InputError(
            f"The covariates predict the treatment {name!r} (joint p < {_SIGNIFICANCE:g}; fitted probabilities "
            f"have a standard deviation of {spread:.2f}), so one probability for all would bias the answer. "
            "Give each row's known probability of treatment as `prop_score`."
        )


def require_matching_share(d: Floats, p: Floats, clusters: Ints | None) -> None:
    # A far stricter level, because a user who knows the design has no way round this refusal.
    if abs(d.mean() - p.mean()) > _SIZE and _score_test((d - p)[:, None], clusters) < _SIGNIFICANCE**2:
        raise InputError(
            f"`prop_score` averages {p.mean():.3f}, but {d.mean():.3f} of the rows used are treated, which chance "
            "cannot explain. It must be the probability of treatment among these rows; with several arms, that "
            "of the treated arm divided by the sum of the two arms compared."
        )


def _score_test(scores: Floats, clusters: Ints | None) -> float:
    """The p-value that the columns have mean zero. Unlike a Wald test, few clusters cannot inflate it."""
    scores = cluster_influence(scores, clusters)
    inverse, null_space, _ = gram_inverse(scores.T @ scores)
    total = scores.sum(axis=0)
    return float(special.chdtrc(len(total) - null_space.shape[1], total @ inverse @ total))
