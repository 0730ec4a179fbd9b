"""Holds inferred facts against the tensors that ONNX Runtime really produces."""

import onnx

from netweld import dims, formats
from netweld.shapes import infer
from tests.oracle import ort_session


class Inferred:
    """A model's facts, by tensor name."""

    def __init__(self, proto, *, assume_equal=False):
        self.model = formats.load(proto)
        self.shapes = infer(self.model, assume_equal=assume_equal)
        nodes = self.model.graph.all_nodes()
        values = [*self.model.graph.inputs, *(value for node in nodes for value in node.outputs)]
        self.facts = {value.name: self.shapes.of(value) for value in values}

    def shape(self, name="y"):
        return self._text(self.facts[name].shape)

    def values(self, name="y"):
        return self._text(self.facts[name].values)

    @property
    def constraints(self):
        return [str(constraint) for constraint in self.shapes.constraints]

    @property
    def assumptions(self):
        return [str(assumption) for assumption in self.shapes.assumptions]

    def _text(self, sizes):
        """The sizes joined by commas, with ? for those that the input dims do not decide."""
        if sizes is None:
            return None
        inputs = self.shapes.input_symbols
        return ", ".join(
            str(size) if size is not None and dims.symbols(size) <= inputs else "?"
            for size in sizes
        )

    def bind(self, arrays):
        """A value for each symbol that stands alone in the shape of one of the arrays."""
        env = {}
        for name, fact in self.facts.items():
            actual = getattr(arrays.get(name), "shape", ())
            for size, length in zip(fact.shape or (), actual, strict=False):
                if symbol := dims.symbol_name(size):
                    env.setdefault(symbol, length)
        return env

    def check(self, arrays):
        """Assert that every fact is true of the arrays; returns how many formulas were checked."""
        env = self.bind(arrays)
        if not all(assumption.holds(env) for assumption in self.shapes.assumptions):
            return 0
        for constraint in self.shapes.constraints:
            assert constraint.holds(env), f"{constraint}, yet the model ran with {env}"
        value_of, checked = dims.Evaluator(env), 0
        for name, array in arrays.items():
            fact = self.facts.get(name)
            if fact is None or not hasattr(array, "shape"):
                continue
            if fact.dtype is not None and array.dtype.kind not in "OU":
                assert fact.dtype.numpy() == array.dtype, name
            pairs = []
            if fact.shape is not None:
                assert len(fact.shape) == array.ndim, f"{name}: {fact.shape} for {array.shape}"
                pairs += zip(fact.shape, array.shape, strict=True)
            if fact.values is not None:
                pairs += zip(fact.values, array.ravel().tolist(), strict=True)
            for size, actual in pairs:
                if size is not None and dims.symbols(size) <= env.keys():
                    assert value_of(size) == actual, f"{name}: {size} is not {actual} at {env}"
                    checked += 1
        return checked


def tensor_recorder(proto):
    """A function from feeds to every tensor of the main graph, by name."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(proto)
    del exposed.graph.output[:], exposed.graph.value_info[:]
    names = [name for node in proto.graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = ort_session(exposed)
    return lambda feeds: {**feeds, **dict(zip(names, session.run(names, feeds), strict=True))}


def check_against_ort(proto, feeds_list):
    """Check both modes on every feed, and return the facts of the default mode."""
    record = tensor_recorder(proto)
    proved, assumed = Inferred(proto), Inferred(proto, assume_equal=True)
    for feeds in feeds_list:
        arrays = record(feeds)
        proved.check(arrays)
        assumed.check(arrays)
    return proved
