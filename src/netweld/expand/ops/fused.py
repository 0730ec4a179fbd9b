"""Layers that ONNX Runtime's graph optimizer has fused with their neighbours."""

from collections.abc import Sequence
from typing import Any

from netweld.expand.body import Body, Optional, Value
from netweld.expand.registry import expansion

# Each activation that a fused layer may name, with its parameters in order.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _activated(b: Body, y: Value, name: str, parameters: dict[str, float]) -> Value:
    if not name:
        return y
    if name in ("ScaledTanh", "ParametricSoftplus"):
        curve = "Tanh" if name == "ScaledTanh" else "Softplus"
        return b.times(b.op(curve, b.times(y, parameters["beta"])), parameters["alpha"])
    b.refuse_if(name not in _ACTIVATIONS, f"the activation {name!r}")
    return b.op(name, y, **{key: parameters.get(key) for key in _ACTIVATIONS[name]})


@expansion("FusedConv")
def convolution(
    b: Body,
    x: Value,
    w: Value,
    bias: Optional,
    residual: Optional,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Value:
    y = b.plus(b.Conv(x, w, bias, **geometry), residual)
    if activation == "Clip":
        return b.Clip(y, *activation_params)
    return _activated(
        b, y, activation, dict(zip(("alpha", "beta"), activation_params, strict=False))
    )


@expansion("FusedGemm")
def gemm(
    b: Body, x: Value, w: Value, bias: Optional, *, activation: str = "", **rest: Any
) -> Value:
    own = [name for name in rest if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): rest.pop(name) for name in own}
    return _activated(b, b.Gemm(x, w, bias, **rest), activation, parameters)


@expansion("FusedMatMul", "TransposeMatMul")
def matmul(
    b: Body,
    x: Value,
    w: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(operand: Value, swaps: int, rows_first: int) -> Value:
        if not (swaps or rows_first) or b.rank(operand) < 2:
            return operand
        *batch, rows, columns = range(b.rank(operand))
        if rows_first:
            rows, *batch = *batch, rows
        return b.Transpose(operand, perm=[*batch, *((columns, rows) if swaps else (rows, columns))])

    y = b.MatMul(arranged(x, transA, transBatchA), arranged(w, transB, transBatchB))
    return b.times(y, alpha)


@expansion("Gelu", "BiasGelu")
def gelu(b: Body, x: Value, bias: Optional) -> Value:
    return b.Gelu(b.plus(x, bias))


@expansion("FastGelu")
def fast_gelu(b: Body, x: Value, bias: Optional) -> Value:
    return b.Gelu(b.plus(x, bias), approximate="tanh")


@expansion("QuickGelu")
def quick_gelu(b: Body, x: Value, *, alpha: float = 1.702) -> Value:
    return b.Mul(x, b.Sigmoid(b.times(x, alpha)))
