"""TFLite and Circle ops to standard ONNX ops."""

import onnx_ir as ir

from netweld.formats.tflite.records import is_flatbuffer_graph


def needs_conversion(model: ir.Model) -> bool:
    return is_flatbuffer_graph(model)


def to_onnx(model: ir.Model, *, for_shapes: bool = False) -> ir.Model:
    """A new model of standard ops with the same inputs and outputs, in their order and layout.

    With `for_shapes` the result is for reading, not running: nothing is refused, and every
    tensor of the main subgraph is there under its own name and in its own layout.
    """
    from netweld.convert.model import convert_model

    return convert_model(model, for_shapes=for_shapes)


def tensor_names(model: ir.Model) -> set[str]:
    """The names of the file's own tensors, as against those that conversion adds."""
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    return {value.name for value in values if value.name}
