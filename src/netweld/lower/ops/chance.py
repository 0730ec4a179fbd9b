"""Random ops: a step that draws a key, and a formula of that key and the position."""

import struct

import onnx_ir as ir

from netweld.dims import minimum
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.reduction import collapsed, finite_or_zero
from netweld.lower.ops.scanning import accumulated
from netweld.lower.schedule.indexed import Settled
from netweld.program.expression import Expr, load, result
from netweld.program.kernels import Pass
from netweld.program.signals import Draw
from netweld.program.view import Shape


def _drawn(context: Context, distribution: str, shape: Shape) -> Expr:
    key, seed = context.memory.allocate("int64", ()), attribute(context.node, "seed")
    bits = None if seed is None else struct.unpack("<q", struct.pack("<d", seed))[0]
    kernel = Draw(key, result(0, "int64"), context.generator(), bits)
    context.emit(key, kernel.formula, work=Settled(kernel, "key", 100))
    return context.position(shape).apply(distribution, load(key), dtype="float32")


@lowers("RandomUniform", "RandomUniformLike")
def lower_uniform(context: Context, node: ir.Node) -> None:
    shape, low = context.output_shape, attribute(node, "low", 0.0)
    numbers = _drawn(context, "uniform", shape) * (attribute(node, "high", 1.0) - low) + low
    need(context.dtype(node.outputs[0]) == "float32")
    context.define(context.filled(shape, numbers))


@lowers("RandomNormal", "RandomNormalLike")
def lower_normal(context: Context, node: ir.Node) -> None:
    shape, scale = context.output_shape, attribute(node, "scale", 1.0)
    numbers = _drawn(context, "normal", shape) * scale + attribute(node, "mean", 0.0)
    need(context.dtype(node.outputs[0]) == "float32")
    context.define(context.filled(shape, numbers))


@lowers("Bernoulli")
def lower_bernoulli(context: Context, node: ir.Node) -> None:
    chances = context.plain(context.floats())
    is_one = _drawn(context, "uniform", chances.shape).compare("less", load(chances))
    context.define(context.filled(chances.shape, is_one.cast(context.dtype(node.outputs[0]))))


@lowers("Multinomial")
def lower_multinomial(context: Context, node: ir.Node) -> None:
    """A sample's class is the number of running sums of the weights that it passes."""
    logits, (batch, samples) = context.plain(context.floats()), context.output_shape
    logits = context.taken_as(logits, (batch, logits.shape[-1]))
    classes = logits.shape[1]
    context.require(classes - minimum(batch, 1), "it has no classes")
    largest = collapsed(
        context, logits, [1], ([Pass("max", load(logits))], finite_or_zero(result()))
    )
    weights = context.filled(logits.shape, (load(logits) - load(largest)).apply("exp"))
    sums = accumulated(context, weights, 1)
    total = load(sums.sliced(1, classes - 1, 1))
    marks = context.filled((batch, samples), _drawn(context, "uniform", (batch, samples)) * total)
    rows = sums.sliced(1, 0, classes - 1).with_axis(1, samples)
    passed = load(rows).compare("less_equal", load(marks.with_axis(2, classes - 1))).cast("int32")
    count = result(0, "int32").cast(context.dtype(node.outputs[0]))
    context.define(collapsed(context, rows, [2], ([Pass("add", passed)], count)).permuted([0, 1]))
