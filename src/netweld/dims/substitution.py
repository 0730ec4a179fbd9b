"""Replacing symbols, and simplifying what results."""

from collections.abc import Callable, Mapping
from functools import reduce

from netweld.dims.dim import Dim, Size, from_terms, product
from netweld.dims.division import floor_div
from netweld.dims.extrema import broadcast, maximum, minimum
from netweld.dims.floats import map_sizes, truncate_float32
from netweld.dims.polynomial import Atom

_BUILDERS: dict[str, Callable[[Size, Size], Size]] = {
    "floor": floor_div,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def substitute(size: Size, replacements: Mapping[str, Size]) -> Size:
    """The size with every named symbol replaced, all at once."""
    memo: dict[Atom, Size] = {}

    def in_size(size: Size) -> Size:
        if not isinstance(size, Dim) or not any(name in replacements for name in size.symbols):
            return size
        total: Size = 0
        for monomial, factor in size.terms:
            for part in monomial:
                if part not in memo:
                    memo[part] = in_atom(part)
            total = total + product(memo[part] for part in monomial) * factor
        return total

    def in_atom(part: Atom) -> Size:
        if not any(name in replacements for name in part.symbols):
            return from_terms({(part,): 1})
        if part.kind == "symbol":
            return replacements[part.args[0]]
        if part.kind == "float32":
            return truncate_float32(map_sizes(part.args[0], in_size))
        return reduce(_BUILDERS[part.kind], map(in_size, part.args))

    return in_size(size)
