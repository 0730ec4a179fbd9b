"""The Fourier transform, and the way from complex tensors back to real ones."""

import onnx_ir as ir

from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.results import Complex, Result
from netweld.convert.scope import Scope


@converts("RFFT2D")
def real_fourier_transform(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.value(node.inputs[0])
    (height, width), (*batch, rows, columns) = scope.entries(node.inputs[1]), emit.sizes(x)
    signals = emit.with_sizes(x, [emit.entry("Mul", 1, *batch), rows, columns, 1])
    y = emit.op("DFT", signals, emit.number(width), emit.number(2), onesided=1)
    if (rows, height) != (1, 1):  # as they are in the frames of tf.signal.stft
        y = emit.op("DFT", y, emit.number(height), emit.number(1))
    sizes = [*batch, height, emit.entry("Add", emit.entry("Div", width, 2), 1)]
    real, imaginary = (emit.with_sizes(emit.sliced(y, 3, at, at + 1), sizes) for at in (0, 1))
    return Complex(Placed(real), Placed(imaginary))


@converts("REAL", "IMAG", "COMPLEX_ABS")
def real_valued(node: ir.Node, scope: Scope) -> Result:
    emit, real = scope.emit, scope.placed(node.inputs[0])
    if node.op_type == "REAL":
        return real
    imaginary = scope.imaginary(node.inputs[0], real.order)
    if node.op_type == "IMAG":
        return Placed(imaginary, real.order)
    squares = (emit.op("Mul", part, part) for part in (real.value, imaginary))
    return Placed(emit.op("Sqrt", emit.op("Add", *squares)), real.order)
