"""The shapes of results that depend on data, as formulas of sizes that a run reads from tensors."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from netweld.dims import Size, broadcast, ceil_div, maximum, minimum, product, symbol_name
from netweld.graph.query import attribute, constant_tensor, describe, input_at
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.crossings import settle
from netweld.lower.operands.elementwise import scalar
from netweld.lower.ops.padding import pad_amounts
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.ops.scales import resized_axes, scales_of
from netweld.lower.ops.signals import frames_of, transformed_axis
from netweld.lower.ops.slicing import clamped_index, slices_of
from netweld.program.expression import Expr, constant, where
from netweld.program.view import Shape, replaced

# Gives a shape for each output.
Rule = Callable[[Context, ir.Node], list[Shape]]

# Each with the inputs that decide its sizes.
_RULES: dict[str, tuple[Rule, Sequence[int]]] = {}


def _measures(*op_types: str, by: Sequence[int] = (1,)) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(op_types, (rule, by)))
        return rule

    return register


def _is_data(context: Context, value: ir.Value | None) -> bool:
    if value is None or constant_tensor(value) is not None:
        return False
    return None in (context.shapes.of(value).elements or [None])


def measure_outputs(context: Context, node: ir.Node) -> None:
    """Have the run find the sizes of the node's results, if inference left any open."""
    if node.op_type not in _RULES:
        return
    rule, inputs = _RULES[node.op_type]
    declared = [context.shapes.of(value).shape for value in node.outputs]
    need(declared[0] is not None)
    is_open = not all(context.knows(shape or ()) for shape in declared)
    if not is_open and not any(_is_data(context, input_at(node, index)) for index in inputs):
        return
    for stated, found in zip(declared, rule(context, node), strict=False):
        need(stated is not None and len(stated) == len(found))
        for size in found:
            context.require(size, f"a size of its result would be {size}")
        settle(context, stated or (), found, f"the result of {describe(node)}")


def _named(context: Context, formula: Size) -> Size:
    """A symbol for a size that is not negative, which keeps products of such formulas short."""
    if isinstance(formula, int) or symbol_name(formula):
        return formula
    context.assign({(size := context.new_symbol()): formula})
    return size


def _listed(context: Context, index: int, count: int | None = None) -> list[Size]:
    sizes = context.sizes(index)
    need(sizes is not None and count in (None, len(sizes)))
    return sizes or []


def _computed(context: Context, number: Expr) -> Size:
    return context.measured(context.filled((), number.cast("int64"), None))


@_measures("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow", by=[0])
def _as_listed(context: Context, node: ir.Node) -> list[Shape]:
    return [tuple(_listed(context, 0))]


@_measures("Range", by=[0, 1, 2])
def _range(context: Context, node: ir.Node) -> list[Shape]:
    start, limit, step = (scalar(context, index) for index in range(3))
    span = limit - start
    if step.dtype.startswith("float"):
        steps = (span.cast("float64") / step.cast("float64")).apply("ceil")
        # NaN fails the comparison.
        steps = where(steps.compare("less", 2.0**62), steps.apply("at_least", 0), -1).cast("int64")
    else:
        span, step = limit.cast("int64") - start.cast("int64"), step.cast("int64")
        is_forward = span.compare("greater", 0).compare("equal", step.compare("greater", 0))
        steps = span / step + span.apply("remainder", step).cast("bool").cast("int64")
        steps = where(is_forward, steps, 0)
    count = _computed(context, where(step.compare("unequal", 0), steps, -1))
    context.require(count, "its step is 0, or it has no end")
    return [(count,)]


@_measures("Reshape")
def _reshape(context: Context, node: ir.Node) -> list[Shape]:
    source, sizes, is_rest = context.shape(node.inputs[0]), [], []
    for axis, entry in enumerate(_listed(context, 1)):
        context.require(entry + 1, f"its target has a size of {entry}")
        size = maximum(entry, 0)
        if axis < len(source) and not attribute(node, "allowzero"):
            size += source[axis] * (1 - minimum(maximum(entry, -entry), 1))
        sizes.append(_named(context, size))
        is_rest.append(_named(context, maximum(-entry, 0)))
    context.require(1 - sum(is_rest), "its target has more than one -1")
    given = product(_named(context, size + flag) for size, flag in zip(sizes, is_rest, strict=True))
    rest = product(source) // maximum(given, 1)
    return [tuple(size + flag * rest for size, flag in zip(sizes, is_rest, strict=True))]


@_measures("Expand")
def _expand(context: Context, node: ir.Node) -> list[Shape]:
    source, target, shape = context.shape(node.inputs[0]), _listed(context, 1), []
    for axis in range(-max(len(source), len(target)), 0):
        size, asked = (sizes[axis] if -axis <= len(sizes) else 1 for sizes in (source, target))
        context.require(asked, f"its target has a size of {asked}")
        shape.append(broadcast(size, _named(context, maximum(asked, 0))))
        message = f"it cannot expand {size} to {asked}"
        context.require(minimum(_apart(asked, 1), _apart(asked, shape[-1])), message, exact=True)
    return [tuple(shape)]


def _apart(first: Size, second: Size) -> Size:
    return maximum(first - second, second - first)


@_measures("Tile")
def _tile(context: Context, node: ir.Node) -> list[Shape]:
    source = context.shape(node.inputs[0])
    repeats = _listed(context, 1, len(source))
    for count in repeats:
        context.require(count, f"it cannot repeat {count} times")
    return [tuple(size * count for size, count in zip(source, repeats, strict=True))]


@_measures("Slice", by=[1, 2])
def _slice(context: Context, node: ir.Node) -> list[Shape]:
    shape, slices = context.shape(node.inputs[0]), slices_of(context, node)
    ends = context.sizes(2, "ends") or []
    need(len(ends) == len(slices))
    for (axis, first, step), end in zip(slices, ends, strict=True):
        # Going backwards to these ends, ONNX Runtime takes all and the specification nothing.
        need(step > 0 or end not in (2**31 - 1, 2**63 - 1))
        size = shape[axis]
        last = clamped_index(context, end, size, *((0, size) if step > 0 else (-1, size - 1)))
        distance = maximum(last - first if step > 0 else first - last, 0)
        shape = replaced(shape, axis, minimum(ceil_div(distance, min(abs(step), 2**62)), size))
    return [shape]


@_measures("Split")
def _split(context: Context, node: ir.Node) -> list[Shape]:
    shape = context.shape(node.inputs[0])
    (axis,) = normal_axes([attribute(node, "axis", 0)], len(shape))
    return [replaced(shape, axis, size) for size in _listed(context, 1, len(node.outputs))]


@_measures("Pad")
def _pad(context: Context, node: ir.Node) -> list[Shape]:
    shape = context.shape(node.inputs[0])
    return [tuple(map(sum, zip(shape, *pad_amounts(context, len(shape)), strict=True)))]


@_measures("TopK")
def _top(context: Context, node: ir.Node) -> list[Shape]:
    shape, (count,) = context.shape(node.inputs[0]), _listed(context, 1, 1)
    (axis,) = normal_axes([attribute(node, "axis", -1)], len(shape))
    context.require(shape[axis] - count, f"its k of {count} is larger than its axis")
    return [replaced(shape, axis, minimum(count, shape[axis]))] * 2


@_measures("OneHot")
def _one_hot(context: Context, node: ir.Node) -> list[Shape]:
    shape = context.shape(node.inputs[0])
    (axis,) = normal_axes([attribute(node, "axis", -1)], len(shape) + 1)
    return [(*shape[:axis], _computed(context, scalar(context, 1)), *shape[axis:])]


@_measures("Resize", "Upsample", by=[1, 2, 3])
def _resize(context: Context, node: ir.Node) -> list[Shape]:
    shape = source = context.shape(node.inputs[0])
    axes, scales = resized_axes(node, len(shape)), scales_of(context, node)
    is_sized = input_at(node, 3) is not None and context.shape(node.inputs[3]) != (0,)
    if scales is None:
        counts = _listed(context, 3, len(axes))
    else:
        need(len(scales) == len(axes))
        counts = []
        for axis, scale in zip(axes, scales, strict=True):
            if scale.op == "constant" and scale.number == 1:
                counts.append(source[axis])
                continue
            count = scale.apply("rounded_mul", constant(source[axis])) + 0.5 * is_sized
            is_sound = count.compare("less", 2.0**62).apply("and", scale.compare("greater", 0))
            counts.append(_computed(context, where(is_sound, count, -1)))
            context.require(counts[-1], "a scale is not a positive number")
    for axis, size in zip(axes, counts, strict=True):
        shape = replaced(shape, axis, size)
    return [shape]


@_measures("DFT")
def _fourier(context: Context, node: ir.Node) -> list[Shape]:
    shape, (length,) = context.shape(node.inputs[0]), _listed(context, 1, 1)
    one_sided, inverse = attribute(node, "onesided"), attribute(node, "inverse")
    bins = length // 2 + 1 if one_sided and not inverse else length
    shape = replaced(shape, transformed_axis(context, node, len(shape)), bins)
    return [replaced(shape, -1, 1 if one_sided and inverse else 2)]


@_measures("STFT", by=[1, 3])
def _short_time(context: Context, node: ir.Node) -> list[Shape]:
    (batch, samples, *_), (length, step) = context.shape(node.inputs[0]), frames_of(context, node)
    context.require(samples - length, "its signal is shorter than a frame")
    bins = length // 2 + 1 if attribute(node, "onesided", 1) else length
    return [(batch, (samples - length) // maximum(step, 1) + 1, bins, 2)]


@_measures("Col2Im", by=[1, 2])
def _image(context: Context, node: ir.Node) -> list[Shape]:
    (batch, rows, _), block = context.shape(node.inputs[0]), product(_listed(context, 2))
    return [(batch, rows // maximum(block, 1), *_listed(context, 1))]


@_measures("AffineGrid")
def _grid(context: Context, node: ir.Node) -> list[Shape]:
    sizes = _listed(context, 1)
    return [(*sizes[:1], *sizes[2:], len(sizes) - 2)]


@_measures("MaxUnpool", by=[2])
def _unpooled(context: Context, node: ir.Node) -> list[Shape]:
    return [tuple(_listed(context, 2))]
