"""exp, log, erf, tanh and others as vector arithmetic: LLVM's own become scalar library calls.

The coefficients are minimax fits of relative error, or Taylor's. NaN passes through every function.
"""

import math
from collections.abc import Sequence

from netweld.codegen.builder.values import Value, literal
from netweld.codegen.builder.vector import VectorCode

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23

_EXP = (1.0, 1.0, 0.499999935, 0.166665207, 0.0416683874, 0.00836871007, 0.00138146132)
_ERF_LIMIT = 3.92
_ERF_ABOVE = (1.12837915, 0.190407052, 0.0527488054, 0.00376564339, 0.000284883546, 2.0500857e-06)
_ERF_BELOW = (1.0, 0.502076597, 0.114109358, 0.0149692693, 0.00116254234, 3.80917416e-05)
_TANH_LIMIT = 9.02
_TANH_ABOVE = (1.0, 0.133797191, 0.0034940359, 2.05835019e-05, 1.33190977e-08)
_TANH_BELOW = (1.0, 0.467130343, 0.0258710784, 0.000328309497, 7.76203059e-07)
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(5))
_COS = tuple((-1) ** n / math.factorial(2 * n) for n in range(6))
# The binary digits of 1 / (2 pi), from 64 places before the point.
_TURN_WORDS = (0, 0x28BE60DB9391054A, 0x7F09D5F47D4D3770, 0x36D8A5664F10E410)


def polynomial(f: VectorCode, coefficients: Sequence[float], x: Value) -> Value:
    total = literal(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = f.fma(total, x, coefficient)
    return total


def _times_power_of_two(f: VectorCode, x: Value, power: Value, rounded: Value) -> Value:
    if "avx512f" in f.isa.features and x.lanes:
        every_lane, default_rounding = "i16 -1", "i32 4"
        name = "llvm.x86.avx512.mask.scalef.ps.512"
        f.declarations[f"declare {x.type} @{name}({x.type}, {x.type}, {x.type}, i16, i32)"] = None
        text = f"call {x.type} @{name}({x}, {power}, {x}, {every_lane}, {default_rounding})"
        return f.pure(text, "float32", x.lanes, (x, power))
    # In two halves, so that results near overflow and denormal ones come out right.
    rounder_bits = 0x4B400000
    exponent = f.op("sub", f.convert("bitcast", rounded, "int32"), rounder_bits)
    half = f.op("ashr", exponent, 1)
    for part in (half, f.op("sub", exponent, half)):
        x = f.mul(x, f.convert("bitcast", f.op("shl", f.op("add", part, 127), 23), "float32"))
    return x


def exp(f: VectorCode, x: Value) -> Value:
    x = f.at_most(f.at_least(x, -105.0), 89.0)
    rounded = f.fma(x, 1 / math.log(2), _ROUNDER)
    power = f.sub(rounded, _ROUNDER)
    rest = f.fma(power, -_LN2_LOW, f.fma(power, -_LN2_HIGH, x))
    return _times_power_of_two(f, polynomial(f, _EXP, rest), power, rounded)


def sigmoid(f: VectorCode, x: Value) -> Value:
    """Beside 1, an exponential need not be denormal, so one shift makes its power of two."""
    x = f.at_most(f.at_least(x, -89.0), 20.0)
    rounded = f.fma(x, -1 / math.log(2), _ROUNDER + 127)
    power = f.sub(rounded, _ROUNDER + 127)
    rest = f.fma(power, _LN2_LOW, f.fma(power, _LN2_HIGH, x))
    scale = f.convert("bitcast", f.op("shl", f.convert("bitcast", rounded, "int32"), 23), "float32")
    mirrored = [coefficient * (-1) ** n for n, coefficient in enumerate(_EXP)]
    return f.div(1.0, f.fma(polynomial(f, mirrored, rest), scale, 1.0))


def log(f: VectorCode, x: Value) -> Value:
    denormal = f.compare("olt", x, 2.0**-126)
    bits = f.convert("bitcast", f.select(denormal, f.mul(x, 2.0**24), x), "int32")
    root_half_bits = 0x3F3504F3
    exponent = f.op("ashr", f.op("sub", bits, root_half_bits), 23)
    mantissa = f.convert("bitcast", f.op("sub", bits, f.op("shl", exponent, 23)), "float32")
    power = f.convert("sitofp", exponent, "float32")
    power = f.select(denormal, f.sub(power, 24.0), power)
    ratio = f.div(f.sub(mantissa, 1.0), f.add(mantissa, 1.0))
    series = polynomial(f, [2 / odd for odd in (1, 3, 5, 7, 9)], f.mul(ratio, ratio))
    # With one constant for log(2), Floor(Log(x) / Log(2)) steps where it does in other runtimes.
    value = f.fma(power, math.log(2), f.mul(ratio, series))
    value = f.select(f.compare("oeq", x, math.inf), math.inf, value)
    value = f.select(f.compare("oeq", x, 0.0), -math.inf, value)
    return f.select(f.compare("ult", x, 0.0), math.nan, value)


def _saturating(
    f: VectorCode, x: Value, limit: float, above: Sequence[float], below: Sequence[float]
) -> Value:
    """An odd function that is exactly 1 from `limit` on.

    Only the square is clamped: past the limit the quotient grows with x, and the last clamp
    takes over.
    """
    square = f.at_most(f.mul(x, x), limit * limit)
    ratio = f.div(polynomial(f, above, square), polynomial(f, below, square))
    return f.at_most(f.at_least(f.mul(x, ratio), -1.0), 1.0)


def erf(f: VectorCode, x: Value) -> Value:
    return _saturating(f, x, _ERF_LIMIT, _ERF_ABOVE, _ERF_BELOW)


def tanh(f: VectorCode, x: Value) -> Value:
    return _saturating(f, x, _TANH_LIMIT, _TANH_ABOVE, _TANH_BELOW)


def _turns(f: VectorCode, size: Value) -> Value:
    """The fraction of `size / (2 pi)`, in units of 2**-64. Integers keep it right for any size."""
    bits = f.convert("zext", f.convert("bitcast", size, "int32"), "int64")
    mantissa = f.op("or", f.op("and", bits, 2**23 - 1), 2**23)
    skipped = f.op("add", f.op("lshr", bits, 23), 64 - 127 - 23)
    high, low = (literal(word, "int64") for word in _TURN_WORDS[:2])
    for word in (1, 2):
        further = f.compare("sge", skipped, 64 * word)
        high = f.select(further, _TURN_WORDS[word], high)
        low = f.select(further, _TURN_WORDS[word + 1], low)
    return f.op("mul", mantissa, f.intrinsic("fshl", high, low, skipped))


def _wave(f: VectorCode, size: Value, quarters_ahead: int) -> Value:
    """The sine of a number that is not negative, some quarter turns further on."""
    turns = _turns(f, size)

    def digits(shift: str, value: Value, places: int) -> Value:
        return f.convert("trunc", f.op(shift, value, places), "int32")

    rest = f.op("shl", turns, 2)
    coarse = f.convert("sitofp", digits("ashr", rest, 40), "float32")
    fine = f.convert("sitofp", f.op("and", digits("lshr", rest, 16), 2**24 - 1), "float32")
    small = f.compare("olt", size, math.pi / 4)
    angle = f.select(small, size, f.mul(f.fma(fine, 2.0**-24, coarse), math.pi / 2**25))
    quarter = f.select(small, 0, digits("lshr", f.op("add", turns, 2**61), 62))
    quarter, square = f.op("add", quarter, quarters_ahead), f.mul(angle, angle)
    odd, below = (f.compare("ne", f.op("and", quarter, bit), 0) for bit in (1, 2))
    sine = f.fma(f.mul(angle, square), polynomial(f, _SIN[1:], square), angle)
    value = f.select(odd, polynomial(f, _COS, square), sine)
    value = f.select(below, f.mul(value, -1.0), value)
    return f.select(f.compare("olt", size, math.inf), value, math.nan)


def sin(f: VectorCode, x: Value) -> Value:
    return f.mul(_wave(f, f.intrinsic("fabs", x), 0), f.intrinsic("copysign", 1.0, x))


def cos(f: VectorCode, x: Value) -> Value:
    return _wave(f, f.intrinsic("fabs", x), 1)
