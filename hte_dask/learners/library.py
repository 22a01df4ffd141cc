"""From a library's name, or a list of names and estimators, to the Super Learner's members."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from hte_dask.base.errors import InputError, unknown_name
from hte_dask.learners import bases, registry
from hte_dask.learners.super_learner import GlmMember, LearnerMember, Member

_DEFAULT = ("glm", "stepwise", "quadratic")
LIBRARIES = {
    "default": _DEFAULT,
    "smooth": (*_DEFAULT, "gam", "bayesglm"),
    "flexible": (*_DEFAULT, "gam", "lasso", "forest"),
}
_GLMS = {
    member.name: member
    for member in (
        GlmMember("glm", bases.main_effects),
        GlmMember("stepwise", bases.main_effects, stepwise=True),
        GlmMember("interaction", bases.interactions),
        GlmMember("quadratic", partial(bases.interactions, squares=True)),
        GlmMember("gam", bases.splines),
        GlmMember("bayesglm", bases.main_effects, weak_prior=True),
    )
}
_PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    "lasso": ("glmnet", {"l1_ratio": 1.0}),
    "forest": ("grf", {"n_trees": 200}),
}


def library_algorithms(library: Any, *, for_propensity: bool = False) -> list[Any]:
    """The names and estimators in `library`: a library's name, one learner, or a list of either.

    For the propensity the named libraries leave out the squares, which drive it to 0 or 1 in a covariate's
    tails and so give a few rows huge weights.
    """
    swaps = {"quadratic": "interaction"} if for_propensity else {}
    algorithms: list[Any] = []
    known = [*LIBRARIES, *_GLMS, *_PRESETS, *registry.NAMES]
    for entry in library if isinstance(library, list | tuple) else [library]:
        if not isinstance(entry, str):
            algorithms.append(entry)
        elif entry in known or (entry[:1].isupper() and entry.isidentifier() and entry.lower() not in known):
            names = [swaps.get(name, name) for name in LIBRARIES[entry]] if entry in LIBRARIES else [entry]
            algorithms += [name for name in names if name not in algorithms]
        else:
            raise unknown_name("library or learner", entry, known)
    if not algorithms:
        raise InputError("The library is empty. Name at least one learner, such as 'glm'.")
    return algorithms


def make_members(
    algorithms: list[Any], learner_params: Mapping[str, Mapping[str, Any]], *, binary: bool
) -> list[Member]:
    """One checked member per algorithm. A name that repeats gets a number."""
    members, seen = [], Counter[str]()
    for algorithm in algorithms:
        name = registry.learner_name(algorithm)
        member = _member(algorithm, name, learner_params.get(name, {}), binary)
        seen[name] += 1
        members.append(member if seen[name] == 1 else replace(member, name=f"{name}_{seen[name]}"))
    return members


def _member(algorithm: Any, name: str, params: Mapping[str, Any], binary: bool) -> Member:
    if name in _GLMS:
        if params:
            raise InputError(f"The learner {name!r} has no parameters. Remove it from `learner_params`.")
        return _GLMS[name]
    algorithm, preset = _PRESETS.get(name, (algorithm, {}))
    by_name = {registry.learner_name(algorithm): {**preset, **params}}
    return LearnerMember(name, registry.make_learners([algorithm], by_name, binary=binary)[0])
