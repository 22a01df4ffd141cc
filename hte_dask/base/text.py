"""Numbers as text, and users' text made harmless for each place that we write it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau"
# Signs that pdfLaTeX cannot set as text without a package.
_MATHEMATICS = {
    **{chr(ord("α") + at): f"\\{name}" for at, name in enumerate(_GREEK.split()) if name != "-"},
    **{"φ": r"\phi", "χ": r"\chi", "ψ": r"\psi", "ω": r"\omega", "Δ": r"\Delta", "−": "-", "²": "^2", "³": "^3"},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "×": r"\times", "∞": r"\infty"},
}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\N{NO-BREAK SPACE}": "~",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: f"${command}$" for sign, command in _MATHEMATICS.items()},
}


def format_number(value: float, digits: int | None = None) -> str:
    """With `digits` decimals, or else about four significant digits, and separators in large numbers."""
    if math.isnan(value):
        return "n/a"
    if digits is not None:
        return f"{value:z,.{digits}f}"
    if value == 0 or not 1e-6 <= abs(value) < 1e15:
        return f"{value + 0:.3g}"
    decimals = 3 - math.floor(math.log10(abs(value))) - (abs(value) < 1)
    return f"{value:,.{max(decimals, 0)}f}"


def format_p(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def p_in_words(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {format_p(value)}"


def with_minus_signs(numbers: str) -> str:
    """And with the sign for infinity."""
    return re.sub(r"-(?=\d|inf)", "−", numbers).replace("inf", "∞")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(label: str) -> str:
    """A label of several words would otherwise run into its sentence."""
    return f"“{label}”" if " " in label else label


def in_words(items: Sequence[str], last: str = "and") -> str:
    """As a sentence lists them: a, b and c."""
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def arms_in_brackets(arms: tuple[str, str] | None) -> str:
    """The (control, treated) labels for a title, unless they are just 0 and 1."""
    return "" if arms is None or arms == ("0", "1") else f" ({arms[1]} against {arms[0]})"


def for_terminal(text: str) -> str:
    """Spell out control characters, which could move the cursor or recolour the screen."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(character, character) for character in for_terminal(text)))


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", for_terminal(text)).replace("&", "&amp;").replace("<", "&lt;")


def for_spreadsheet(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r]|\s*[-=+@]", cell) else cell


def for_plot(text: object) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return for_terminal(str(text)).replace("$", r"\$")


def numbered(names: Iterable[str]) -> list[str]:
    """The names, with _2, _3 and so on after those that repeat."""
    seen: Counter[str] = Counter()
    found = []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return found
