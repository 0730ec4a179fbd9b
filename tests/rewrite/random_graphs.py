"""Seeded random graphs, dense in the patterns that the rules look for and in their near misses.

Each tensor knows its shape under three sets of input sizes, so every graph runs under all of them.
"""

import math
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIZES = [{"N": 2, "H": 5, "W": 7}, {"N": 1, "H": 4, "W": 4}, {"N": 4, "H": 6, "W": 3}]
MAX_ELEMENTS = 4000


class Tensor(NamedTuple):
    name: str
    shapes: list

    @property
    def rank(self):
        return len(self.shapes[0])

    def fixed(self, axis):
        """The size of an axis if it is the same under all input sizes."""
        sizes = {shape[axis] for shape in self.shapes}
        return sizes.pop() if len(sizes) == 1 else None

    def reshaped(self, name, change):
        return Tensor(name, [tuple(change(list(shape))) for shape in self.shapes])


class RandomGraph:
    def __init__(self, seed):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([11, 13, 14, 15, 17, 18, 20, 21])
        self.nodes, self.initializers, self.count = [], [], 0
        declared = [self.pick("N", "N", 1), 4, self.pick("H", 4), self.pick("W", "H", 4)]
        self.inputs = {"x": declared, "z": [self.pick(size, size, 1) for size in declared]}
        self.tensors = [
            Tensor(name, [tuple(sizes.get(dim, dim) for dim in dims) for sizes in SIZES])
            for name, dims in self.inputs.items()
        ]

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def op_with_list(self, op_type, since, *inputs, **attributes):
        """The last keyword is an attribute before opset `since`, and an input from then on."""
        if self.opset >= since:
            inputs = (*inputs, self.ints(attributes.popitem()[1]))
        return self.op(op_type, *inputs, **attributes)

    def constant(self, array):
        tensor = numpy_helper.from_array(np.asarray(array), self.name())
        if self.chance(0.3):
            return self.op("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def ints(self, numbers):
        return self.constant(np.array(numbers, np.int64))

    def scalar(self, number):
        return self.constant(np.float32(number))

    def normal(self, *shape):
        values = self.data.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
        return self.constant(values.astype(np.float32))

    def positive(self, *shape):
        return self.constant(np.asarray(self.data.uniform(0.5, 1.5, shape), np.float32))

    def size_of(self, tensor, axis):
        """A one-element vector, in one of the ways that exporters write it."""
        axis %= tensor.rank
        if self.opset >= 15 and self.chance(0.3):
            return self.op("Shape", tensor.name, start=axis, end=axis + 1)
        shape = self.op("Shape", tensor.name)
        if self.chance(0.3):
            return self.op("Slice", shape, self.ints([axis]), self.ints([axis + 1]))
        size = self.op("Gather", shape, self.ints(axis - self.pick(0, tensor.rank)))
        return self.op_with_list("Unsqueeze", 13, size, axes=[0])

    def grow(self, steps, moves):
        for _ in range(steps):
            source = self.tensors[-1] if self.chance(0.8) else self.pick(*self.tensors)
            self.extend(self.pick(*moves)(self, source))

    def extend(self, made):
        if made is not None and all(0 < math.prod(s) <= MAX_ELEMENTS for s in made.shapes):
            self.tensors.append(made)

    def model(self):
        results = [t for t in self.tensors[2:-1] if self.chance(0.12)] + self.tensors[-1:]
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)
            for name, dims in self.inputs.items()
        ]
        outputs = [
            helper.make_tensor_value_info(tensor.name, TensorProto.FLOAT, [None] * tensor.rank)
            for tensor in results
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        onnx.checker.check_model(model)
        return model

    def feeds(self):
        return [
            {t.name: self.data.standard_normal(t.shapes[i], np.float32) for t in self.tensors[:2]}
            for i in range(len(SIZES))
        ]
