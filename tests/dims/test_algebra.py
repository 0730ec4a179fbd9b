"""The algebra against Python's integers."""

import json
import operator
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

from netweld import dims
from netweld.dims import Constraint, broadcast, maximum, minimum, symbol
from netweld.errors import InputError

a, b, h = map(symbol, "abh")
RANGES = {"a": (0, None), "b": (1, None), "c": (-4, 6)}


def _unless_zero(operation):
    return lambda left, right: operation(left, right) if right else None


# On formulas, and on integers; None where the operation is not defined.
OPERATIONS = [
    *((operation, operation) for operation in (operator.add, operator.sub, operator.mul)),
    (operator.floordiv, _unless_zero(operator.floordiv)),
    (operator.floordiv, _unless_zero(operator.floordiv)),
    (operator.mod, _unless_zero(operator.mod)),
    (dims.ceil_div, _unless_zero(lambda left, right: -(-left // right))),
    (minimum, min),
    (maximum, max),
]


def _expression(rng, envs, depth):
    """A random formula, and its value in each of the environments."""
    if depth == 0 or rng.random() < 0.15:
        name = rng.choice([*RANGES, None, None])
        if name:
            return symbol(name, *RANGES[name]), [env[name] for env in envs]
        number = rng.choice([-3, -1, 1, 2, 2, 3, 4, 8])
        return number, [number] * len(envs)
    on_formulas, on_integers = rng.choice(OPERATIONS)
    left, lefts = _expression(rng, envs, depth - 1)
    right, rights = _expression(rng, envs, rng.choice([0, depth - 1]))
    values = [
        None if None in pair else on_integers(*pair) for pair in zip(lefts, rights, strict=True)
    ]
    return (0 if set(values) == {None} else on_formulas(left, right)), values


@pytest.mark.parametrize("seed", range(4))
def test_formulas_equal_python_integers(seed):
    rng = random.Random(seed)
    for _ in range(300):
        envs = [
            {"a": rng.randint(0, top), "b": rng.randint(1, top), "c": rng.randint(-4, 6)}
            for top in (1, 3, 9, 40, 1000)
        ]
        size, values = _expression(rng, envs, 4)
        low, high = dims.bounds(size)
        assert dims.from_json(json.loads(json.dumps(dims.to_json(size)))) == size
        for env, value in zip(envs, values, strict=True):
            if value is not None:
                assert dims.evaluate(size, env) == value, (size, env)
                assert eval(str(size), dict(env)) == value
                assert low <= value <= high, (size, env)
                assert dims.evaluate(dims.substitute(size, {"b": env["b"]}), env) == value


def test_five_strided_convolutions_merge():
    size = h
    for _ in range(5):
        size = (size + 2 - 3) // 2 + 1
    assert str(size) == "(h + 31) // 32"


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((h - 1) // 2 + 1, (h + 1) // 2),
        ((a * b * 16) // (a * 4), 4 * b),
        ((2 * h * h - h) // (2 * h - 1), h),
        ((2 * h + 2) * (2 * a + 2) // 6, 2 * (h + 1) * (a + 1) // 3),
        (4 * h % 2, 0),
        (minimum(h, h // 2), h // 2),
        (maximum(maximum(a, b), a), maximum(b, a)),
        (broadcast(broadcast(a, b), a), broadcast(b, a)),
        (broadcast(a, 3), 3),
        (broadcast(2 * a, b), 2 * a),
        (np.int64(2) * a + np.int32(1), 2 * a + 1),
    ],
)
def test_equal_formulas_are_recognised(left, right):
    assert left == right


def test_unproved_formulas_stay_apart():
    assert h // 2 * 2 != h
    assert minimum(h, 5) not in (h, 5)
    assert broadcast(a, b) != maximum(a, b)


def test_broadcast_with_an_empty_axis_is_empty():
    size = broadcast(a, b)
    for left, right in [(0, 1), (1, 0), (1, 5), (5, 5), (0, 0)]:
        env = {"a": left, "b": right}
        (expected,) = np.broadcast_shapes((left,), (right,))
        assert dims.evaluate(size, env) == eval(str(size), env) == expected
    assert str(broadcast(symbol("a", 1), symbol("b", 1))) == "max(a, b)"


def test_padding_to_a_multiple_is_rounding_up():
    assert h + (8 - h % 8) % 8 == h + -h % 8 == 8 * ((h + 7) // 8)


def test_division_by_zero_and_missing_symbols():
    assert dims.evaluate(a // b, {"a": 3, "b": 0}) == 0
    with pytest.raises(InputError, match="'b'"):
        dims.evaluate(a + b, {"a": 3})


def test_float32_sizes_round_as_numpy_does():
    scale = np.float32(0.7)
    size = dims.truncate_float32(("mul", h + 1, float(scale)))
    assert dims.is_opaque(size + 1)
    assert dims.from_json(json.loads(json.dumps(dims.to_json(size)))) == size
    for n in range(200):
        assert dims.evaluate(size, {"h": n}) == int(np.float32(n + 1) * scale)


def test_formulas_are_spelled_alike_in_every_process():
    size = "max(b // 3, a // 2) * (h // 5) * (a // 7) + min(h, b)"
    script = (
        "from netweld.dims import symbol, minimum as min, maximum as max\n"
        f"h, b, a = map(symbol, 'hba')\nprint({size})"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    here = eval(size, {"a": a, "b": b, "h": h, "min": minimum, "max": maximum})
    assert printed == str(here)
    assert pickle.loads(pickle.dumps(here)) is here


@pytest.mark.parametrize(
    ("constraint", "text", "good", "bad"),
    [
        (Constraint("multiple", h, 8), "h must be a multiple of 8", 16, 12),
        (Constraint("multiple", h, 2, (1,)), "h must be odd", 3, 4),
        (Constraint("multiple", h, 8, (1,)), "h must be a multiple of 8, plus 1", 9, 8),
        (Constraint("multiple", h, 8, (0, 6, 7)), "h % 8 must be 0 or 6 to 7", 15, 13),
        (Constraint("at_least", h, 3), "h must be at least 3", 3, 2),
        (Constraint("at_most", h, 3), "h must be at most 3", 3, 4),
        (Constraint("equal", h, 3), "h must be 3", 3, 4),
        (Constraint("equal", 8 * h * h, 56 * h), "h must be 7, unless h is 0", 7, 4),
        (Constraint("equal", 3 * h, 2 * h), "h must be 0", 0, 4),
        (Constraint("stretches", h, 3), "h must be 1 or 3", 1, 2),
        (Constraint("broadcasts", h, h // 2), "h and h // 2 must be equal, or one of them 1", 2, 4),
    ],
)
def test_constraints(constraint, text, good, bad):
    restored = Constraint.from_json(json.loads(json.dumps(constraint.to_json())))
    assert (restored, str(restored)) == (constraint, text)
    assert restored.holds({"h": good})
    assert not restored.holds({"h": bad})
