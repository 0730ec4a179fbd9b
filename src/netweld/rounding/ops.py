"""What each op does to a small error in its operands. TFLite's ops go by ONNX's names here."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN
from netweld.graph.query import Array, attribute, constant_tensor, input_at, is_sparse, operands


class Need(IntEnum):
    """How much of a value's rounding its readers depend on."""

    NOTHING = 0
    DIGITS = 1
    """It is scaled far up, which shows what a sum has cancelled."""
    LAST_BIT = 2
    ZEROS = 3
    """It is divided by next to nothing where it is zero, so not even noise may appear there."""


STEPS = frozenset(
    (
        *("Floor", "Ceil", "Round", "Sign", "Mod", "Range", "OneHot", "NonZero", "Unique"),
        *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
        *("ArgMax", "ArgMin", "Hardmax", "QuantizeLinear", "DynamicQuantizeLinear"),
        *("Binarizer", "LabelEncoder", "OneHotEncoder", "NonMaxSuppression"),
        *("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
    )
)
"""Their results are exact, whatever their operands were."""
LAYERS = frozenset(("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"))
SIZES = frozenset(("Shape", "Size"))

_JUMPS = ("TopK", "ThresholdedRelu", "Shrink")
_STEEP = (
    *("Sqrt", "Log", "Reciprocal", "ReduceLogSum", "Asin", "Acos", "Acosh", "Atanh", "Atan2"),
    *("Sin", "Cos", "Tan"),  # of a large angle
)
_NORMALIZATIONS = (
    *("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"),
    *("LpNormalization", "MeanVarianceNormalization", "Normalizer"),
)
_MAGNIFY_ALL = frozenset((*STEPS, *_JUMPS, *_STEEP, *_NORMALIZATIONS))
_SUMS = frozenset(("Add", "Sub", "Sum", "BatchNormalization", *LAYERS))

# From here on, a term or a factor takes up the digits that a float32 has to spare.
_LARGE = 800.0
_MOST_ELEMENTS = 1 << 16

_TFLITE_NAMES = {
    "Conv": ("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D"),
    "ConvTranspose": ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"),
    "MatMul": ("FULLY_CONNECTED", "BATCH_MATMUL"),
    "Floor": ("FLOOR_DIV", "FLOOR_MOD"),
    "Less": ("NOT_EQUAL", "LESS_EQUAL", "GREATER_EQUAL", "WHERE", "BUCKETIZE"),
    "QuantizeLinear": ("QUANTIZE", "FAKE_QUANT"),
    "DequantizeLinear": ("DEQUANTIZE",),
    "NonMaxSuppression": ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
    "TopK": ("TOPK_V2",),
    "Sqrt": ("RSQRT",),
    "Sub": ("SQUARED_DIFFERENCE",),
    "LpNormalization": ("L2_NORMALIZATION", "INSTANCE_NORM", "RMS_NORM"),
    "Concat": ("CONCATENATION", "PACK"),
    "Where": ("SELECT", "SELECT_V2"),
    "Clip": ("RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "MAXIMUM", "MINIMUM"),
    "Sigmoid": ("LOGISTIC",),
    "ReduceSum": ("SUM",),
}


@cache
def _onnx_name(tflite_name: str) -> str:
    listed = (name for name, aliases in _TFLITE_NAMES.items() if tflite_name in aliases)
    return next(listed, tflite_name.title().replace("_", ""))


def kind_of(node: ir.Node) -> str:
    kind = _onnx_name(node.op_type) if node.domain == DOMAIN else node.op_type
    return "Round" if kind in ("Cast", "CastLike") and not _casts_to_float(node) else kind


def _casts_to_float(node: ir.Node) -> bool:
    target = input_at(node, 1) or node.outputs[0]
    dtype = attribute(node, "to", target.dtype)
    return dtype in ir.DataType._value2member_map_ and ir.DataType(dtype).is_floating_point()


def small_constant(value: ir.Value | None) -> Array | None:
    tensor = constant_tensor(value)
    if tensor is None or not 0 < tensor.size <= _MOST_ELEMENTS or is_sparse(value):
        return None
    return tensor.numpy().astype(np.float64) if tensor.dtype.is_floating_point() else None


def is_sum(kind: str) -> bool:
    return kind in _SUMS


def needs_of(node: ir.Node, kind: str) -> Iterator[tuple[ir.Value, Need]]:
    """What the node itself needs of its operands, whoever reads its result."""
    if kind in _MAGNIFY_ALL or _cancels(node, kind) or _has_steep_exponent(node, kind):
        yield from ((value, Need.LAST_BIT) for value in operands(node))
    elif kind in ("Resize", "Upsample", "GridSample"):
        is_smooth = kind == "GridSample" and attribute(node, "mode") != "nearest"
        yield from ((value, Need.LAST_BIT) for value in operands(node)[1:] if not is_smooth)
    elif kind == "BatchNormalization" and _has_large_mean(node):
        yield node.outputs[0], Need.LAST_BIT
    elif kind == "MaxPool" and len(node.outputs) > 1:
        yield operands(node)[0], Need.LAST_BIT  # ties decide the indices
    elif kind in ("Mul", "Div"):
        if kind == "Div":
            yield operands(node)[-1], Need.LAST_BIT
        factor = _largest_factor(node, kind)
        for value in operands(node) if factor > 1 else ():
            if factor * max(_largest_shift(value.producer()), 1) > _LARGE:
                yield value, Need.DIGITS


def _cancels(node: ir.Node, kind: str) -> bool:
    """A difference of two tensors, or a shift so large that it rounds or takes most digits."""
    if kind not in ("Add", "Sub", "Sum"):
        return False
    terms = operands(node)
    if all(constant_tensor(value) is None for value in terms):
        return kind == "Sub" or any(map(_is_negated, terms))
    return _largest_shift(node) > _LARGE


def _largest_shift(node: ir.Node | None) -> float:
    if node is None or kind_of(node) not in ("Add", "Sub", "Sum"):
        return 0.0
    return _largest_constant(node)


def _largest_constant(node: ir.Node) -> float:
    constants = (array for array in map(small_constant, node.inputs) if array is not None)
    return max((float(np.abs(array).max()) for array in constants), default=0.0)


def _has_large_mean(norm: ir.Node) -> bool:
    mean, variance = (small_constant(input_at(norm, index)) for index in (3, 4))
    if mean is None or variance is None or mean.shape != variance.shape:
        return False
    return bool(np.any(mean * mean > _LARGE**2 * (variance + attribute(norm, "epsilon", 1e-5))))


def _is_negated(value: ir.Value) -> bool:
    node = value.producer()
    kind = None if node is None else kind_of(node)
    if node is None or kind != "Mul":
        return kind == "Neg"
    factors = map(small_constant, node.inputs)
    return any(factor is not None and factor.max() < 0 for factor in factors)


def _has_steep_exponent(node: ir.Node, kind: str) -> bool:
    if kind != "Pow":
        return False
    exponent = constant_tensor(input_at(node, 1))
    if exponent is None or exponent.size != 1:
        return True
    number = float(exponent.numpy().item())
    return not (number >= 0 and number.is_integer())


def _largest_factor(node: ir.Node, kind: str) -> float:
    if kind == "Mul":
        return _largest_constant(node)
    divisor = small_constant(node.inputs[-1])
    return 0.0 if divisor is None else 1 / max(float(np.abs(divisor).min()), 1e-300)


def guarded_quotient(node: ir.Node, kind: str) -> tuple[ir.Value, ir.Value] | None:
    """(x, d) if the node is x / d, where only a tiny constant keeps d from being zero."""
    if kind not in ("Div", "Mul") or len(values := operands(node)) != 2:
        return None
    pairs = [(values[0], values[1])]
    if kind == "Mul":
        inverses = ((x, factor.producer()) for x, factor in (values, values[::-1]))
        pairs = [(x, operands(n)[-1]) for x, n in inverses if n is not None and _inverts(n)]
    return next((pair for pair in pairs if _is_barely_positive(pair[1])), None)


def _inverts(node: ir.Node) -> bool:
    kind = kind_of(node)
    return kind == "Reciprocal" or (kind == "Div" and constant_tensor(node.inputs[0]) is not None)


def _is_barely_positive(value: ir.Value) -> bool:
    node = value.producer()
    if node is None or kind_of(node) not in ("Add", "Max", "Clip"):
        return False
    floors = [*map(small_constant, node.inputs), np.array(attribute(node, "min", 1.0))]
    return any(floor is not None and 0 < floor.max() * _LARGE < 1 for floor in floors)
