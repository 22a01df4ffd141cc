"""Formulas such as ``y ~ x1 + x2`` and ``y ~ . - id``. They pick columns and are never evaluated."""

from collections.abc import Sequence
from typing import Any

from hte_dask.base.errors import InputError


def parse_formula(text: str, available: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The outcomes, the covariates and every name that the formula spells out; `.` is all of `available`."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser()
    try:
        context = {"__formulaic_variables_available__": list(available)}
        terms = parser.get_terms(text, context=context)
        spelt = [token.token for token in parser.get_tokens(text) if token.kind and token.kind.value == "name"]
        outcomes, covariates = _names(terms.lhs), _names(terms.rhs)
    except (FormulaicError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"Cannot read the formula {text!r}: {str(error).splitlines()[0]} "
            "Write it as y ~ x1 + x2, with `backticks` around unusual names."
        ) from error
    if not outcomes:
        raise InputError(f"The formula {text!r} must have an outcome before the ~.")
    # formulaic reads a.b as an attribute of a, so "." would bring a dotted outcome back in.
    covariates = [name for name in covariates if name not in outcomes or spelt.count(name) > 1]
    return outcomes, covariates, [name for name in spelt if name != "."]


def _names(terms: Any) -> list[str]:
    names = []
    for term in terms:
        kinds = [factor.eval_method.value for factor in term.factors]
        if kinds == ["lookup"]:
            names.append(term.factors[0].expr)
        elif kinds != ["literal"]:
            raise InputError(
                f"A formula only lists columns, so {str(term)!r} cannot be used. Add it to the data as a column."
            )
    return names
