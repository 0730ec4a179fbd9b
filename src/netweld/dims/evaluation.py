"""Formulas to numbers."""

from collections.abc import Callable, Mapping

from netweld.dims.dim import Dim, Size
from netweld.dims.floats import map_sizes, truncate_float32
from netweld.dims.polynomial import Atom
from netweld.errors import InputError

_OPERATIONS: dict[str, Callable[..., int]] = {
    "floor": lambda numerator, divisor: numerator // divisor if divisor else 0,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: max(sizes) if min(sizes) > 0 else 0,
}


class Evaluator:
    """Evaluates many formulas for one assignment of the symbols, each shared part once."""

    def __init__(self, env: Mapping[str, int]) -> None:
        self.env = env
        self._memo: dict[Dim | Atom, int] = {}

    def __call__(self, size: Size) -> int:
        if not isinstance(size, Dim):
            return size
        memo = self._memo
        total = memo.get(size)
        if total is None:
            total = 0
            for monomial, term in size.terms:
                for part in monomial:
                    value = memo.get(part)
                    if value is None:
                        value = memo[part] = self._atom(part)
                    term *= value
                total += term
            memo[size] = total
        return total

    def _atom(self, part: Atom) -> int:
        if part.kind == "symbol":
            if part.args[0] not in self.env:
                raise InputError(f"the size of {part.args[0]!r} is not known")
            return int(self.env[part.args[0]])
        if part.kind == "float32":
            return self(truncate_float32(map_sizes(part.args[0], self)))
        return _OPERATIONS[part.kind](*map(self, part.args))


def evaluate(size: Size, env: Mapping[str, int]) -> int:
    return Evaluator(env)(size)
