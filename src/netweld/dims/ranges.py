"""The least and greatest value that a formula can take."""

import math
from collections.abc import Callable

from netweld.dims.polynomial import Atom, Formula, Polynomial

Interval = tuple[float, float]

_MOST_EXPANSIONS = 4


def bounds(size: Formula) -> Interval:
    """Integers, or infinities, that enclose the size. They need not be reached."""
    if not isinstance(size, Polynomial):
        return size, size
    if size.cached_bounds is None:
        size.cached_bounds = _expanded(size, _MOST_EXPANSIONS)
    return size.cached_bounds


def _times(left: Interval, right: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _floor(value: float, divisor: float) -> float:
    return value if math.isinf(value) else value // divisor


def _symbol_bounds(name: str, low: int, high: int | None) -> Interval:
    return low, math.inf if high is None else high


def _floor_bounds(numerator: Formula, divisor: Formula) -> Interval:
    low, high = bounds(numerator)
    if isinstance(divisor, int):
        return _floor(low, divisor), _floor(high, divisor)
    least, _ = bounds(divisor)
    if low >= 0 and least >= 0:
        return 0, _floor(high, max(least, 1))
    largest = max(-low, high)
    return -largest, largest


def _min_bounds(*operands: Formula) -> Interval:
    lows, highs = zip(*map(bounds, operands), strict=True)
    return min(lows), min(highs)


def _max_bounds(*operands: Formula) -> Interval:
    lows, highs = zip(*map(bounds, operands), strict=True)
    return max(lows), max(highs)


_ATOM_BOUNDS: dict[str, Callable[..., Interval]] = {
    "symbol": _symbol_bounds,
    "floor": _floor_bounds,
    "min": _min_bounds,
    "max": _max_bounds,
    "broadcast": lambda *operands: (0, max(0, _max_bounds(*operands)[1])),
    "float32": lambda formula: (0 if _never_negative(formula) else -math.inf, math.inf),
}


def _never_negative(formula: object) -> bool:
    if isinstance(formula, tuple):
        return formula[0] != "sub" and all(map(_never_negative, formula[1:]))
    assert isinstance(formula, int | float | Polynomial)
    return (bounds(formula)[0] if isinstance(formula, Polynomial) else formula) >= 0


def _term_by_term(size: Polynomial) -> Interval:
    low: float = 0
    high: float = 0
    for monomial, factor in size.terms:
        term: Interval = (factor, factor)
        for part in monomial:
            term = _times(term, _ATOM_BOUNDS[part.kind](*part.args))
        low, high = low + term[0], high + term[1]
    return low, high


def _expanded(size: Formula, budget: int) -> Interval:
    """Term by term, h - h // 2 looks unbounded. Opening an atom lets its symbols cancel."""
    if not isinstance(size, Polynomial):
        return size, size
    low, high = _term_by_term(size)
    found = _entangled_atom(size) if budget else None
    if found is None:
        return low, high
    part, factor = found
    others = size - size.from_terms({(part,): factor})
    if part.kind == "floor":
        numerator, divisor = part.args
        scaled = _expanded(others * divisor + numerator * factor, budget - 1)
        remainder = _times((-factor, -factor), (0, divisor - 1))
        tight_low = -_floor(-(scaled[0] + remainder[0]), divisor)
        tight_high = _floor(scaled[1] + remainder[1], divisor)
    else:
        cases = [_expanded(others + operand * factor, budget - 1) for operand in part.args]
        pick = min if (part.kind == "min") == (factor > 0) else max
        tight_low, tight_high = pick(case[0] for case in cases), pick(case[1] for case in cases)
    return max(low, tight_low), min(high, tight_high)


def _entangled_atom(size: Polynomial) -> tuple[Atom, int] | None:
    """The largest linear floor, min or max that shares a symbol with another term."""
    candidates = [
        (monomial[0], factor)
        for monomial, factor in size.terms
        if len(monomial) == 1
        and _can_open(monomial[0])
        and any(
            other is not monomial and not monomial[0].symbols.isdisjoint(part.symbols)
            for other, _ in size.terms
            for part in other
        )
    ]
    return max(candidates, key=lambda candidate: candidate[0].weight, default=None)


def _can_open(part: Atom) -> bool:
    if part.kind == "floor":
        return isinstance(part.args[1], int)
    return part.kind in ("min", "max") and len(part.args) <= 3
