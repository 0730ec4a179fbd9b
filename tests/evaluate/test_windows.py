"""Seeded sweeps of the ops with many options, against ONNX Runtime."""

import random

import numpy as np
import pytest

from tests.evaluate.single import assert_like_ort, evaluate, f32, i64, normal
from tests.oracle import assert_agrees

seeds = pytest.mark.parametrize("seed", range(25))


def window(pick):
    """An input, a kernel and attributes, short of the corners where the runtime is unusual."""
    rank = pick.choice([1, 2, 3])
    kernel = [pick.randint(2, 3) for _ in range(rank)]
    options = {"strides": [pick.randint(1, size) for size in kernel]}
    options["auto_pad"] = pick.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if options["auto_pad"] == "NOTSET":
        options["pads"] = [pick.randint(0, 1) for _ in range(2 * rank)]
        options["dilations"] = [pick.randint(1, 2) for _ in range(rank)]
    return normal(2, 4, *(pick.randint(5, 8) for _ in range(rank))), kernel, options


@seeds
def test_convolutions(seed, monkeypatch):
    pick = random.Random(seed)
    x, kernel, options = window(pick)
    groups = pick.choice([1, 2, 4])
    if seed % 2:
        monkeypatch.setattr("netweld.evaluate.corrections.convolution._LARGEST_UNFOLDED", 0)
    assert_like_ort("Conv", x, normal(8, 4 // groups, *kernel), normal(8), group=groups, **options)
    options["output_padding"] = [pick.randrange(stride) for stride in options["strides"]]
    w, bias = normal(4, 3, *kernel), normal(3 * groups)
    assert_like_ort("ConvTranspose", x, w, bias, group=groups, **options)


@seeds
def test_pools(seed):
    pick = random.Random(seed)
    x, kernel, options = window(pick)
    options.update(kernel_shape=kernel, ceil_mode=pick.randint(0, 1))
    assert_like_ort("MaxPool", x, outputs=2, storage_order=seed % 2, **options)
    assert_like_ort("AveragePool", x, count_include_pad=seed % 2, **options)
    assert_like_ort("LpPool", x, p=3, **options)


def test_same_padding_counts_the_dilation():
    x, options = (
        normal(1, 2, 8, 9),
        {"kernel_shape": [3, 2], "strides": [2, 2], "dilations": [2, 3]},
    )
    padded = np.pad(x, [(0, 0), (0, 0), (2, 1), (2, 1)], constant_values=-np.inf)
    expected = evaluate("MaxPool", padded, **options)
    assert expected[0].shape == (1, 2, 4, 5)
    assert_agrees(evaluate("MaxPool", x, auto_pad="SAME_LOWER", **options), expected)


@seeds
def test_resize(seed):
    pick = random.Random(seed)
    x = normal(1, 2, pick.randint(4, 11), pick.randint(4, 11))
    scales = f32([1, 1, pick.choice([0.3, 0.7, 1.5, 3]), pick.choice([0.5, 0.9, 2, 2.5])])
    sizes = i64([1, 2, pick.randint(1, 20), pick.randint(1, 20)])
    transform = pick.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
    for options in (
        {"nearest_mode": pick.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])},
        {"mode": "linear", "antialias": seed % 2},
        {"mode": "cubic", "exclude_outside": seed % 2},
    ):
        options["coordinate_transformation_mode"] = transform
        assert_like_ort("Resize", x, None, scales, **options)
        assert_like_ort("Resize", x, None, None, sizes, **options)
    for mode in ("nearest", "linear"):
        assert_like_ort("Resize", x, scales, opset=10, mode=mode)
        assert_like_ort("Upsample", x, opset=7, scales=[1.0, 1.0, 2.0, 2.5], mode=mode)


@seeds
def test_sampling(seed):
    pick = random.Random(seed)
    x = normal(2, 3, 5, 7)
    assert_like_ort(
        "GridSample",
        x,
        1.5 * normal(2, 3, 4, 2, seed=seed),
        opset=16,
        mode=pick.choice(["nearest", "bilinear", "bicubic"]),
        padding_mode=pick.choice(["zeros", "border", "reflection"]),
        align_corners=seed % 2,
    )
    rois = np.sort(np.abs(normal(3, 4, seed=seed)) * 4)
    options = {"mode": pick.choice(["avg", "max"]), "sampling_ratio": pick.randint(0, 2)}
    options.update(opset=pick.choice([10, 16]), output_height=2, output_width=3)
    assert_like_ort("RoiAlign", x, rois, i64([0, 1, 0]), **options)


@seeds
@pytest.mark.parametrize(
    ("op", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]
)
def test_recurrent(op, gates, functions, seed):
    pick = random.Random(seed)
    direction = pick.choice(["forward", "reverse", "bidirectional"])
    ways = 2 if direction == "bidirectional" else 1
    optional = [normal(ways, gates * 6), np.int32([4, 0, 2]), normal(ways, 3, 3)]
    options = {"direction": direction, "hidden_size": 3, "outputs": 2}
    if op == "LSTM":
        optional += [normal(ways, 3, 3, seed=1), normal(ways, 9)]
        options.update(outputs=3, input_forget=pick.randint(0, 1))
    if op == "GRU":
        options["linear_before_reset"] = pick.randint(0, 1)
    if seed % 3 == 0:
        names = ["Relu", "Tanh", "Sigmoid", "Softsign", "LeakyRelu", "HardSigmoid"]
        options.update(clip=0.7, activations=pick.choices(names, k=ways * functions))
    inputs = [normal(4, 3, 2), normal(ways, gates * 3, 2), normal(ways, gates * 3, 3)]
    assert_like_ort(op, *inputs, *(pick.choice([None, x]) for x in optional), **options)
