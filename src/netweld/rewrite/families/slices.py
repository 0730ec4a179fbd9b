"""Slice, Split and Concat."""

from typing import NamedTuple

import onnx_ir as ir

from netweld.graph.query import attribute, has_reference_attribute, is_op, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule

_INT64_MAX = 2**63 - 1
_MAX_SIBLINGS = 64


class _Range(NamedTuple):
    start: int
    end: int
    step: int


def _ranges(node: ir.Node, context: Context) -> dict[int, _Range] | None:
    """A Slice's constant bounds, by non-negative axis."""
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (context.int_list(node, n, i) for i, n in enumerate(names, 1))
    if starts is None or ends is None or axes is None or steps is None:
        return None
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    rank = context.facts.rank(node.inputs[0])
    if not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    if rank is None and min(axes, default=0) < 0:
        return None
    bounds = map(_Range, starts, ends, steps)
    return {a + (rank or 0) * (a < 0): found for a, found in zip(axes, bounds, strict=True)}


@rule("Slice")
def remove_idle_slice(node: ir.Node, context: Context) -> Outcome:
    """x[0:]  ->  x, where the result has the shape of x and no step is negative"""
    steps = context.int_list(node, "steps", 4)
    if steps is None or min(steps, default=1) < 0:
        return None
    if not context.facts.same_shape(node.inputs[0], node.outputs[0]):
        return None
    return Replacement.of(node, operands(node)[0])


@rule("Slice")
def merge_slices(node: ir.Node, context: Context) -> Outcome:
    """x[a:b][:, c:d]  ->  x[a:b, c:d];  x[2:9][1:4]  ->  x[3:6]"""
    inner = context.producer(node.inputs[0], "Slice")
    if inner is None or use_count(inner.outputs[0]) != 1:
        return None
    merged, outer = _ranges(inner, context), _ranges(node, context)
    if merged is None or outer is None:
        return None
    for axis, second in outer.items():
        composed = _compose(merged[axis], second) if axis in merged else second
        if composed is None:
            return Declined("both cut one axis, with a step or from its end")
        merged[axis] = composed
    starts, ends, steps = ([found[part] for found in merged.values()] for part in range(3))
    data, axes = inner.inputs[0], list(merged)
    if context.opset < 10:
        return Replacement.of(node, context.op("Slice", data, starts=starts, ends=ends, axes=axes))
    bounds = map(context.int64, (starts, ends, axes, steps))
    return Replacement.of(node, context.op("Slice", data, *bounds))


def _compose(first: _Range, second: _Range) -> _Range | None:
    if first.step != 1 or second.step < 1 or min(first.start, second.start) < 0:
        return None
    start = min(first.start + second.start, _INT64_MAX)
    if second.end == _INT64_MAX:
        return _Range(start, first.end, second.step)
    if second.end >= 0 and first.end >= 0:
        return _Range(start, min(first.end, first.start + second.end), second.step)
    if second.end < 0 and (first.end < 0 or first.end == _INT64_MAX):
        return _Range(start, max(second.end + min(first.end, 0), -_INT64_MAX), second.step)
    return None


@rule("Slice", files_only=True)
def merge_slices_into_split(node: ir.Node, context: Context) -> Outcome:
    """x[:, :a], x[:, a:]  ->  Split(x), where the Slices tile an axis of known size"""
    data = operands(node)[0]
    if not 1 < use_count(data) <= _MAX_SIBLINGS or (own := _span(node, context)) is None:
        return None
    axis, _, _, length = own
    spans = {
        span[1]: (span[2], sibling)
        for sibling in (*data.consumers(), node)
        if sibling.graph is node.graph and sibling.inputs[0] is data
        if (span := _span(sibling, context)) is not None and span[0] == axis
    }
    tiles, reached = {}, 0
    while reached in spans:
        end, sibling = spans[reached]
        tiles[sibling], reached = end - reached, end
    if reached != length or len(tiles) < 2 or node not in tiles:
        return None
    if any(context.positions[n] <= context.positions[node] for n in tiles if n is not node):
        return None  # the Split goes where the first Slice is
    pieces = context.split(data, axis, list(tiles.values()))
    return Replacement({tile.outputs[0]: piece for tile, piece in zip(tiles, pieces, strict=True)})


def _span(node: ir.Node, context: Context) -> tuple[int, int, int, int] | None:
    """Axis, start, end and the axis's length, for a plain, non-empty cut of one static axis."""
    if not is_op(node, "Slice") or has_reference_attribute(node):
        return None
    ranges, shape = _ranges(node, context), context.facts.shape(node.inputs[0])
    if ranges is None or shape is None or len(ranges) != 1:
        return None
    ((axis, cut),) = ranges.items()
    length = shape[axis]
    if not isinstance(length, int) or cut.step != 1:
        return None
    start, end, _ = slice(cut.start, cut.end).indices(length)
    return (axis, start, end, length) if start < end else None


def _same_axis(first: ir.Node, second: ir.Node, context: Context) -> bool:
    distance = abs(attribute(first, "axis", 0) - attribute(second, "axis", 0))
    return distance in (0, context.facts.rank(first.outputs[0]))


@rule("Concat")
def simplify_concat(node: ir.Node, context: Context) -> Outcome:
    """Concat(Concat(a, b), empty, c)  ->  Concat(a, b, c)"""
    axis = attribute(node, "axis")
    inputs: list[ir.Value] = []
    for value in operands(node):
        inner, shape = context.producer(value, "Concat"), context.facts.shape(value)
        if shape and shape[axis] == 0:
            continue
        nested = inner is not None and use_count(value) == 1 and _same_axis(inner, node, context)
        if inner is not None and nested and len(inner.inputs) < _MAX_SIBLINGS:
            inputs += operands(inner)
        else:
            inputs.append(value)
    if not inputs or inputs == operands(node):
        return None
    return Replacement.of(node, context.like(node, *inputs))


@rule("Concat")
def cancel_split_and_concat(node: ir.Node, context: Context) -> Outcome:
    """Concat(*Split(x))  ->  x, on the same axis and in the same order"""
    split = context.producer(node.inputs[0], "Split")
    if split is None or tuple(split.outputs) != tuple(node.inputs):
        return None
    return Replacement.of(node, operands(split)[0]) if _same_axis(split, node, context) else None
