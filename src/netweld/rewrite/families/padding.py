"""Pad."""

import math

import onnx_ir as ir

from netweld.graph.query import attribute, constant_array, input_at, operands
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.families.activations import clip_bounds

_NEVER_NEGATIVE = ("Relu", "Abs", "Sigmoid", "HardSigmoid", "Exp", "Softmax")


@rule("Pad")
def remove_idle_pad(node: ir.Node, context: Context) -> Outcome:
    """Pad(x) by nothing  ->  x"""
    amounts = context.int_list(node, "pads", 1)
    return None if amounts is None or any(amounts) else Replacement.of(node, operands(node)[0])


@rule("Conv")
def fold_pad_into_conv(node: ir.Node, context: Context) -> Outcome:
    """Conv(Pad(x, p), pads=q)  ->  Conv(x, pads=p + q)

    The Pad adds zeros, to spatial axes only, and crops nothing.
    """
    if (pad := context.producer(node.inputs[0], "Pad")) is None:
        return None
    if _fill(pad) != 0:
        return Declined("the Pad does not fill with zeros")
    pads = _total_pads(pad, node, context.facts.rank(node.inputs[1]), context)
    if isinstance(pads, Declined):
        return pads
    folded = context.like(node, pad.inputs[0], *node.inputs[1:], pads=pads, auto_pad=None)
    return Replacement.of(node, folded)


@rule("AveragePool", "MaxPool")
def fold_pad_into_pool(node: ir.Node, context: Context) -> Outcome:
    """pool(Pad(x, p), pads=q)  ->  pool(x, pads=p + q)

    An average counts the zeros, so it must not ignore padding of its own. A maximum ignores its
    padding, so the fill must be unable to win: minus infinity, or zero after an op such as Relu.
    Declined with `ceil_mode`, with dilation, and where a window could lie wholly in the padding.
    """
    if (pad := context.producer(node.inputs[0], "Pad")) is None:
        return None
    kernel = attribute(node, "kernel_shape")
    pads = _total_pads(pad, node, len(kernel) + 2, context)
    if isinstance(pads, Declined):
        return pads
    if attribute(node, "ceil_mode", 0) or any(d != 1 for d in attribute(node, "dilations", ())):
        return Declined("with ceil_mode or dilation, padding and data are not interchangeable")
    if any(amount >= size for amount, size in zip(pads, [*kernel, *kernel], strict=True)):
        return Declined("a window would lie wholly in the padding")
    changes: dict[str, object] = {"pads": pads, "auto_pad": None}
    if node.op_type == "AveragePool":
        if _fill(pad) != 0:
            return Declined("the Pad does not fill with zeros")
        if not attribute(node, "count_include_pad", 0) and any(attribute(node, "pads", ())):
            return Declined("the pool leaves its own padding out of the average")
        changes["count_include_pad"] = 1
    elif any(value.name for value in node.outputs[1:]):
        return Declined("the indices refer to the padded tensor")
    elif _fill(pad) != -math.inf and not (_fill(pad) == 0 and _is_never_negative(pad, context)):
        return Declined("the fill could be a window's maximum")
    return Replacement.of(node, context.like(node, pad.inputs[0], **changes))


def _fill(pad: ir.Node) -> float | None:
    if attribute(pad, "mode", "constant") != "constant":
        return None
    if (value := input_at(pad, 2)) is None:
        return float(attribute(pad, "value", 0.0))
    array = constant_array(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def _is_never_negative(pad: ir.Node, context: Context) -> bool:
    if (clip := context.producer(pad.inputs[0], "Clip")) is not None:
        return all(bound is not None and bound >= 0 for bound in clip_bounds(clip))
    return context.producer(pad.inputs[0], *_NEVER_NEGATIVE) is not None


def _total_pads(
    pad: ir.Node, window: ir.Node, rank: int | None, context: Context
) -> list[int] | Declined:
    """The `pads` attribute that does the work of both nodes."""
    amounts, axes = context.int_list(pad, "pads", 1), context.int_list(pad, "axes", 3)
    if rank is None or amounts is None or axes is None:
        return Declined("the amounts of the Pad are not known")
    axes = axes or tuple(range(rank))
    if len(amounts) != 2 * len(axes):
        return Declined("the amounts of the Pad do not fit the tensor")
    begins, ends = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        begins[axis % rank], ends[axis % rank] = amounts[index], amounts[index + len(axes)]
    if min(amounts) < 0:
        return Declined("the Pad crops")
    if any(begins[:2] + ends[:2]):
        return Declined("the Pad grows the batch or the channels")
    auto_pad = attribute(window, "auto_pad", "NOTSET")
    if auto_pad.startswith("SAME"):
        return Declined("auto_pad derives more padding from the padded size")
    added = begins[2:] + ends[2:]
    own = attribute(window, "pads") if auto_pad != "VALID" else None
    return [a + b for a, b in zip(added, own or [0] * len(added), strict=True)]
