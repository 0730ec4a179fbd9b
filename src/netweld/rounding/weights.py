"""Tells trained weights, whose sums are noise in the last bits, from hand-made ones."""

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array, constant_tensor, input_at
from netweld.rounding.ops import LAYERS, kind_of

_STORAGE_OPS = ("DequantizeLinear", "Densify", "Cast", "Transpose", "Identity", "Reshape")
_MOST_STORAGE_OPS = 4
_SAMPLE, _GLANCE = 2048, 64
_FEW_MAGNITUDES = 16
_FINEST_FRACTION = 256
_SOME_OUTPUTS, _DENSE = 16, 0.8


def is_trained_layer(node: ir.Node, kind: str) -> bool:
    if kind not in LAYERS:
        return False
    tensors = (_stored(input_at(node, index)) for index in (1, 0))
    # TFLite's transposed convolution takes its output's shape first, and its weight second.
    weight = next((tensor for tensor in tensors if tensor is not None), None)
    if weight is None or weight.dtype == ir.DataType.STRING:
        return False
    # Only quantizing packs weights into a few bits, and reading them would unpack them all.
    return weight.dtype.bitwidth < 8 or not is_hand_made(weight.numpy())


def _stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The constant or default that the value is, or is only another form of."""
    for _ in range(_MOST_STORAGE_OPS):
        node = None if value is None else value.producer()
        if node is None or kind_of(node) not in _STORAGE_OPS:
            break
        value = node.inputs[0]
    return None if value is None else constant_tensor(value) or value.const_value


def is_hand_made(weight: Array) -> bool:
    """Whole, of few magnitudes, of one sign, or a symmetric filter. A sample decides."""
    sample = _sample(weight)
    sample = sample[sample != 0]
    ordered = np.sort(np.abs(sample))  # np.unique would import masked arrays
    magnitudes = len(ordered) - np.count_nonzero(ordered[1:] == ordered[:-1])
    if magnitudes <= min(_FEW_MAGNITUDES, 3 * len(sample) // 4):
        return True
    if weight.dtype.kind in "iu":
        return False  # quantized weights are whole, and may be of one sign, however they were made
    is_whole = np.array_equal(sample * _FINEST_FRACTION, np.rint(sample * _FINEST_FRACTION))
    return is_whole or sample.min() > 0 or sample.max() < 0 or _is_symmetric(weight)


def can_be_balanced(weight: Array, output_axis: int) -> bool:
    """Hand-made weights may promise exact sums, and zeros may be there to ignore large inputs.

    Outputs and inputs that are all zero do not count, since balancing leaves them out.
    """
    by_output = np.moveaxis(weight, output_axis, 0)
    some = by_output[:: -(-len(by_output) // _SOME_OUTPUTS)]
    is_set = (some != 0).reshape(len(some), -1)
    alive = np.count_nonzero(is_set.any(0)) * np.count_nonzero(is_set.any(1))
    return bool(np.count_nonzero(is_set) >= alive * _DENSE) and not is_hand_made(weight)


def _sample(weight: Array) -> Array:
    """Runs from a few places, so that little of a mapped file is touched."""
    if weight.size <= _SAMPLE:
        return weight.astype(np.float64).ravel()
    run = _SAMPLE // 8
    starts = np.linspace(0, weight.size - run, 8).astype(np.int64)
    return np.concatenate([weight.flat[start : start + run] for start in starts]).astype(np.float64)


def _is_symmetric(weight: Array) -> bool:
    """As a Gaussian, its derivatives and a Gabor filter are, whose two halves cancel."""
    if weight.ndim < 3:
        return False
    for axes in (range(2, weight.ndim), range(1, weight.ndim - 1)):  # channels first, and last
        corner = tuple(slice(None if axis in axes else 4) for axis in range(weight.ndim))
        part = weight[corner]
        mirrored = np.flip(part, tuple(axes))
        is_window = any(weight.shape[axis] > 1 for axis in axes)
        # Trained weights fail on the first few, which spares a pass over all.
        may_be = is_window and _equal_in_size(part.flat[:_GLANCE], mirrored.flat[:_GLANCE])
        if may_be and part.any() and _equal_in_size(part, mirrored):
            return True
    return False


def _equal_in_size(first: Array, second: Array) -> bool:
    ours, theirs = np.abs(first.astype(np.float64)), np.abs(second.astype(np.float64))
    return np.allclose(ours, theirs, rtol=1e-5, atol=0)
