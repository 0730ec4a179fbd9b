"""Looking bytes up in a table of 256, with the shuffles that each CPU has."""

from collections.abc import Sequence
from functools import reduce

from netweld.codegen.builder.values import Value
from netweld.codegen.builder.vector import VectorCode

_ENTRIES, _ROW = 256, 16
# By bytes: the feature, and LLVM's name for the shuffle within each 16 of them.
_X86_SHUFFLES = {
    16: ("ssse3", "ssse3.pshuf.b.128"),
    32: ("avx2", "avx2.pshuf.b"),
    64: ("avx512bw", "avx512.pshuf.b.512"),
}


def _parts(f: VectorCode, table: Value, size: int) -> list[Value]:
    places = (f.advance(table, start, "uint8") for start in range(0, _ENTRIES, size))
    return [f.load_wide(place, "uint8", size) for place in places]


def _call(f: VectorCode, name: str, *operands: Value) -> Value:
    text = f.call_text(operands[0].type, f"llvm.{name}", operands)
    return f.pure(text, "uint8", operands[0].lanes, operands)


def _by_halves(f: VectorCode, table: Value, codes: Value) -> Value:
    a, b, c, d = _parts(f, table, codes.lanes)
    low, high = (_call(f, "x86.avx512.vpermi2var.qi.512", x, codes, y) for x, y in ((a, b), (c, d)))
    return f.select(f.compare("slt", codes, 0), high, low)


def _by_rows(f: VectorCode, table: Value, codes: Value) -> Value:
    """Each row of the table answers for its own 16 codes, and gives zero for the others."""
    spread, found = [n % _ROW for n in range(codes.lanes)], []
    for number, row in enumerate(_parts(f, table, _ROW)):
        places = f.intrinsic("uadd.sat", f.op("xor", codes, number * _ROW), 128 - _ROW)
        name = f"x86.{_X86_SHUFFLES[codes.lanes][1]}"
        found.append(_call(f, name, f.shuffle(row, row, spread), places))
    return reduce(lambda left, right: f.op("or", left, right), found)


def _by_quarters(f: VectorCode, table: Value, codes: Value) -> Value:
    rows, found = _parts(f, table, _ROW), codes
    for first in range(0, len(rows), 4):
        places = f.sub(codes, first * _ROW)
        found = _call(f, "aarch64.neon.tbx4.v16i8", found, *rows[first : first + 4], places)
    return found


def _one_by_one(f: VectorCode, table: Value, codes: Value) -> Value:
    offsets = f.convert("zext", codes, "int32")
    if not codes.lanes:
        return f.load(
            f.advance(table, f.index(f.widened(offsets, "int64")), "uint8"), "uint8", vector=False
        )
    return f.load(f.spread(table, offsets, "uint8"), "uint8")


def looked_up(f: VectorCode, table: Value, dtype: str, codes: Sequence[Value]) -> list[Value]:
    """For up to four vectors of bytes, which together fill a register."""
    lanes, size = f.lanes, 4 * f.lanes
    if size == 64 and f.isa.has("avx512vbmi"):
        find = _by_halves
    elif f.isa.has(_X86_SHUFFLES[size][0]):
        find = _by_rows
    elif size == _ROW and f.isa.has("aarch64"):
        find = _by_quarters
    else:
        find = _one_by_one
    if find is _one_by_one or not any(each.lanes for each in codes):
        return [f.widened(_one_by_one(f, table, each), dtype) for each in codes]
    a, b, c, d = ([f.splat(each) for each in codes] * 4)[:4]
    halves = (f.shuffle(x, y, range(2 * lanes)) for x, y in ((a, b), (c, d)))
    found = f.widened(find(f, table, f.shuffle(next(halves), next(halves), range(size))), dtype)
    return [f.shuffle(found, found, range(n * lanes, (n + 1) * lanes)) for n in range(len(codes))]
