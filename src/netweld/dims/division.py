"""Floor division in canonical form. Dividing by zero gives zero."""

import math
import operator
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import TypeVar

from netweld.dims.polynomial import Formula, Monomial, Polynomial, constant_term, terms_of
from netweld.dims.ranges import bounds

_P = TypeVar("_P", bound=Polynomial)

_LONGEST_DIVISION = 256


def floor_div(numerator: int | _P, divisor: int | _P) -> int | _P:
    if divisor == 0 or numerator == 0:
        return 0
    if not isinstance(numerator, Polynomial):
        numerator = operator.index(numerator)
    if isinstance(divisor, Polynomial):
        return _by_formula(numerator, divisor)
    divisor = operator.index(divisor)
    if isinstance(numerator, int):
        return numerator // divisor
    return _by_constant(numerator, divisor) if divisor > 0 else floor_div(-numerator, -divisor)


def ceil_div(numerator: int | _P, divisor: int | _P) -> int | _P:
    if type(numerator) is type(divisor) is int and divisor:
        return -(-numerator // divisor)
    if bounds(divisor)[0] >= 0:
        return floor_div(numerator + divisor - 1, divisor)
    return -floor_div(-numerator, divisor)


@lru_cache(maxsize=4096)
def _by_constant(numerator: _P, divisor: int) -> int | _P:
    whole = _each_factor(numerator, operator.floordiv, divisor)
    rest = _each_factor(numerator, operator.mod, divisor)
    return whole if isinstance(rest, int) else whole + _reduced(rest, divisor)


def _each_factor(size: _P, operation: Callable[[int, int], int], operand: int) -> int | _P:
    return size.from_terms({part: operation(factor, operand) for part, factor in size.terms})


def _reduced(numerator: _P, divisor: int) -> int | _P:
    """The quotient, where every coefficient is already below the divisor."""
    common = math.gcd(divisor, *(factor for monomial, factor in numerator.terms if monomial))
    if common > 1:
        return floor_div(_each_factor(numerator, operator.floordiv, common), divisor // common)
    if divisor > 2 and all(factor == divisor - 1 for part, factor in numerator.terms if part):
        # Padding by -n % 8 then reads 8 * ((n + 7) // 8), as rounding up does anywhere else.
        return -floor_div(divisor - 1 - numerator, divisor)
    for monomial, factor in numerator.terms:
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == "floor":
            inner, inner_divisor = monomial[0].args
            if isinstance(inner_divisor, int):
                others = numerator - numerator.from_terms({monomial: 1})
                return floor_div(inner + others * inner_divisor, inner_divisor * divisor)
    low, high = bounds(numerator)
    if high - low < divisor and low // divisor == high // divisor:
        return int(low // divisor)
    return numerator.from_atom("floor", numerator, divisor)


@lru_cache(maxsize=4096)
def _by_formula(numerator: int | _P, divisor: _P) -> int | _P:
    common, *reduced = cancel_common_factor(numerator, divisor)
    if common != 1:
        return floor_div(*reduced)
    content = math.gcd(*(factor for _, factor in divisor.terms))
    quotient = _exact_quotient(numerator, divisor, content)
    if quotient is not None:
        return floor_div(quotient, content)
    if bounds(numerator)[0] >= 0 and bounds(divisor - numerator)[0] > 0:
        return 0
    return divisor.from_atom("floor", numerator, divisor)


def cancel_common_factor(left: int | _P, right: int | _P) -> tuple[int | _P, int | _P, int | _P]:
    """The product that divides every term of both, and what is left of each. One is not 0."""
    terms = (*terms_of(left), *terms_of(right))
    shared = tuple(reduce(operator.and_, (Counter(monomial) for monomial, _ in terms)).elements())
    common = math.gcd(*(factor for _, factor in terms))
    formula = left if isinstance(left, Polynomial) else right
    factor = formula.from_terms({shared: common}) if isinstance(formula, Polynomial) else common
    return factor, _cancel(left, shared, common), _cancel(right, shared, common)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def _cancel(size: int | _P, shared: Monomial, common: int) -> int | _P:
    if not isinstance(size, Polynomial):
        return size // common
    return size.from_terms(
        {_without(monomial, shared) or (): factor // common for monomial, factor in terms_of(size)}
    )


def _exact_quotient(numerator: int | _P, multiple: _P, content: int) -> int | _P | None:
    """Long division by `multiple / content`; None if it leaves a remainder."""
    divisor = _cancel(multiple, (), content)
    leading, leading_factor = terms_of(divisor)[0]
    quotient: int | _P = 0
    for _ in range(_LONGEST_DIVISION):
        if numerator == 0:
            return quotient
        monomial, factor = terms_of(numerator)[0]
        rest = _without(monomial, leading)
        if rest is None or factor % leading_factor:
            return None
        step = multiple.from_terms({rest: factor // leading_factor})
        quotient, numerator = quotient + step, numerator - step * divisor
    return None


def can_equal(size: Formula, constant: int) -> bool:
    """False if bounds or divisibility rule the value out, as for 2 * n and 1."""
    low, high = bounds(size)
    step = math.gcd(*(factor for monomial, factor in terms_of(size) if monomial))
    return low <= constant <= high and (step == 0 or (constant - constant_term(size)) % step == 0)
