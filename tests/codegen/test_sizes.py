"""The native runtime evaluates formulas and constraints as Python does."""

import operator
import random

import pytest

from netweld import dims
from netweld.dims import Constraint, evaluate, symbol
from tests.codegen.scripts import follow, writer_with

a, b, c = map(symbol, "abc")
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
    *(dims.minimum, dims.maximum),
]


def formula(rng, depth):
    if not depth:
        return rng.choice([a, b, c, dims.broadcast(a, b), rng.randint(1, 9), -rng.randint(1, 9)])
    left, right = formula(rng, depth - 1), formula(rng, depth - 1)
    if rng.random() < 0.15:
        scaled = (rng.choice(["add", "sub", "mul", "div"]), left, rng.choice([0.1, 1.7, right]))
        return dims.truncate_float32((rng.choice(["sqrt", "floor", "ceil", "round"]), scaled))
    return rng.choice(OPERATIONS)(left, right or 1)


@pytest.mark.parametrize("seed", range(5))
def test_formulas_and_constraints(seed):
    rng, writer = random.Random(seed), writer_with("abc")
    sizes = [formula(rng, rng.randint(1, 3)) for _ in range(60)]
    relations = ("equal", "at_least", "at_most", "multiple", "broadcasts", "stretches")
    constraints = [Constraint(r, *rng.sample([a, b, c - 1], 2), (0, 2)) for r in relations * 3]
    values, violations = list(map(writer.size, sizes)), list(map(writer.violation, constraints))
    for _ in range(30):
        env = {name: rng.choice([0, 1, 2, 3, rng.randint(4, 99)]) for name in "abc"}
        slots = follow(writer, env)
        assert [slots[slot] for slot in values] == [evaluate(size, env) for size in sizes]
        assert [not slots[slot] for slot in violations] == [c.holds(env) for c in constraints]


@pytest.mark.parametrize("size", [a * b, a + b, -a - b - 5, a * 2**70])
def test_an_overflow_stops_the_run(size):
    writer = writer_with("ab")
    with writer.skippable(writer.constant(1)):
        writer.size(size)
    assert follow(writer, {"a": 2**62, "b": 2**62}) is None
