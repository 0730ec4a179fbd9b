"""Scalars, empty tensors, ties and rare attributes of the ops that run in NumPy."""

import numpy as np
import pytest

from netweld.evaluate import Operator
from tests.evaluate.single import assert_like_ort, case, evaluate, f32, i64, normal, single, text

X, IMAGES = normal(2, 3, 4), normal(2, 4, 7, 6)
TIES = np.rint(normal(6, 2))
REGIONS = f32([[0, 0, 0, 5, 6], [1, 1.5, 2.5, 3.2, 2.5], [1, -3, -2, 9, 12], [0, 20, 20, 30, 30]])
BYTES = np.arange(12, dtype=np.uint8).reshape(3, 4)
HALVES = normal(500).astype(np.float16), np.float16(0.013), np.int16(3)
KEYS = normal(2, 2, 5, 6)
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
CASES = [
    *(case(op, f32(-2)) for op in ("Softsign", "NonZero", "ReduceLogSumExp")),
    *(case(f"Reduce{name}", X, i64([1, -2]), keepdims=0) for name in REDUCTIONS),
    *(case(f"Reduce{name}", X[:0], i64([0])) for name in REDUCTIONS),
    *(case(f"Reduce{name}", X, noop_with_empty_axes=1) for name in REDUCTIONS),
    *(case(op, np.int32([2**30, 2**30, 7])) for op in ("ReduceMean", "ReduceL2")),
    case("ReduceLogSum", i64([20, 30]), opset=13),
    case("Clip", f32(3), f32([0]), f32([1])),
    case("Clip", f32([-np.inf, 3]), None, f32(np.nan)),
    case("Cast", text(["1.5", " 7", "-2", "9007199254740993"]), to=7),
    case("Cast", text(["0", "12"]), to=9),
    case("Cast", text(["NaN", "-INF", "1e-5"]), to=10),
    case("CastLike", np.array([True, False]), text(["a"])),
    case("CastLike", X, text(["a"])),
    case("CumProd", X, i64([1]), opset=26),
    case("TopK", f32([1, np.nan, 3, 3]), i64([3]), outputs=2),
    case("MaxPool", f32([[[1, np.nan, 3, 2]]]), kernel_shape=[2]),
    case("Dropout", X, opset=10, outputs=2),
    *(case("Unique", TIES, outputs=4, sorted=order, axis=0) for order in (0, 1)),
    case("Unique", text([["b", "a"], ["a", ""], ["b", "a"]]), outputs=4, axis=0),
    case("Compress", X, np.array([0, 1, 1, 0, 0, 1], bool), axis=1),
    case("Compress", X[:0], np.array([True, False])),
    case("GatherND", X, np.zeros((2, 0), np.int64)),
    case("Pad", X[:0], i64([0, 1, 2, 0, 2, 1]), mode="reflect"),
    case("GlobalAveragePool", X[:0]),
    case("MaxRoiPool", IMAGES, REGIONS, pooled_shape=[2, 3], spatial_scale=0.5),
    case("GridSample", f32([[[[np.inf, 1]]]]), f32([[[[-3, 0], [0.5, 9]]]])),
    *(case("AffineGrid", normal(2, 2, 3), i64([2, 1, 1, 5]), align_corners=n) for n in (0, 1)),
    case("AffineGrid", X, i64([2, 1, 3, 2, 5])),
    case("Col2Im", normal(2, 8, 6), i64([4, 5]), i64([2, 2]), strides=[2, 2], pads=[1, 0, 0, 1]),
    case("Col2Im", normal(0, 4, 4), i64([5]), i64([2])),
    case(
        "DeformConv",
        *(IMAGES, normal(6, 2, 2, 3), normal(2, 24, 6, 4), normal(6), normal(2, 12, 6, 4)),
        group=2,
        offset_group=2,
    ),
    case("InstanceNormalization", X[..., :0], normal(3), normal(3)),
    case("RMSNormalization", X, normal(4), stash_type=11, opset=23),
    case("BatchNormalization", X, *np.abs(normal(4, 3)), outputs=5, opset=9),
    case(
        "Attention",
        normal(2, 4, 3, 6),
        KEYS,
        KEYS,
        None,
        KEYS,
        KEYS,
        softcap=2.0,
        outputs=4,
        opset=23,
    ),
    case("QuantizeLinear", f32([[np.inf, -np.inf, 1e20]]), f32([[0.5, 1]]), block_size=2),
    case("QuantizeLinear", np.float16([np.inf, 6e4]), *HALVES[1:], opset=23),
    case("Conv", normal(1, 2, 5), normal(0, 2, 3)),
    case("DFT", normal(2, 0, 1), opset=17),
    case("DynamicQuantizeLinear", X[:0], outputs=3),
    *(case("QuantizeLinear", *HALVES, opset=opset) for opset in (21, 23)),
    case(
        "QLinearMatMul",
        *(BYTES[0], f32([0.5]), np.uint8([3]), BYTES[1], f32([0.25]), np.uint8([1])),
        *(f32([2]), np.uint8([5])),
    ),
    case(
        "Resize", BYTES[None, None] * 20, None, None, i64([1, 1, 2, 7]), mode="cubic", antialias=1
    ),
    case("STFT", normal(3, 20), i64(3), normal(8)),
    case("STFT", normal(3, 20, 1), i64([3]), None, i64([5]), onesided=0),
    case("STFT", normal(3, 20, 2), i64(3), normal(7), i64(7), onesided=0),
    case("DFT", normal(6, 1), axis=0, onesided=1, opset=17),
    case("DFT", normal(3, 6, 2), i64(9), i64(0), inverse=1),
    case("HannWindow", i64([4])),
    case("SplitToSequence", X, i64(1), axis=-1, keepdims=0),
    case("SplitToSequence", X, i64(3), axis=-1),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES)
def test_agrees_with_onnx_runtime(op, inputs, options):
    assert_like_ort(op, *inputs, **options)


def test_multinomial_draws_in_proportion():
    logits = f32([[*np.log([1, 3]), -np.inf]])
    (drawn,) = evaluate("Multinomial", logits, sample_size=4000, seed=1.0)
    assert drawn.dtype == np.int32
    np.testing.assert_allclose(
        np.bincount(drawn[0], minlength=3) / 4000, [0.25, 0.75, 0], atol=0.03
    )


@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
def test_a_seed_repeats_the_series_of_runs_and_not_each_run(op):
    model, feeds = single(op, np.full(64, 0.5), seed=-3.0)
    one, other = (Operator(model.graph.node[0], {"": 21}) for _ in range(2))
    (first,), (second,) = one.run(feeds), one.run(feeds)
    assert first.dtype == np.float64
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(other.run(feeds)[0], first)
