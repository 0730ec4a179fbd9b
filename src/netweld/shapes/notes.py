"""Facts written into a model as `value_info` and output shapes."""

import onnx_ir as ir

from netweld import dims
from netweld.dims import Size
from netweld.graph.edit import set_dims
from netweld.graph.query import graphs_within
from netweld.shapes.inference import Shapes


def annotate(model: ir.Model, shapes: Shapes, *, keeps_output_names: bool = False) -> None:
    """Replace the stored type and shape of every computed value with the inferred ones.

    With `keeps_output_names`, an output's dim changes only to a number, or if it had no name.
    """
    declared = {value: value.shape for value in model.graph.outputs if keeps_output_names}
    for graph in graphs_within(model.graph):
        for value in (value for node in graph for value in node.outputs if value.name):
            _annotate_value(value, shapes)
    for value, old in declared.items():
        if old is not None and value.shape is not None and len(old) == len(value.shape):
            pairs = zip(old, value.shape, strict=True)
            set_dims(value, [n if isinstance(n, int) or _is_blank(o) else o for o, n in pairs])


def _is_blank(dim: int | ir.SymbolicDim) -> bool:
    return not isinstance(dim, int) and not dim.value


def _annotate_value(value: ir.Value, shapes: Shapes) -> None:
    fact = shapes.of(value)
    dtype, shape = (fact.items.dtype, fact.items.shape) if fact.items else (fact.dtype, fact.shape)
    is_plain = isinstance(value.type, ir.TensorType | ir.SequenceType | None)
    if dtype is not None and is_plain and (value.type is None or value.dtype != dtype):
        tensor = ir.TensorType(dtype)
        value.type = ir.SequenceType(tensor) if fact.items else tensor
    if shape is not None and value.type is not None:
        set_dims(value, [written(size, shapes) for size in shape])
    elif value.is_graph_output() and value.shape is not None:
        set_dims(value, [None] * len(value.shape))  # ONNX's checker asks for a rank
    else:
        value.shape = None


def written(size: Size | None, shapes: Shapes) -> int | str | None:
    """The size as a file holds it: a number, an input dim's name, a formula over those, or None."""
    if size is None or isinstance(size, int):
        return size
    if name := shapes.declared_names.get(dims.symbol_name(size) or ""):
        return name
    resolved = shapes.resolve(size)
    if name := shapes.declared_names.get(dims.symbol_name(resolved) or ""):
        return name
    for candidate in (size, resolved):
        names = shapes.declared_names
        if not dims.is_opaque(candidate) and all(
            names.get(n) == n for n in dims.symbols(candidate)
        ):
            text = candidate if isinstance(candidate, int) else str(candidate)
            # An input dim may be called "n + 1" and have nothing to do with n.
            return None if text in names.values() else text
    return None
