"""The options of `cre`, checked."""

from typing import Any, Literal

from pydantic import Field

from hte_dask.base.errors import InputError
from hte_dask.base.options import Options


class CreOptions(Options):
    """`cre` documents each of these and holds its default."""

    ratio_dis: float = Field(gt=0, lt=1)
    ite_method: Literal["aipw", "cf", "bart", "slearner", "tlearner", "xlearner", "tpoisson"]
    learner_ps: Any
    learner_y: Any
    learner_params: dict[str, dict[str, Any]] | None
    n_folds: int = Field(ge=2, le=100)
    ntrees: int = Field(ge=1, le=100_000)
    max_depth: int = Field(ge=1, le=6)
    node_size: int = Field(ge=1)
    max_rules: int = Field(ge=1, le=2_000)
    t_decay: float = Field(ge=0, allow_inf_nan=False)
    t_ext: float = Field(ge=0, lt=0.5)
    t_corr: float = Field(gt=0, le=1)
    stability_selection: Literal["vanilla", "error_control", "no"]
    cutoff: float = Field(gt=0, le=1)
    pfer: float = Field(gt=0, allow_inf_nan=False)
    B: int = Field(ge=1, le=100_000)
    subsample: float = Field(gt=0, le=1)
    refine: bool
    t_pvalue: float = Field(gt=0, le=1)
    bootstrap: int = Field(ge=0, le=1_000_000)

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        if 0 < self.bootstrap < 20:
            raise InputError(
                f"`bootstrap` is a number of resamples, at least 20 and better 500, not {given['bootstrap']!r}."
            )
        if self.stability_selection == "error_control":
            self.rules_per_subsample(self.max_rules)

    def rules_per_subsample(self, n_candidates: int) -> int:
        """The largest q whose bound on false selections, q² / ((2 cutoff - 1) candidates), is within `pfer`."""
        pair = f"`cutoff`={self.cutoff:g} with `pfer`={self.pfer:g} is impossible"
        if self.cutoff <= 0.5:
            raise InputError(f"{pair}: error control needs a `cutoff` above 0.5.")
        if self.subsample > 0.5:
            raise InputError(f"Error control needs a `subsample` of at most 0.5, not {self.subsample:g}.")
        room = (2 * self.cutoff - 1) * n_candidates
        count = int((self.pfer * room) ** 0.5 + 1e-9)
        if count == 0 and self.pfer < 1:
            raise InputError(
                f"{pair}: among {n_candidates} candidate rule(s), no subsample could select even one. "
                f"Raise `pfer` to {min(1.005 / room, 1):.3g} or more, or raise `cutoff`."
            )
        # With one rule per subsample, at most one reaches the cutoff, which any `pfer` from 1 allows.
        return max(count, 1)
