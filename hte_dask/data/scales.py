"""What a set of value labels says: which codes are answers, what they count as, and which arm is the control."""

import re
import unicodedata
from collections.abc import Mapping

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.data.codebook import YES_NO, label_text

# The patterns below are matched with `_plain` text.
_YES_NO = YES_NO | dict.fromkeys(("si", "sim", "oui", "ja"), 1.0) | dict.fromkeys(("non", "nao", "nein", "nee"), 0.0)
_NO_ANSWER = re.compile(
    r"\b(do(es|id)? ?n[o']?t (know|remember|recall|apply)|can(no|')?t (say|choose|remember|tell)|prefer(red|s)? not"
    r"|not (applicable|asked|answered|ascertained|available|known|stated|reported|recorded|specified|in universe)"
    r"|no (answer|data|information|opinion|reply)|non-? ?response|inapplicable|unknown|refus(ed?|al)\b(?! (to|the) )"
    r"|(refused|declined) to (answer|say)|no (sabe|contesta|responde|aplica)|ne sai[st] pas|nao (sabe|respondeu)"
    r"|weiss nicht|keine angabe|trifft nicht zu|verweigert)"
    r"|^(missing|missing (value|data)s?|system missing|dk|dk/\w+|n/?a|niu|iap|nsp|ns/n[cr]|skip(ped)?|blank)$"
)
_TOP_CODED = re.compile(r"top-? ?cod|bottom-? ?cod")
_CONTROL = re.compile(
    r"placebo|\b(controls?|ctrl|comparison|comparator|sham|usual|standard|wait(ing)?[- ]?list|vehicle|saline"
    r"|un(treated|exposed|vaccinated)|temoin|kontroll\w*|controle)\b"
)
_WITHOUT = re.compile(rf"{_CONTROL.pattern}|\b(no|not|never|without|non\w*)\b")
_TREATED = re.compile(r"\b(treat(ed|ments?)?|drug|intervention|active|experimental|exposed|vaccin\w+|program(me)?)\b")
# Codes that surveys reserve for non-response, such as 8, 97, 999, 9998 and 77.
_RESERVED = re.compile(r"[789]|9+\d|9+(\.9+)?|([5-8])\2+")


def is_categorical(labels: Mapping[float, str], values: Floats) -> bool:
    """Whether the codes name categories, as opposed to measuring something with a few values labelled."""
    unlabelled = np.setdiff1d(values, list(labels))
    scale = sorted(labels.keys() - codes_apart(labels, values))
    strays = [code for code in unlabelled[:100].tolist() if not _is_reserved(code) or len(scale) < 2]
    if _yes_and_no(labels) is not None:
        return len(strays) < 10
    if not scale or (set(scale) <= {0, 1} and np.isin(values, (0, 1)).all()):
        # As labels, an arm that is coded the other way round cannot be taken for its number.
        zero, one = (_plain(labels.get(code, ""), code) for code in (0, 1))
        return control_is_one(labels) and bool(_CONTROL.search(one) or _TREATED.search(zero))
    between = bool(((unlabelled > scale[0]) & (unlabelled < scale[-1])).any())
    return len(unlabelled) < 100 and len(strays) * (4 if between else 1) + between < len(scale)


def meanings(labels: Mapping[float, str]) -> dict[float, float]:
    """The number that each code of a categorical column counts as. Codes that stand apart count as none.

    An empty label marks a code that occurs without one.
    """
    if (answers := _yes_and_no(labels)) is not None:
        return answers
    apart = codes_apart(labels, np.empty(0))
    scale = {code: label for code, label in labels.items() if code not in apart}
    # Stata's `encode` numbers the texts "10" and "20" as 1 and 2.
    spelt = all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in scale.values())
    return {code: float(label) if spelt else code for code, label in scale.items()}


def codes_apart(labels: Mapping[float, str], values: Floats) -> set[float]:
    """The labelled codes that are no point of the scale, by their words or by where they lie among `values`."""
    apart = {code for code, label in labels.items() if _NO_ANSWER.search(_plain(label, code))}
    rest = sorted(labels.keys() - apart)
    suspects = {code for code in rest if not _states_value(code, labels[code])}
    measured = np.setdiff1d(values, list(labels))
    if len(measured) > len(rest) or (len(measured) and len(rest) <= 2):
        low, high = measured[0], measured[-1]
        return apart | {
            code
            for code in suspects
            if (code < 0 <= low)
            or (_is_reserved(code) and (abs(code) > 9 or code > high + 2 or code < low - 2))
            or code > high + 3 * max(high - low, 5)
        }
    points = sorted({*rest, *measured.tolist()})
    negative, scale = [code for code in points if code < 0], [code for code in points if code >= 0]
    for at in range(2, len(scale)):
        gap, steps = scale[at] - scale[at - 1], np.diff(scale[:at])
        # A lone 7 is more likely the days of a week.
        reserved = gap > steps.max() and all(map(_is_reserved, scale[at:])) and max(labels) > 7
        if reserved or (at > 2 and steps.max() == 1 and gap > 3 * at):
            apart |= suspects.intersection(scale[at:])
            scale = scale[:at]
            break
    # A scale from -2 to 2 is symmetric; negative codes for non-response are not.
    while negative and scale and -negative[0] != scale[-1]:
        apart |= suspects & {negative.pop(0)}
    return apart


def control_is_one(labels: Mapping[float, str]) -> bool:
    """Whether the labels of a 0/1 treatment suggest that it is coded the other way round."""
    zero, one = (_plain(labels.get(code, ""), code) for code in (0, 1))
    if _WITHOUT.search(zero):
        only_one_is_placebo = "placebo" in one and "placebo" not in zero
        return only_one_is_placebo or bool(_TREATED.search(zero) and not _WITHOUT.match(zero) and _CONTROL.search(one))
    return bool(_WITHOUT.search(one) or (_TREATED.search(zero) and not _TREATED.search(one)))


def yes_or_no(label: str, code: float) -> float | None:
    return _YES_NO.get(_plain(label, code))


def _yes_and_no(labels: Mapping[float, str]) -> dict[float, float] | None:
    """Yes as 1 and no as 0, unless the two are points of a longer, rising scale such as no, somewhat, yes."""
    answers = {code: answer for code, label in labels.items() if (answer := yes_or_no(label, code)) is not None}
    yes, no = ([code for code in answers if answers[code] == answer] for answer in (1, 0))
    if not (yes and no):
        return None
    others = {code for code, label in labels.items() if label} - answers.keys() - codes_apart(labels, np.empty(0))
    rising = any(max(no) < code < min(yes) for code in others) or (others and (no, yes) == ([0], [1]))
    return None if rising else answers


def _is_reserved(code: float) -> bool:
    return code < 0 or bool(_RESERVED.fullmatch(label_text(code)))


def _states_value(code: float, label: str) -> bool:
    """As in "99 or more"."""
    text = _plain(label, code)
    return label_text(abs(code)) in re.findall(r"\d+(?:\.\d+)?", text.replace(",", "")) or bool(_TOP_CODED.search(text))


def _plain(label: str, code: float) -> str:
    """In lower case, without accents, and without the code that `numlabel` puts in front, as in "1. Yes"."""
    letters = unicodedata.normalize("NFKD", label.casefold().replace("’", "'").replace("´", "'").replace("_", " "))
    text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    number = re.escape(label_text(code))
    return re.sub(rf"^[\[(]?{number}(\s*[.:=)\]-]\s*|\s+(?=(yes|no)$))(?=[^\W\d])", "", text).strip()
