"""min, max and broadcast: flattened, ordered, and without operands that cannot win."""

from collections.abc import Iterable
from functools import lru_cache

from netweld.dims.dim import Dim, Size, atom
from netweld.dims.division import can_equal
from netweld.dims.polynomial import Kind, as_atom
from netweld.dims.ranges import bounds


def minimum(left: Size, right: Size) -> Size:
    if isinstance(left, Dim) or isinstance(right, Dim):
        return _extremum("min", left, right)
    return min(left, right)


def maximum(left: Size, right: Size) -> Size:
    if isinstance(left, Dim) or isinstance(right, Dim):
        return _extremum("max", left, right)
    return max(left, right)


def broadcast(left: Size, right: Size) -> Size:
    """The size of an axis on which the two meet, given that they are equal or one is 1."""
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    never_one = [size for size in (left, right) if not can_equal(size, 1)]
    if never_one:
        return min(never_one, key=lambda size: (isinstance(size, Dim), _order(size)))
    if bounds(left)[0] >= 1 and bounds(right)[0] >= 1:
        return maximum(left, right)
    return atom("broadcast", *_flattened("broadcast", (left, right)))


def _order(size: Size) -> tuple[object, ...]:
    if isinstance(size, Dim):
        return 0, size.weight, sorted(size.symbols), size.digest
    return 1, size


def _flattened(kind: Kind, operands: Iterable[Size]) -> list[Size]:
    flat: set[Size] = set()
    for operand in operands:
        inner = as_atom(operand)
        flat.update(inner.args if inner and inner.kind == kind else [operand])
    return sorted(flat, key=_order)


@lru_cache(maxsize=4096)
def _extremum(kind: Kind, left: Size, right: Size) -> Size:
    def beats(one: Size, other: Size) -> bool:
        return bounds(one - other if kind == "max" else other - one)[0] >= 0

    kept: list[Size] = []
    for operand in _flattened(kind, (left, right)):
        if not any(beats(other, operand) for other in kept):
            kept = [*(other for other in kept if not beats(operand, other)), operand]
    return kept[0] if len(kept) == 1 else atom(kind, *kept)
