"""Finds the outputs whose rows a selection op has picked and ordered."""

from dataclasses import dataclass

import onnx_ir as ir

from netweld import dims, formats, shapes
from netweld.dims import Size
from netweld.errors import NetweldError
from netweld.graph.query import captured_values, subgraphs

_SELECTIONS = (
    *("TopK", "NonMaxSuppression"),
    *("TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
    "TFLite_Detection_PostProcess",
)


@dataclass(frozen=True)
class Selections:
    axes: dict[int, int]
    """The axis of rows, by the number of the output."""
    ops: tuple[str, ...]

    @property
    def note(self) -> str:
        return f"; rows after {' and '.join(self.ops)} are compared as sets" if self.axes else ""


def find_selections(model: ir.Model) -> Selections:
    selected: set[ir.Value | None] = set()
    found: list[ir.Node] = []
    for node in model.graph:
        own = _selections_in(node, model)
        found += own
        if own or not selected.isdisjoint((*node.inputs, *captured_values(node))):
            selected.update(node.outputs)
    if selected.isdisjoint(model.graph.outputs):
        return Selections({}, ())
    shape_of = _shapes(
        model, [v for node in found for v in node.outputs] + list(model.graph.outputs)
    )
    counts = {_count(node, shape_of.get(node.outputs[0], ())) for node in found}
    given = {name for value in model.graph.inputs for name in _symbols(shape_of.get(value, ()))}
    axes = {
        number: axis
        for number, value in enumerate(model.graph.outputs)
        if value in selected and (axis := _row_axis(shape_of.get(value), counts, given)) is not None
    }
    return Selections(axes, tuple(dict.fromkeys(node.op_type for node in found)))


def _selections_in(node: ir.Node, model: ir.Model) -> list[ir.Node]:
    function = model.functions.get(node.op_identifier())
    bodies = [*subgraphs(node), *([] if function is None else [function.graph])]
    inner = [found for body in bodies for each in body for found in _selections_in(each, model)]
    return [node] if node.op_type in _SELECTIONS else inner


def _shapes(model: ir.Model, values: list[ir.Value]) -> dict[ir.Value, tuple[Size, ...]]:
    """Inferred where possible, and otherwise as stored."""
    values = [*values, *model.graph.inputs]
    stored = {
        value: tuple(d if isinstance(d, int) else dims.symbol("open") for d in value.shape)
        for value in values
        if value.shape is not None
    }
    if formats.source_format(model) != ".onnx":
        return stored
    try:
        inferred = shapes.infer(model)
    except NetweldError:
        return stored
    return stored | {v: shape for v in values if (shape := inferred.of(v).shape) is not None}


def _symbols(shape: tuple[Size, ...]) -> set[str]:
    return {name for size in shape for name in dims.symbols(size)}


def _count(node: ir.Node, shape: tuple[Size, ...]) -> Size | None:
    axis = node.attributes.get_int("axis", -1)
    is_top = node.op_type in ("TopK", "TOPK_V2")
    return shape[axis] if is_top and -len(shape) <= axis < len(shape) else None


def _row_axis(
    shape: tuple[Size, ...] | None, counts: set[Size | None], given: set[str]
) -> int | None:
    """The first that a selection has sized, or else the first that cannot be a batch."""
    if shape is None:
        return 0
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    sized = (a for a in long_axes if shape[a] in counts or not dims.symbols(shape[a]) <= given)
    fixed = (a for a in long_axes if isinstance(shape[a], int))
    return next(sized, None if None not in counts else next(fixed, None))
