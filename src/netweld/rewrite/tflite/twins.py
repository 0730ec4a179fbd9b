"""Shows TFLite ops to ONNX's matchers, as the standard ops that they equal."""

import numpy as np
import onnx_ir as ir

from netweld.convert.arithmetic import encoding
from netweld.errors import NetweldError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, option, tensor_record
from netweld.formats.tflite.tensors import plain_constant
from netweld.rewrite.engine.context import Context
from netweld.rewrite.tflite.matching import float_constant, is_rewritable

ERF_OPS = ("Erf", "FlexErf")
"""TensorFlow's own op, as converters name it."""

_TWINS = {
    **{name.upper(): name for name in ("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Tanh")},
    "SQUARE": "Mul",
}
_UNARY = ("NEG", "TANH", "SQUARE", *ERF_OPS)


def twin_of(node: ir.Node) -> str:
    """The standard op that this one is before its fused activation, or "" if none."""
    if len(node.inputs) != (1 if node.op_type in _UNARY else 2) or not all(node.inputs):
        return ""
    if node.domain == CUSTOM_DOMAIN:
        return "Erf" if node.op_type in ERF_OPS and len(node.outputs) == 1 else ""
    return _TWINS.get(node.op_type, "") if is_rewritable(node) else ""


class AsOnnx(Context):
    """For reading only: what a rule builds must be TFLite's own ops."""

    @staticmethod
    def of(context: Context) -> "AsOnnx":
        view = AsOnnx.__new__(AsOnnx)
        view.__dict__ = vars(context)
        return view

    def kind(self, node: ir.Node) -> str:
        twin = twin_of(node)
        return twin if twin and not option(node, "fused_activation_function") else ""

    def producer(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        node = None if value is None else value.producer()
        return node if node is not None and self.kind(node) in op_types else None

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        data = plain_constant(value) if (half := float_constant(value)) is None else half
        if (
            data is None
            and value
            and value.const_value
            and not tensor_record(value).table["sparsity"]
        ):
            try:
                stated = encoding(value)
            except NetweldError:
                return None
            data = None if stated is None else stated.real(value.const_value.numpy())
        return None if data is None else ir.Tensor(np.asarray(data))
