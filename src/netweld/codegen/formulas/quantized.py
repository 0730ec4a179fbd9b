"""The instructions for the ops of `program/quantized.py`."""

from collections.abc import Callable, Sequence

from netweld.codegen.builder.values import UNSIGNED, Value, literal, overload_name, type_name
from netweld.codegen.builder.vector import VectorCode

# By lanes: the feature, and x86's conversion, which rounds ties to even by default.
_X86_NEAREST = {4: ("x86_64", "sse2.cvtps2dq"), 8: ("avx", "avx.cvt.ps2dq.256")}
# Adding this leaves no bits for a fraction.
_ROUNDER = 1.5 * 2**23
# x86 narrows this many vectors at once, with saturation. By lanes: the feature, and LLVM's name.
PACKED_VECTORS = 4
_X86_PACKS = {
    4: ("x86_64", "sse2.{}.128"),
    8: ("avx2", "avx2.{}"),
    16: ("avx512bw", "avx512.{}.512"),
}


def _nearest(f: VectorCode, dtype: str, x: Value, low: Value, high: Value) -> Value:
    return _rounded(f, f.at_most(f.select(f.compare("ogt", x, low), x, low), high), dtype)


def _rounded(f: VectorCode, x: Value, dtype: str = "int32") -> Value:
    """On x86, a vector's NaN or a number too large gives the lowest integer."""
    operands = [x]
    feature, name = _X86_NEAREST.get(x.lanes, ("", ""))
    if f.isa.has(feature):
        name = f"llvm.x86.{name}"
    elif f.isa.has("aarch64"):
        name = f"llvm.aarch64.neon.fcvtns.{overload_name(dtype, x.lanes)}"
        name += f".{overload_name(x.dtype, x.lanes)}"
    elif f.isa.has("avx512f") and x.lanes == 16:
        name, as_usual = "llvm.x86.avx512.mask.cvtps2dq.512", literal(4, "int32")
        operands += [f.filled(0, dtype), literal(-1, "int16"), as_usual]
    elif f.isa.has("avx512f"):
        name = f"llvm.lrint.{overload_name(dtype, x.lanes)}.{overload_name(x.dtype, x.lanes)}"
    else:
        return f.convert("fptosi", f.sub(f.add(x, _ROUNDER), _ROUNDER), dtype)
    return f.pure(f.call_text(type_name(dtype, x.lanes), name, operands), dtype, x.lanes, [x])


def _coded(f: VectorCode, dtype: str, number: Value, zero: Value) -> Value:
    total = number if zero.ref == "0" else f.add(number, zero)
    # Knowing that it fits lets LLVM use the packing instructions.
    return f.convert("trunc nuw" if dtype in UNSIGNED else "trunc nsw", total, dtype)


def can_pack(f: VectorCode) -> bool:
    return f.isa.has(_X86_PACKS[f.lanes][0])


def packed(
    f: VectorCode, dtype: str, steps: Sequence[Value], low: float, high: float, zero: float
) -> list[Value]:
    """The 8-bit codes of up to `PACKED_VECTORS` vectors. Saturation stands in for most bounds."""

    def narrowed(name: str, narrow: str, first: Value, second: Value) -> Value:
        name, lanes = "llvm.x86." + _X86_PACKS[f.lanes][1].format(name), 2 * first.lanes
        text = f.call_text(type_name(narrow, lanes), name, [first, second])
        return f.pure(text, narrow, lanes, [first, second])

    numbers = [_rounded(f, f.at_most(f.splat(x), high)) for x in steps]
    a, b, c, d = (numbers * PACKED_VECTORS)[:PACKED_VECTORS]
    halves = [narrowed("packssdw", "int16", *pair) for pair in ((a, b), (c, d))]
    halves = [f.intrinsic("sadd.sat", half, zero) for half in halves] if zero else halves
    codes = narrowed("packuswb" if dtype in UNSIGNED else "packsswb", dtype, *halves)
    if low + zero > (0 if dtype in UNSIGNED else -128):
        codes = f.at_least(codes, low + zero)
    # Each 128 bits now hold one word of each vector.
    words, each = f.reinterpreted(codes, "int32"), f.lanes // PACKED_VECTORS
    order = [n % each * PACKED_VECTORS + n // each for n in range(f.lanes)]
    codes = f.reinterpreted(f.shuffle(words, words, order), dtype)
    return [
        f.shuffle(codes, codes, range(n * f.lanes, (n + 1) * f.lanes)) for n in range(len(steps))
    ]


def centred(f: VectorCode, dtype: str, codes: Value, zero: Value) -> Value:
    number = f.widened(codes, "int32" if dtype == "float32" else dtype)
    if zero.is_literal and not zero.lanes:
        zero = literal(int(zero.ref), number.dtype)
    elif number.dtype != zero.dtype:
        zero = f.convert("trunc", zero, number.dtype)
    return f.widened(number if zero.ref == "0" else f.sub(number, zero), dtype)


CONVERSIONS: dict[str, Callable[..., Value]] = {
    "nearest": _nearest,
    "coded": _coded,
    "centred": centred,
}
