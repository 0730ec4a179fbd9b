"""QuantizeLinear and DequantizeLinear."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, constant_array, input_at, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


class _Grid(NamedTuple):
    """Which number each code stands for, however the node spells it."""

    codes: ir.DataType
    floats: ir.DataType
    scales: tuple[float, ...]
    zeros: tuple[int, ...]
    axis: int | None

    @property
    def keeps_codes_apart(self) -> bool:
        """Whether every code comes back from its float, even if divided through a reciprocal."""
        lowest, span = float(self.floats.tiny), 2**self.codes.bitwidth
        highest = 1 / lowest / span
        # Three roundings of half an eps each must move a code by less than half.
        is_fine_enough = 3 * float(self.floats.eps) * span < 1
        return is_fine_enough and all(lowest <= abs(scale) <= highest for scale in self.scales)


def _grid(node: ir.Node, context: Context) -> _Grid | None:
    """None unless the codes are integers, with constant parameters and no blocks."""
    sides = node.inputs[0], node.outputs[0]
    codes, floats = map(context.facts.dtype, sides[:: 1 if node.op_type == _DEQUANTIZE else -1])
    if codes is None or floats is None or not codes.is_integer():
        return None
    if attribute(node, "block_size") or attribute(node, "precision"):
        return None
    scales = constant_array(input_at(node, 1))
    if scales is None or scales.dtype != floats.numpy() or not floats.is_floating_point():
        return None
    zeros = constant_array(node.inputs[2]) if input_at(node, 2) else np.zeros(scales.shape, int)
    if zeros is None:
        return None
    axis, rank = attribute(node, "axis", 1), context.facts.rank(node.inputs[0])
    axis = None if scales.size == 1 else axis % rank if rank else axis
    return _Grid(codes, floats, tuple(map(float, scales.flat)), tuple(map(int, zeros.flat)), axis)


@rule(_QUANTIZE, _DEQUANTIZE)
def merge_equal_quantizers(node: ir.Node, context: Context) -> Outcome:
    """a = QuantizeLinear(x, s); b = QuantizeLinear(x, [s], [0], axis=0)  ->  b = a

    Likewise for DequantizeLinear. The two may spell their scale and zero point differently.
    """
    x = operands(node)[0]
    if use_count(x) == 1 or (grid := _grid(node, context)) is None:
        return None
    earlier = context.earlier_equal((node.op_type, x, grid), node.outputs[0])
    twin = context.producer(earlier, node.op_type)
    if twin is None or twin.inputs[0] is not x:  # it may have been rewritten since it was filed
        return None
    return Replacement.of(node, twin.outputs[0])


@rule(_QUANTIZE)
def remove_quantizer_round_trip(node: ir.Node, context: Context) -> Outcome:
    """QuantizeLinear(DequantizeLinear(q, s, z), s, z)  ->  q

    The floats between them must tell every code from its neighbours. The opposite pair rounds and
    clamps, so it always stays.
    """
    if (source := context.producer(node.inputs[0], _DEQUANTIZE)) is None:
        return None
    grid = _grid(node, context)
    if grid is None or grid != _grid(source, context):
        return Declined("the two are not known to have one type, scale and zero point")
    if not grid.keeps_codes_apart:
        return Declined("the floats between them may round, overflow or underflow a code")
    return Replacement.of(node, operands(source)[0])
