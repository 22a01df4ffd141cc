"""The options that analyses share."""

from typing import Any, TypedDict


class ComparisonOptions(TypedDict, total=False):
    """
    Attributes
    ----------
    arm, outcome
        One or several of the fit's arms and outcomes; by default all. Where an analysis has an outcome, it may also be
        another than the fit's.
    control
        In a fit of several arms, the one to compare the others with, in place of the fit's control.
    """

    arm: Any
    outcome: Any
    control: Any


class SubsetOptions(ComparisonOptions, total=False):
    """
    Attributes
    ----------
    subset
        The rows to analyse: a mask, positions, a 0/1 column, conditions, "train", "all", or "complete" for those
        with the outcome, the treatment and the controls. By default the training rows, or all rows when the
        analysis is not about the fit's own outcome or treatment.
    level
        That of the intervals, wherever the result is printed, plotted or exported; 0.95 by default.
    """

    subset: Any
    level: float


class OutcomeOptions(SubsetOptions, total=False):
    """
    Attributes
    ----------
    se
        "adjusted", the default, allows for correlation between folds and for few or unequal clusters.
        "published" is ensembleHTE's formula: the mean of the repetitions' HC1 or CR1 errors.
    """

    se: str


class EffectOptions(OutcomeOptions, total=False):
    """
    Attributes
    ----------
    treatment, prop_score, treated, control
        Another treatment, with its probability and the labels of its arms.
    controls
        More columns to adjust for. Labels are fixed effects, with any number of levels.
    baseline_as_control
        Whether to adjust for the predicted outcome; true by default.
    received
        False gives the effects of the offer, in a fit whose effects are those on compliers.
    """

    treatment: Any
    prop_score: Any
    treated: Any
    controls: Any
    baseline_as_control: bool
    received: bool


class CutOptions(TypedDict, total=False):
    """
    Attributes
    ----------
    group_on
        The rows that set the cuts between groups: "all", "train" or "analysis". The default, "auto", is all but those
        whose treatment is missing.
    """

    group_on: str


class GatesOptions(EffectOptions, CutOptions, total=False):
    """`EffectOptions` and `CutOptions`."""


class GavsOptions(OutcomeOptions, CutOptions, total=False):
    """`OutcomeOptions` and `CutOptions`."""


class ClanOptions(SubsetOptions, CutOptions, total=False):
    """`SubsetOptions` and `CutOptions`."""
