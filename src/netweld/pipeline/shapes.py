"""Load a model and infer its shapes."""

import os
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from netweld import convert, formats
from netweld.dims import Size
from netweld.errors import UnsupportedError
from netweld.graph.query import graphs_within, is_op
from netweld.shapes import Fact, InputShapes, Shapes, infer, set_input_shapes
from netweld.shapes.notes import annotate

_MOST_VALUES_SHOWN = 8


@dataclass(frozen=True)
class TensorRow:
    name: str
    op: str
    dtype: str
    shape: str
    values: str


@dataclass(frozen=True)
class Inference:
    model: ir.Model
    shapes: Shapes
    flatbuffer: ir.Model | None
    """The TFLite or Circle model that `model` was converted from."""

    def to_proto(self) -> onnx.ModelProto:
        annotate(self.model, self.shapes)
        return formats.to_proto(self.model)

    def save(self, path: str | os.PathLike[str]) -> None:
        if formats.format_for(path) != ".onnx":
            raise UnsupportedError(f"cannot write {path}: only ONNX files can hold formulas")
        if self.flatbuffer is not None:
            convert.to_onnx(self.flatbuffer)  # refuses a model whose answers ONNX would not give
        annotate(self.model, self.shapes)
        formats.save(self.model, path)

    def rows(self) -> list[TensorRow]:
        """The inputs and every computed value, those of subgraphs last."""
        values = _listed_values(self.model)
        if self.flatbuffer is None:
            return [_row(value, self.shapes.of(value)) for value in values]
        own_names = convert.tensor_names(self.flatbuffer)
        facts = {value.name: self.shapes.of(value) for value in values if value.name in own_names}
        originals = _listed_values(self.flatbuffer)
        return [_row(value, facts.get(value.name or "") or _folded(value)) for value in originals]

    def made_up_names(self) -> dict[str, str]:
        """For each input symbol that is not the model's own name for it, where it stands."""
        declared = self.shapes.declared_names
        places: dict[str, str] = {}
        for value in self.model.graph.inputs:
            for axis, name in enumerate(map(str, self.shapes.of(value).shape or ())):
                if declared.get(name, name) != name:
                    place = f"axis {axis} of {value.name!r}"
                    places.setdefault(name, repr(declared[name]) if declared[name] else place)
        return places


def infer_shapes(source: formats.ModelSource, input_shapes: InputShapes | None) -> Inference:
    model = formats.load(source)
    set_input_shapes(model, input_shapes)
    return inference_of(model)


def inference_of(model: ir.Model) -> Inference:
    if not convert.needs_conversion(model):
        return Inference(model, infer(model), None)
    converted = convert.to_onnx(model, for_shapes=True)
    return Inference(converted, infer(converted), model)


def _listed_values(model: ir.Model) -> list[ir.Value]:
    computed = [
        value
        for graph in graphs_within(model.graph)
        for node in graph
        for value in node.outputs
        if value.name and (value.is_graph_output() or not is_op(node, "Constant"))
    ]
    return [*model.graph.inputs, *computed]


def _folded(value: ir.Value) -> Fact:
    """A weight that conversion unpacked, such as a dequantized one, has its stored shape."""
    if value.shape is None or not value.shape.is_static():
        return Fact(value.dtype)
    return Fact(value.dtype, tuple(value.shape.numpy()))


def _row(value: ir.Value, fact: Fact) -> TensorRow:
    producer = value.producer()
    dtype, shape = (fact.items.dtype, fact.items.shape) if fact.items else (fact.dtype, fact.shape)
    type_name = "?" if dtype is None else dtype.name.lower()
    is_shown = fact.values and len(fact.values) <= _MOST_VALUES_SHOWN
    return TensorRow(
        value.name or "",
        "input" if producer is None else producer.op_type,
        f"sequence of {type_name}" if fact.items else type_name,
        _listed(shape),
        _listed(fact.values) if is_shown else "",
    )


def _listed(sizes: tuple[Size | None, ...] | None) -> str:
    if sizes is None:
        return "?"
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"
