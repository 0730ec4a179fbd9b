"""Random tangles of views, joins, kernels and NumPy ops, where any tensor may be read again.

They look for a view that outlives its buffer, a wrong fusion, or a join in place that overwrites.
"""

import math
import os
import random

import pytest

import netweld
from netweld.runtime.host import runnable_isas
from tests.cases.building import Data, build
from tests.cases.nets import Net
from tests.codegen.guards import guarded
from tests.lower.scheduling import compiled
from tests.oracle import assert_agrees, run_ort

MAX_ELEMENTS = 40_000


class Tangle(Net):
    """Each move takes a tensor with its shape, and gives another or None."""

    def __init__(self, seed):
        super().__init__(seed)
        self.random = random.Random(seed)
        shape = [
            self.pick(1, 1, 2),
            self.pick(4, 16, 24, 32, 48),
            *self.random.choices([1, 2, 4, 6, 16], k=2),
        ]
        self.tensors = [self.convolve(self.input(*shape), shape)]
        moves = [self.convolve, self.transpose, self.reshape, self.cut, self.join, self.combine] * 2
        moves += [self.pad, self.reduce, self.softmax, self.multiply, self.expand, self.leave]
        while len(self.tensors) < 12:
            made = self.pick(*moves)(*self.pick(*self.tensors, *self.tensors[-2:] * 6))
            if made and math.prod(made[1]) <= MAX_ELEMENTS:
                self.tensors.append(made)
        outputs = [self.tensors[-1], *self.random.sample(self.tensors[:-1], self.pick(1, 2, 3))]
        self.proto = self.model(*(name for name, _ in outputs))

    def pick(self, *options):
        return self.random.choice(options)

    def axis(self, shape):
        return self.pick(*range(len(shape)), min(1, len(shape) - 1))

    def convolve(self, x, shape):
        if len(shape) not in (3, 4) or shape[1] > 200:
            return None
        rank, size, groups = len(shape) - 2, self.pick(1, 1, 3), self.pick(1, 1, shape[1])
        channels = groups if groups > 1 else self.pick(shape[1], 16, 20, 32)
        weights = self.values([channels, shape[1] // groups, *[size] * rank])
        weights = self.floats(weights / math.sqrt(weights[0].size))
        y = self.op("Conv", x, weights, group=groups, pads=[size // 2] * 2 * rank)
        return y, [shape[0], channels, *shape[2:]]

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.op("Transpose", x, perm=order), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        axis = self.axis(shape)
        if len(shape) > 4 or (len(shape) > 2 and self.pick(0, 1)):
            shape = [*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :]]
        else:
            part = math.gcd(shape[axis], self.pick(1, 2, 3, 4, 16))
            shape = [
                *shape[:axis],
                *[part, shape[axis] // part][:: self.pick(1, -1)],
                *shape[axis + 1 :],
            ]
        return self.op("Reshape", x, self.integers(*shape)), shape

    def cut(self, x, shape):
        size = shape[axis := self.axis(shape)]
        half = size // 2
        bounds = self.pick(
            (0, half, 1), (half, size, 1), (1, size, 2), (16, 32, 1), (-1, -size - 1, -1)
        )
        count = len(range(size)[slice(*bounds)])
        parameters = map(self.integers, (*bounds[:2], axis, bounds[2]))
        return count and (self.op("Slice", x, *parameters), resized(shape, axis, count))

    def join(self, x, shape):
        axis = self.axis(shape)
        fitting = [
            t
            for t in self.tensors
            if resized(t[1], axis, 0) == resized(shape, axis, 0) and len(t[1]) == len(shape)
        ]
        pieces = [(x, shape), *self.random.choices(fitting, k=self.pick(1, 1, 2))][
            :: self.pick(1, -1)
        ]
        total = sum(sizes[axis] for _, sizes in pieces)
        return self.op("Concat", *(name for name, _ in pieces), axis=axis), resized(
            shape, axis, total
        )

    def combine(self, x, shape):
        others = [
            name
            for name, sizes in self.tensors
            if len(sizes) <= len(shape)
            and all(a in (1, b) for a, b in zip(sizes[::-1], shape[::-1], strict=False))
        ]
        other = self.op(self.pick("Abs", "Softsign"), self.pick(*others))
        return self.op(self.pick("Add", "Max", "Mul"), *[x, other][:: self.pick(1, -1)]), shape

    def pad(self, x, shape):
        axis, pads = self.axis(shape), self.random.choices([0, 1, 16], k=2)
        mode = self.pick("constant", "edge")
        y = self.op("Pad", x, self.integers(*pads), "", self.integers(axis), mode=mode)
        return y, resized(shape, axis, shape[axis] + sum(pads))

    def reduce(self, x, shape):
        axis, op = self.axis(shape), self.pick("ReduceMax", "ReduceL2")
        return self.op(op, x, self.integers(axis)), resized(shape, axis, 1)

    def softmax(self, x, shape):
        return self.op("Softmax", self.op("Softsign", x), axis=self.axis(shape)), shape

    def multiply(self, x, shape):
        if len(shape) > 1 and self.pick(0, 1):
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            y = self.op("MatMul", x, self.op("Transpose", x, perm=order))
            return y, [*shape[:-1], shape[-2]]
        columns = self.pick(5, 16, 32)
        return self.op("MatMul", x, self.weights(shape[-1], columns)), [*shape[:-1], columns]

    def expand(self, x, shape):
        shape = [self.pick(1, 3, 16) if size == 1 else size for size in shape]
        return self.op("Expand", x, self.integers(*shape)), shape

    def leave(self, x, shape):
        """Through NumPy, since no kernel takes a Softmax in float64."""
        return self.op("Cast", self.op("Softmax", self.op("Cast", x, to=11)), to=1), shape


def resized(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


@pytest.mark.parametrize("seed", range(8 * int(os.environ.get("NETWELD_SWEEP", "4"))))
def test_a_tangle_gives_the_right_answer(seed):
    tangle, isa = Tangle(seed), runnable_isas()[seed % len(runnable_isas())]
    feeds = tangle.feeds()
    with guarded() as guards:
        results = guards.run(netweld.compile(tangle.proto, isa=isa), feeds)
    assert_agrees(results, run_ort(tangle.proto, feeds))
    # Now with the real arena, whose places are used again.
    assert_agrees(netweld.compile(tangle.proto, isa=isa).run(None, feeds), results, 0)


@pytest.mark.parametrize(
    ("shape", "axis", "before"),
    [
        ("N,12,3", 1, "Identity(x)"),
        ("N,2,12", 2, "Relu(x)"),
        ("24,5,N", 0, "Neg(x)"),
        ("N,20,24,3", 2, "MaxPool <kernel_shape=[1,2], pads=[0,0,0,1]> (x)"),
        ("N,N,12", 2, "Relu(x)"),
    ],
)
def test_many_parts_of_one_tensor_are_joined_at_once(shape, axis, before):
    parts = [f"p{n}" for n in range(12)]
    joined = [parts[n] for n in (*range(11, 0, -1), 3, 3, 0)]
    model = build(
        f"(float[{shape}] x) => (float[] y)",
        f"""t = {before}; {", ".join(parts)} = Split <axis={axis}> (t)
        c = Concat <axis={axis}> ({", ".join(joined)}); y = Tanh(c)""",
        opset=13,
    )
    sizes = [int(size) if size.isdigit() else 3 for size in shape.split(",")]
    feeds = {"x": Data("parts")(*sizes)}
    assert len(compiled(model, feeds).profile(feeds, 1)) < len(parts) / 2
