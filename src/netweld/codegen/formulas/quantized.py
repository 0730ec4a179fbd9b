"""The instructions for the ops of `program/quantized.py`."""

from collections.abc import Callable

from netweld.codegen.builder.values import UNSIGNED, Value, literal, overload_name, type_name
from netweld.codegen.builder.vector import VectorCode

# By lanes: the feature, and x86's conversion, which rounds ties to even by default.
_X86_NEAREST = {4: ("x86_64", "sse2.cvtps2dq"), 8: ("avx", "avx.cvt.ps2dq.256")}
# Adding this leaves no bits for a fraction.
_ROUNDER = 1.5 * 2**23


def _nearest(f: VectorCode, dtype: str, x: Value, low: Value, high: Value) -> Value:
    x = f.at_most(f.select(f.compare("ogt", x, low), x, low), high)
    feature, name = _X86_NEAREST.get(x.lanes, ("", ""))
    if f.isa.has(feature):
        name = f"llvm.x86.{name}"
    elif f.isa.has("aarch64"):
        name = f"llvm.aarch64.neon.fcvtns.{overload_name(dtype, x.lanes)}"
        name += f".{overload_name(x.dtype, x.lanes)}"
    elif f.isa.has("avx512f"):
        name = f"llvm.lrint.{overload_name(dtype, x.lanes)}.{overload_name(x.dtype, x.lanes)}"
    else:
        return f.convert("fptosi", f.sub(f.add(x, _ROUNDER), _ROUNDER), dtype)
    return f.pure(f.call_text(type_name(dtype, x.lanes), name, [x]), dtype, x.lanes, [x])


def _coded(f: VectorCode, dtype: str, number: Value, zero: Value) -> Value:
    total = number if zero.ref == "0" else f.add(number, zero)
    # Knowing that it fits lets LLVM use the packing instructions.
    return f.convert("trunc nuw" if dtype in UNSIGNED else "trunc nsw", total, dtype)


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
