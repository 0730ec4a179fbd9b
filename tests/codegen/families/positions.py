"""Tensors that depend only on sizes and positions."""

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.codegen.sweeps import LENGTHS, family


def _size_of(s, x, axis):
    return s.op("Gather", s.op("Shape", x), s.constant(axis, np.int64))


@family
def masks(s):
    x = s.input(s.size((1, 2, 3)), s.size(), s.size())
    rows, columns = _size_of(s, x, 1), _size_of(s, x, 2)
    zero, one = (s.constant(n, np.int64) for n in (0, 1))
    down = s.op("Unsqueeze", s.op("Range", zero, rows, one), s.integers(1))
    across = s.op("Range", s.op("Sub", columns, one), s.constant(-1, np.int64), s.op("Neg", one))
    causal = s.op("Where", s.op("Less", down, across), s.floats(-9), s.floats(0))
    value = numpy_helper.from_array(np.array([2], s.pick(np.float32, np.int64, bool)))
    filled = s.op("ConstantOfShape", s.op("Shape", x), value=value)
    ones = s.op("Cast", s.op("Trilu", filled, upper=s.pick(0, 1)), to=TensorProto.FLOAT)
    length = s.op("Cast", columns, to=TensorProto.FLOAT)
    return [
        s.op("Add", x, causal),
        s.op("CumSum", ones, s.constant(s.pick(1, 2), np.int64)),
        s.op("Range", s.floats(-1), length, s.floats(0.5)),
        s.op("EyeLike", causal, k=s.pick(-2, 0, 1), dtype=TensorProto.INT32),
        s.op("Mul", s.op("Shape", x), s.op("Cast", s.input(3), to=TensorProto.INT64)),
        filled,
    ]


@family
def one_hot_and_windows(s):
    depth, dims = s.pick(*LENGTHS), [s.size((*LENGTHS, 400), 4), s.size()]
    indices = s.input(
        *dims, dtype="int64", draw=lambda shape: s.rng.integers(-depth - 2, depth + 2, shape)
    )
    hot = s.op("OneHot", indices, s.integers(depth), s.input(2), axis=s.pick(0, 1, -1))
    kind = s.pick("Hann", "Hamming", "Blackman")
    return [hot, s.op(f"{kind}Window", _size_of(s, indices, 0), periodic=s.pick(0, 1))]


@family
def padded_signal(s):
    x, pads = s.input(s.size((1, 2)), s.size(least=10)), s.several(2, 0, 1, 9)
    modes = ("reflect", "edge", "wrap")
    return [s.op("Pad", x, s.integers(0, pads[0], 0, pads[1]), mode=mode) for mode in modes]


@family
def resize_ties(s):
    """The values are the positions, so one tie that falls otherwise shows."""
    sizes = (*LENGTHS, 100, 333)
    x = s.input(1, s.size(sizes), draw=lambda shape: np.arange(shape[1]).reshape(shape))
    wanted = s.op("Shape", s.input(1, s.size(sizes)))
    transforms = ("half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners")
    near_ties = s.op("Resize", x, "", s.floats([1, 1.3]))
    return [near_ties] + [
        s.op(
            "Resize",
            x,
            s.floats([0, 0.25, 1, s.pick(0.75, 1.5)]) if "crop" in transform else "",
            "",
            wanted,
            coordinate_transformation_mode=transform,
            nearest_mode=s.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        )
        for transform in s.random.sample([*transforms, "tf_crop_and_resize"], 2)
    ]
