"""Choosing among a study's arms and outcomes."""

from typing import Any

from hte_dask.base.errors import InputError, listing
from hte_dask.data import columns, values
from hte_dask.data.study import Study


def _find_arm(study: Study, known: list[str], given: Any, argument: str) -> str:
    column = study.frame[study.roles["D"]]
    if (text := " + ".join(map(values.label_text, values.as_list(given)))) in known:
        return text
    labels = values.ordered_levels(column)[1]
    found = " + ".join(labels[at] for each in values.find_levels(column, labels, values.as_list(given)) for at in each)
    if found not in known:
        raise InputError(f"`{argument}` is {given!r}, but this fit has the arms {listing(known, 12)}.")
    return found


def find_arms(study: Study, given: Any, control: Any) -> tuple[list[str], str]:
    """The labels of the `given` arms, by default all but the `control`; and that of the control."""
    if study.arms is None:
        raise InputError("This fit predicts an outcome, so it has no arms to choose from.")
    known = [study.arms[0], *study.treated_arms]
    control = known[0] if control is None else _find_arm(study, known, control, "control")
    if given is None:
        return [arm for arm in known if arm != control], control
    arms = list(dict.fromkeys(_find_arm(study, known, each, "arm") for each in values.as_list(given)))
    if control in arms or not arms:
        raise InputError(f"`arm` must name arms other than the control, {control!r}; it is {given!r}.")
    return arms, control


def find_outcome(study: Study, given: Any) -> str:
    """The fitted outcome that `given` names."""
    if given is None and len(study.outcomes) > 1:
        raise InputError(f"This fit has the outcomes {listing(study.outcomes, 12)}. Choose one with `outcome=`.")
    name = study.outcomes[0] if given is None else columns.get_column(study.frame, given, "outcome").name
    if name not in study.outcomes:
        raise InputError(f"`outcome` is {name!r}, but this fit is of {listing(study.outcomes, 12)}.")
    return str(name)


def position_of(study: Study, outcome: str, arm: str) -> int | None:
    """That of a comparison among the study's `parts`; None for the control, whose effect is zero."""
    arms = study.treated_arms
    return study.outcomes.index(outcome) * len(arms) + arms.index(arm) if arm in arms else None


def one_comparison(study: Study, arm: Any, outcome: Any, control: Any) -> tuple[str, str, str]:
    """The outcome, the arm and the control that the arguments leave."""
    if study.arms is None and arm is None and control is None:
        return find_outcome(study, outcome), "", ""
    arms, control = find_arms(study, arm, control)
    if len(arms) > 1:
        raise InputError(f"This fit has the arms {listing(arms, 12)}. Choose one with `arm=`.")
    return find_outcome(study, outcome), arms[0], control
