"""A kernel support vector machine that estimates means."""

from typing import Self

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.kernel_approximation import Nystroem
from sklearn.svm import LinearSVR

from hte_dask.base.arrays import Floats


class KernelSVR(RegressorMixin, BaseEstimator):
    """Support vector regression with a squared loss, on a Nystroem approximation of the kernel.

    The usual absolute loss estimates medians, which are zero for a rare outcome, and its exact solver
    takes time quadratic in the rows. `gamma` defaults to 0.25 over the number of columns.
    """

    def __init__(
        self,
        C: float = 0.25,
        epsilon: float = 0.0,
        kernel: str = "rbf",
        gamma: float | None = None,
        n_components: int = 150,
        random_state: int | None = None,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.kernel = kernel
        self.gamma = gamma
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        gamma = self.gamma or 0.25 / X.shape[1]
        self.features_ = Nystroem(
            self.kernel, gamma=gamma, n_components=self.n_components, random_state=self.random_state
        )
        # The primal solver draws no random numbers; the dual one shares a generator between threads.
        self.machine_ = LinearSVR(C=self.C, epsilon=self.epsilon, loss="squared_epsilon_insensitive", dual=False)
        self.machine_.fit(self.features_.fit_transform(X), y, sample_weight)
        return self

    def predict(self, X: Floats) -> Floats:
        return self.machine_.predict(self.features_.transform(X))
