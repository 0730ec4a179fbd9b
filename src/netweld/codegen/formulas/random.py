"""Random numbers as a function of a key and a position, so that no thread order can change them.

The function is Threefry-2x32 with 20 rounds. Each draw of a tensor takes a new key.
"""

import math

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Value, literal
from netweld.codegen.formulas import transcendental
from netweld.program.signals import Draw

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _words(f: Function, number: Value) -> list[Value]:
    return [f.convert("trunc", part, "int32") for part in (number, f.op("lshr", number, 32))]


def threefry(f: Function, counter: Value, key: Value) -> list[Value]:
    """Two words of 32 bits, from two numbers of 64."""
    keys = _words(f, key)
    keys.append(f.op("xor", f.op("xor", *keys), _PARITY))
    a, b = (f.op("add", *pair) for pair in zip(_words(f, counter), keys, strict=False))
    for step in range(1, 6):
        for bits in _ROTATIONS[(step - 1) % 2]:
            a = f.op("add", a, b)
            b = f.op("xor", a, f.intrinsic("fshl", b, b, bits))
        a = f.op("add", a, keys[step % 3])
        b = f.op("add", b, f.op("add", keys[(step + 1) % 3], step))
    return [a, b]


def _fraction(f: Function, word: Value, bits: int) -> Value:
    return f.mul(f.convert("sitofp", f.op("lshr", word, 32 - bits), "float32"), 2.0**-bits)


def uniform(f: Function, position: Value, key: Value) -> Value:
    """From 0 up to, and without, 1."""
    return _fraction(f, threefry(f, position, key)[0], 24)


def normal(f: Function, position: Value, key: Value) -> Value:
    """By Box and Muller's method."""
    first, second = threefry(f, position, key)
    logarithm = transcendental.log(f, f.add(_fraction(f, first, 31), 2.0**-32))
    angle = f.mul(_fraction(f, second, 24), math.pi)
    radius = f.intrinsic("sqrt", f.at_least(f.mul(logarithm, -2.0), 0.0))
    return f.mul(radius, transcendental.cos(f, angle))


def emit_draw(f: Function, kernel: Draw) -> None:
    for _ in f.tasks([1]):
        seed, count = (f.address(kernel.generator, Point([n], None)) for n in range(2))
        # Calls that run at once must not draw the same numbers.
        draws = f.emit(f"atomicrmw add {count}, i64 1 monotonic", "int64")
        own = kernel.seed
        start = f.load(seed, "int64", vector=False) if own is None else literal(own, "int64")
        low, high = (f.convert("zext", word, "int64") for word in threefry(f, draws, start))
        f.write(kernel.output, Point([], None), f.op("or", low, f.op("shl", high, 32)))
