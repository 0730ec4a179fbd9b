"""What both attention kernels do between the two products."""

import math

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas import transcendental
from netweld.program.attention import Heads

# The largest score starts from here. From minus infinity, a hidden row would turn to NaN.
LOWEST = -3.4028234663852886e38

# A minimax fit of 2**x from -1/2 to 1/2, good to 1e-7.
_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151273, 0.00132647273)
# Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


def weight(f: Function, score: Value, largest: Value) -> Value:
    """exp(score - largest), which needs no care for overflow. It is zero from -88 down."""
    gap = f.at_least(f.sub(score, largest), -88.0)
    rounded = f.fma(gap, 1 / math.log(2), _ROUNDER)
    rest = f.fma(gap, 1 / math.log(2), f.sub(_ROUNDER, rounded))
    power = f.convert("bitcast", f.op("shl", f.convert("bitcast", rounded, "int32"), 23), "float32")
    return f.mul(transcendental.polynomial(f, _EXP2, rest), power)


def capped(f: Function, heads: Heads, score: Value) -> Value:
    if not heads.softcap:
        return score
    return f.mul(transcendental.tanh(f, f.mul(score, 1 / heads.softcap)), heads.softcap)


def normalizer(f: Function, heads: Heads, total: Value) -> Value:
    """The factor for a sum of values whose weights add up to `total`."""
    return f.select(f.compare("oeq", total, 0.0), heads.unseen, f.div(1.0, total))


class Visible:
    """The keys that the queries of one sample can see, whatever the mask says."""

    def __init__(self, f: Function, heads: Heads, sample: Int) -> None:
        self.f, self.reach = f, heads.reach
        self.keys, self.offset = f.size(heads.key.shape[2]), f.size(heads.reach.offset)
        if heads.reach.lengths is not None:
            given = f.index(f.read(heads.reach.lengths, Point([sample], None)))
            length = f.maximum(f.minimum(given, 1 << 62), 0)
            self.keys = f.minimum(length, self.keys)
            self.offset = length - f.size(heads.query.shape[2])

    def _clamped(self, key: Int) -> Int:
        return self.f.maximum(self.f.minimum(key, self.keys), 0)

    def first(self, query: Int) -> Int:
        left = self.reach.left
        return 0 if left is None else self._clamped(self.offset + query - left)

    def stop(self, query: Int) -> Int:
        right = self.reach.right
        return self.keys if right is None else self._clamped(self.offset + query + right + 1)
