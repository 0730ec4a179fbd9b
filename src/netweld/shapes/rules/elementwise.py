"""Ops whose result has the shape of their operands: activations, norms, quantization."""

import onnx_ir as ir

from netweld.shapes.facts import Fact, Shape
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site


def dtype_attribute(site: Site, name: str) -> ir.DataType | None:
    code = site.attribute(name)
    if isinstance(code, str):  # Cast's first version
        code = ir.DataType.__members__.get(code, code)
    if not code:
        return None
    site.check(code in list(ir.DataType), f"its attribute {name!r} is {code!r}, which is no type")
    return ir.DataType(code)


def broadcast_operands(site: Site) -> Shape:
    if site.attribute("broadcast"):  # before opset 7, the second operand stretched to the first
        return site.shape(0)
    return site.broadcast_shapes([site.shape(index) for index in range(len(site.inputs))])


def stretch_operand(site: Site, index: int, target: Shape) -> None:
    """The input, if present, must broadcast to the target without widening it."""
    fact = site.optional(index)
    if fact is None or fact.shape is None:
        return
    site.check(
        len(fact.shape) <= len(target),
        f"its input {index} has rank {len(fact.shape)}, but needs rank {len(target)} or less",
    )
    for size, full in zip(reversed(fact.shape), reversed(target), strict=False):
        site.stretch(size, full)


@rule("Identity")
def identity(site: Site) -> Fact:
    return site.fact()


@rule(
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan"),
    *("Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu", "Shrink"),
    *("Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "ThresholdedRelu"),
    *("BitwiseNot", "Erf", "Exp", "Expm1", "IsInf", "IsNaN", "Log", "Log1p", "RegexFullMatch"),
    *("GroupNormalization", "LRN", "MeanVarianceNormalization"),
    *(
        "CumProd",
        "CumSum",
        "LogCumSumExp",
        "ReverseSequence",
        "RotaryEmbedding",
        "Trilu",
    ),
)
def same_shape(site: Site) -> Fact:
    return site.tensor(site.fact().shape)


@rule("TensorScatter")
def scatter_into_cache(site: Site) -> Fact:
    cache = site.shape()
    axis = site.axis(site.attribute("axis", -2), len(cache))
    pairs = enumerate(zip(cache, site.shape(1, rank=len(cache)), strict=True))
    return site.tensor(
        size if index == axis else site.unify(size, new, f"the sizes of axis {index}")
        for index, (size, new) in pairs
    )


@rule("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def along_axis(site: Site) -> Fact:
    shape = site.shape()
    site.axis(site.attribute("axis", -1), len(shape))
    return site.tensor(shape)


@rule("Sum", "Mean", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "StringConcat")
def broadcasting(site: Site) -> Fact:
    return site.tensor(broadcast_operands(site))


@rule("PRelu")
def prelu(site: Site) -> Fact:
    # ONNX Runtime lets the slope widen the result, which the specification forbids.
    return site.tensor(site.shape() if site.opset < 7 else broadcast_operands(site))


@rule("Dropout")
def dropout(site: Site) -> list[Fact]:
    return [site.tensor(site.fact().shape, output=index) for index in range(2)]


def _per_channel(site: Site, shape: Shape) -> Shape:
    """The shape, with its channels unified with the length of every other input."""
    channels = shape[1] if len(shape) > 1 else 1
    for index in range(1, len(site.inputs)):
        (length,) = site.shape(index, rank=1)
        channels = site.unify(channels, length, f"the channels and the length of input {index}")
    return (shape[0], channels, *shape[2:]) if len(shape) > 1 else shape


@rule("BatchNormalization")
def batch_normalization(site: Site) -> list[Fact]:
    shape = site.shape(min_rank=1)
    if site.attribute("spatial", 1):
        shape = _per_channel(site, shape)
    statistics = [
        site.tensor(site.fact(3).shape, output=n) for n in range(1, len(site.node.outputs))
    ]
    return [site.tensor(shape), *statistics]


@rule("InstanceNormalization")
def instance_normalization(site: Site) -> Fact:
    return site.tensor(_per_channel(site, site.shape(min_rank=2)))


@rule("LayerNormalization", "RMSNormalization")
def layer_normalization(site: Site) -> list[Fact]:
    shape = site.shape()
    axis = site.axis(site.attribute("axis", -1), len(shape))
    for index in (1, 2):
        stretch_operand(site, index, shape)
    reduced = (*shape[:axis], *(1 for _ in shape[axis:]))
    stash = dtype_attribute(site, "stash_type") or ir.DataType.FLOAT
    return [site.tensor(shape), *(site.tensor(reduced, dtype=stash) for _ in range(2))]


@rule("QuantizeLinear")
def quantize(site: Site) -> Fact:
    zero_point = site.optional(2)
    default = zero_point.dtype if zero_point else ir.DataType.UINT8
    return Fact(dtype_attribute(site, "output_dtype") or default, site.fact().shape)


@rule("DequantizeLinear")
def dequantize(site: Site) -> Fact:
    default = site.fact(1).dtype if site.opset >= 19 else ir.DataType.FLOAT
    return Fact(dtype_attribute(site, "output_dtype") or default, site.fact().shape)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(site: Site) -> list[Fact]:
    return [site.tensor(site.fact().shape), site.tensor((), output=1), site.tensor((), output=2)]


@rule("RandomNormalLike", "RandomUniformLike", "Bernoulli", "EyeLike")
def like(site: Site) -> Fact:
    return Fact(dtype_attribute(site, "dtype") or site.fact().dtype, site.fact().shape)
