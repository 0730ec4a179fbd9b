"""Random nests of If, Loop and Scan, on matrices whose number of rows depends on the data.

All numbers are whole, so ONNX Runtime must take the same branches and give the same bits.
`NETWELD_SWEEP=50` draws more.
"""

import itertools
import os
import random

import numpy as np
import pytest

import netweld
from tests.cases.building import build, f32, i64
from tests.codegen.guards import guarded
from tests.oracle import assert_agrees, ort_session

CONSTANTS = {
    "w": f32([[0, 1, 0], [-1, 0, 1], [1, 0, 0]]),
    "row": f32([[1, -2, 3]]),
    "nothing": np.empty((0, 3), np.float32),
    "low": f32(-9),
    "zero": f32(0),
    "high": f32(9),
    "three": i64(3),
    "four": i64(4),
    "first": i64([0]),
    "six": i64([6]),
    "rows": i64([-1, 3]),
}
MATRIX = "float[?,3]"


class Block:
    """A graph being written. `matrices` and `counts` are the values in its scope."""

    def __init__(self, draw, names, matrices, counts, depth):
        self.draw, self.names, self.depth = draw, names, depth
        self.matrices, self.counts, self.lines = list(matrices), list(counts), []

    def name(self):
        return f"v{next(self.names)}"

    def inner(self, matrices=(), counts=()):
        scope = [*self.matrices, *matrices], [*self.counts, *counts]
        return Block(self.draw, self.names, *scope, self.depth - 1).filled(self.draw.randint(0, 3))

    def filled(self, steps):
        blocks = [self.branch, self.loop, self.loop, self.scan] if self.depth else []
        for _ in range(steps):
            self.matrices += self.draw.choice([self.plain] * 4 + blocks)()
        return self

    def ops(self, count, op, *inputs):
        results = [self.name() for _ in range(count)]
        self.lines.append(f"{', '.join(results)} = {op} ({', '.join(inputs)})")
        return results

    def op(self, op, *inputs):
        return self.ops(1, op, *inputs)[0]

    def graph(self, inputs, outputs):
        """Both as pairs of a type and a value."""
        outputs = [(kind, self.op("Identity", value)) for kind, value in outputs]
        given, results = (", ".join(map(" ".join, pairs)) for pairs in (inputs, outputs))
        return f"{self.name()} ({given}) => ({results}) {{ {'; '.join(self.lines)} }}"

    def matrix(self):
        return self.draw.choice(self.matrices[-self.draw.choice([2, 4, 99]) :])

    def total(self):
        return self.op("ReduceSum <keepdims=0>", self.op("Clip", self.matrix(), "low", "high"))

    def condition(self):
        if self.draw.random() < 0.3:
            return self.op("Less", self.count(), self.count())
        return self.op("Greater", self.total(), "zero")

    def count(self):
        kind = self.draw.randrange(4)
        if kind == 0:
            return self.op("Mod", self.op("Cast <to=7>", self.total()), "four")
        if kind == 1:
            return self.op("Mod", self.op("Size", self.matrix()), "four")
        return self.draw.choice(self.counts)

    def plain(self):
        op, x = self.op, self.matrix()

        def kept():
            return op("Greater", op("ReduceMin <axes=[1], keepdims=0>", op("Add", x, "row")), "low")

        def positive():
            return op("Greater", op("Gather <axis=1>", x, "first"), "zero")

        makers = [
            lambda: op("Neg", x),
            lambda: op("Clip", op("MatMul", x, "w"), "low", "high"),
            lambda: op("Clip", op("Add", x, self.total()), "low", "high"),
            lambda: op("Sub", x, op("Cast <to=1>", self.count())),
            lambda: op("Concat <axis=0>", op("Slice", x, "first", "six"), "row"),
            lambda: op("Slice", x, op("Unsqueeze", self.count(), "first"), "six"),
            lambda: op("Compress <axis=0>", x, kept()),
            lambda: op(
                "Gather", x, op("Gather", op("NonZero", positive()), op("Squeeze", "first"))
            ),
        ]
        return [self.draw.choice(makers)()]

    def grown(self, carried):
        """The next trip's value. What is appended is short, so that nests stay small."""
        kind = self.draw.randrange(6)
        if kind < 2:
            return self.matrix() if kind else carried
        if kind == 2 and self.depth:
            branches = [self.inner() for _ in range(2)]
            then, otherwise = (b.graph([], [(MATRIX, b.grown(carried))]) for b in branches)
            return self.op(f"If <then_branch={then}, else_branch={otherwise}>", self.condition())
        pieces = [self.op("Slice", self.matrix(), "first", "six") for _ in range(1 + kind // 5)]
        return self.op("Concat <axis=0>", carried, *pieces)

    def branch(self):
        count, branches = self.draw.randint(1, 2), [self.inner(), self.inner()]
        then, otherwise = (
            b.graph([], [(MATRIX, b.matrix()) for _ in range(count)]) for b in branches
        )
        op = f"If <then_branch={then}, else_branch={otherwise}>"
        return self.ops(count, op, self.condition())

    def stacked(self):
        """A row, or as many rows as a matrix from outside has."""
        if self.draw.random() < 0.5:
            return self.op("Add", "row", self.total())
        return self.op("Clip", self.op("Add", self.matrices[0], self.total()), "low", "high")

    def loop(self):
        carried = [self.name() for _ in range(self.draw.randint(0, 2))]
        number, running, stacks = self.name(), self.name(), self.draw.randint(not carried, 1)
        body, may_stop = self.inner(carried, [number]), self.draw.random() < 0.4
        outputs = [("bool", body.condition() if may_stop else running)]
        outputs += [(MATRIX, body.grown(value)) for value in carried]
        outputs += [(MATRIX, body.stacked()) for _ in range(stacks)]
        inputs = [("int64", number), ("bool", running), *((MATRIX, value) for value in carried)]
        initial = [self.draw.choice(["nothing", self.matrix(), self.matrix()]) for _ in carried]
        starts = self.condition() if may_stop else '""'
        op = f"Loop <body={body.graph(inputs, outputs)}>"
        results = self.ops(len(outputs) - 1, op, self.count(), starts, *initial)
        return [*results[: len(carried)], *map(self.flat, results[len(carried) :])]

    def scan(self):
        state, vector = self.name(), self.name()
        body = Block(self.draw, self.names, self.matrices, self.counts, self.depth - 1)
        body.matrices += [state, body.op("Unsqueeze", vector, "first")]
        body.filled(self.draw.randint(0, 2))
        following = body.op("Clip", body.op("Add", state, body.total()), "low", "high")
        outputs = [(MATRIX, following), (MATRIX, body.op("Add", "row", body.total()))]
        graph = body.graph([(MATRIX, state), ("float[3]", vector)], outputs)
        ways = "".join(
            f"scan_{side}_directions=[{self.draw.randint(0, 1)}], " for side in ("input", "output")
        )
        # ONNX Runtime refuses a scan of nothing.
        scanned = self.op("Concat <axis=0>", "row", self.op("Slice", self.matrix(), "first", "six"))
        last, stack = self.ops(2, f"Scan <num_scan_inputs=1, {ways}body={graph}>", "row", scanned)
        return [last, self.flat(stack)]

    def flat(self, stack):
        return self.op("Reshape", stack, "rows")


def random_model(seed):
    draw = random.Random(seed)
    block = Block(draw, itertools.count(), ["x"], ["n", "three"], depth=2).filled(1)
    for step in draw.choices([block.branch, block.loop, block.loop, block.scan], k=2):
        block.matrices += step()
    results = [block.op("Identity", value) for value in block.matrices[1:][-4:]]
    signature = f"(float[{'N' if seed % 3 else 4},3] x, int64 n)"
    outputs = ", ".join(f"{MATRIX} {value}" for value in results)
    return build(f"{signature} => ({outputs})", "; ".join(block.lines), **CONSTANTS)


@pytest.mark.parametrize("seed", range(4 * int(os.environ.get("NETWELD_SWEEP", 1))))
def test_agree_with_onnx_runtime(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    oracle = ort_session(model)
    with guarded() as guards:
        session = netweld.compile(model, threads=1)
        assert not session.summary.numpy_ops
        for rows, trips in itertools.product([5, 0, 1, 3], [2, 0, 3]):
            x = f32(rng.integers(-9, 10, (rows if seed % 3 else 4, 3)))
            feeds = {"x": x, "n": i64(trips)}
            assert_agrees(guards.run(session, feeds), oracle.run(None, feeds), 0)
