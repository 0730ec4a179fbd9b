"""Moving and combining values across the lanes of vectors."""

from collections.abc import Callable, Sequence

from netweld.codegen.builder.values import Value
from netweld.codegen.builder.vector import VectorCode


def _bits(f: VectorCode) -> list[int]:
    return [1 << n for n in range(f.lanes.bit_length() - 1)]


def _exchanged(f: VectorCode, first: Value, second: Value, bit: int) -> tuple[Value, Value]:
    """The first one's lanes that have this bit trade places with the second's that lack it."""
    low = [f.lanes + (n ^ bit) if n & bit else n for n in range(f.lanes)]
    return f.shuffle(first, second, low), f.shuffle(first, second, [n + bit for n in low])


def transposed(f: VectorCode, square: Sequence[Value]) -> list[Value]:
    rows = list(square)
    for bit in _bits(f):
        for n in range(f.lanes):
            if not n & bit:
                rows[n], rows[n + bit] = _exchanged(f, rows[n], rows[n + bit], bit)
    return rows


def sums_of_rows(f: VectorCode, square: Sequence[Value]) -> Value:
    """Lane `n` is the sum of vector `n`. Fewer vectors, a power of two, repeat along the lanes."""
    rows = list(square)
    for bit in _bits(f):
        pairs = zip(rows[::2], rows[1::2] or rows, strict=True)
        rows = [f.add(*_exchanged(f, a, b, bit)) for a, b in pairs]
    return rows[0]


def across_lanes(f: VectorCode, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All lanes combined, in every lane."""
    for bit in _bits(f):
        vector = combine(vector, f.shuffle(vector, vector, [n ^ bit for n in range(f.lanes)]))
    return vector


def combination(f: VectorCode, factors: Sequence[float], vectors: Sequence[Value]) -> Value:
    terms = [(factor, v) for factor, v in zip(factors, vectors, strict=True) if factor]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else f.mul(total, factor)
    for factor, vector in rest:
        if abs(factor) == 1:
            total = f.add(total, vector) if factor == 1 else f.sub(total, vector)
        elif total.dtype == "float32":
            total = f.fma(vector, factor, total)
        else:
            total = (f.add if factor > 0 else f.sub)(total, f.mul(vector, abs(factor)))
    return total


def in_all_lanes(f: VectorCode, condition: Value) -> Value:
    name = f"llvm.vector.reduce.and.v{f.lanes}i1"
    return f.emit(f.call_text("i1", name, [f.splat(condition)]), "bool")
