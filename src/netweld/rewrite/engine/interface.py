"""A model's inputs, outputs and shape notes, before and after the rules run."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from netweld.formats.onnx.read import TRAINING_INFO
from netweld.graph.names import defined_values
from netweld.graph.query import graphs_within
from netweld.rewrite.engine.facts import Facts


def overridable_initializers(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if value.is_initializer()]


def freeze_overridable(model: ir.Model) -> None:
    """Take initializers off the list of inputs, which makes them constants."""
    for value in overridable_initializers(model):
        assert value.const_value is not None
        value.shape = ir.Shape(value.const_value.shape.numpy())
    model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]


@contextmanager
def mentioned_values_pinned(model: ir.Model) -> Iterator[None]:
    """Training graphs and quantization annotations name values of the main graph: those stay."""
    mentioned: set[str] = set()
    for value in defined_values(model.graph):
        if parameters := value.meta.get("quant_parameter_tensor_names"):
            mentioned.update((value.name or "", *parameters.values()))
    for message in model.meta.get(TRAINING_INFO, ()):
        info = onnx.TrainingInfoProto.FromString(message)
        mentioned.update(pair.key for pair in (*info.initialization_binding, *info.update_binding))
        graphs = [info.algorithm]
        for graph in graphs:
            mentioned.update(name for node in graph.node for name in node.input)
            mentioned.update(output.name for output in graph.output)
            graphs.extend(a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    main = model.graph
    pinned = [value for value in defined_values(main) if value.name in mentioned]
    inputs, outputs = len(main.inputs), len(main.outputs)
    main.inputs.extend([v for v in pinned if v.is_initializer() and not v.is_graph_input()])
    main.outputs.extend([value for value in pinned if value.producer() is not None])
    try:
        yield
    finally:
        main.inputs[inputs:] = []
        main.outputs[outputs:] = []


def refresh_notes(model: ir.Model, facts: Facts, *, inputs_changed: bool) -> None:
    """Drop stored sizes that inference does not confirm, since runtimes optimize by them.

    Outputs keep what they declare. They gain a type if they had none, and the sizes that follow
    from new input shapes.
    """
    for graph in graphs_within(model.graph):
        for value in (value for node in graph for value in node.outputs):
            if graph is model.graph and value.is_graph_output():
                _refresh_output(value, facts, inputs_changed)
            elif value.is_graph_output() and not inputs_changed:
                continue  # a Loop that never runs takes its results' shapes from here
            elif value.shape is not None and _is_stale(value, facts, inputs_changed):
                value.shape = None


def _is_stale(value: ir.Value, facts: Facts, inputs_changed: bool) -> bool:
    inferred, stored = facts.shape(value), value.shape
    if inferred is None or stored is None:
        return inputs_changed
    return len(inferred) != len(stored) or any(
        isinstance(note, int) and note >= 0 and note != size
        for note, size in zip(stored, inferred, strict=True)
    )


def _refresh_output(value: ir.Value, facts: Facts, inputs_changed: bool) -> None:
    if value.type is None and (dtype := facts.dtype(value)) is not None:
        value.type = ir.TensorType(dtype)
    inferred = facts.shape(value)
    if inferred is None or not isinstance(value.type, ir.TensorType):
        return
    if value.shape is None or len(value.shape) != len(inferred):
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in inferred])
        return
    shape = value.shape.copy()
    for axis, (note, size) in enumerate(zip(value.shape, inferred, strict=True)):
        is_number = isinstance(note, int) and note >= 0
        if isinstance(size, int) and (inputs_changed or is_number):
            shape[axis] = size
        elif is_number and inputs_changed:
            shape[axis] = None
    value.shape = shape
