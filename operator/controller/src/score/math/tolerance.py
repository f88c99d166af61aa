"""When two numbers are equal. The library's own rule is absolute, so all small numbers pass it."""

import re
from decimal import Decimal
from typing import Any

from math_verify import grader, parser
from sympy import Expr, Float, UnevaluatedExpr

# What is lost in storing a number as a double.
NOISE = 5e-16
# A decimal that is right to six places must also have five significant digits right.
PLACES, RELATIVE = 6, 5e-5
# With this many digits, it may stand for a fraction or a root of any size.
DIGITS = 6
WORKING_DIGITS = 40

library_rule = grader.sympy_numeric_eq


def is_rounding(decimal: Any, exact: Any) -> bool:
    """Whether `decimal` is `exact` to as many digits as it has, as 33.3333 is 100/3."""
    if not decimal.is_Float or exact.has(Float) or exact.is_integer:
        return False
    written = Decimal(repr(float(decimal))).normalize()
    digits = len(written.as_tuple().digits)
    half_a_unit = Float(10) ** (written.adjusted() - digits + 1) / 2
    return digits >= DIGITS and bool(abs(decimal - exact).evalf(WORKING_DIGITS) < half_a_unit)


def is_close(a: Any, b: Any) -> bool:
    x, y = a.evalf(WORKING_DIGITS), b.evalf(WORKING_DIGITS)
    gap, size = abs(x - y), max(abs(x), abs(y))
    agrees = gap <= 10**-PLACES / 2 or x.round(PLACES) == y.round(PLACES)
    if gap <= NOISE * size or (agrees and gap <= RELATIVE * size):
        return True
    return is_rounding(a, b) or is_rounding(b, a)


def has_same_terms(a: Any, b: Any) -> bool:
    """Whether the coefficients agree, each for its own size."""
    first, second = (it.evalf(WORKING_DIGITS).as_coefficients_dict() for it in (a, b))
    pairs = ((first.get(term, 0), second.get(term, 0)) for term in {*first, *second})
    return all(abs(x - y) <= 2 * NOISE * max(abs(x), abs(y)) for x, y in pairs)


def numeric_eq(a: Any, b: Any, *settings: int) -> bool:
    """If this says no, the library goes on to compare the two exactly."""
    if not all(isinstance(it, Expr) and not it.is_Matrix for it in (a, b)):
        return bool(library_rule(a, b, *settings))
    x, y = grader.safe_sympy_doit(a), grader.safe_sympy_doit(b)
    if (a.has(Float) or b.has(Float)) and all(it.is_number and it.is_finite for it in (x, y)):
        return is_close(x, y)
    if not library_rule(a, b, *settings):
        return False
    # That is how it holds a percentage, and it lets 9% stand for 9.
    is_percentage = a.has(UnevaluatedExpr) or b.has(UnevaluatedExpr)
    if is_percentage or x == y:
        return True
    if x.is_number and y.is_number and not (x.is_zero or y.is_zero):
        return bool(abs((x / y).evalf(WORKING_DIGITS) - 1) < 1e-30)
    return has_same_terms(x, y)


def install() -> None:
    """The library has no settings for these. It calls its rule for each part of a set or matrix."""
    grader.sympy_numeric_eq = numeric_eq
    # It would take the i of `2i` for a real variable, and so for another than that of `2 i`.
    parser.should_treat_as_complex = lambda latex: grader.should_treat_as_complex(
        re.sub(r"(?<=\d)i\b", " i", latex)
    )
