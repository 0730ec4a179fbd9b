"""Weights stay within 7 bits, past which ONNX Runtime's sums saturate on CPUs without VNNI."""

import numpy as np
import pytest

import netweld
from netweld import formats
from netweld.rewrite import rewrite
from tests.cases.building import Data, build, f32
from tests.expand.harness import Fed, Node, check, model_of
from tests.oracle import assert_agrees, run_ort

r = Data("quantized")
u8, i8 = np.uint8, np.int8


def ints(dtype, *shape):
    return r.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def weights(dtype, *shape):
    return ints(dtype, *shape) // 2


def fed(dtype, *shape, scale=0.031, zero=True):
    return Fed(ints(dtype, *shape), "n"), f32(scale), dtype(41) if zero else None


@pytest.mark.parametrize("dtype", [u8, i8])
def test_ops_without_weights(dtype):
    x, y = fed(dtype, 2, 3, 6, 5), (f32(0.047), dtype(9))
    bare, mask = fed(dtype, 2, 3, 6, 5, scale=0.013, zero=False), r(2, 3, 6, 5) > 0
    row = ints(dtype, 5), f32(0.017), dtype(7)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    check(
        Node("QLinearAdd", *x, *row, *y),
        Node("QLinearAdd", *fed(dtype, 2, 1, 1, 5, scale=0.013), *x, *y),
        Node("QLinearMul", *x, *row, f32(0.21), dtype(9)),
        Node("QLinearSigmoid", *x, f32(1 / 256), dtype(0)),
        Node("QLinearLeakyRelu", *bare, y[0], None, alpha=0.3),
        Node("QLinearAveragePool", *x, *y, **window),
        Node("QLinearAveragePool", *x, *y, count_include_pad=1, channels_last=1, **window),
        Node("QLinearGlobalAveragePool", *x, *y),
        Node("QLinearGlobalAveragePool", *x, *y, channels_last=1),
        Node("QLinearConcat", *y, *x, *fed(dtype, 2, 3, 2, 5, scale=0.07), axis=-2),
        Node("QLinearSoftmax", *x, f32(1 / 256), dtype(np.iinfo(dtype).min), opset=13, axis=1),
        Node("QLinearSoftmax", *x, f32(1 / 256), dtype(np.iinfo(dtype).min), opset=11, axis=2),
        Node("QLinearWhere", Fed(mask, "n"), *x, *fed(dtype, 2, 3, 6, 5, scale=0.07), *y),
        Node("NhwcMaxPool", x[0], **window),
        Node("QuantizeLinear", Fed(r(2, 3), "n"), r.pos(3) / 50, ints(dtype, 3), axis=1),
        Node("DequantizeLinear", *x),
        steps=1,
    )


@pytest.mark.parametrize(("dtype", "stored"), [(u8, u8), (u8, i8), (i8, i8)])
def test_layers(dtype, stored):
    x, rows, y = fed(dtype, 2, 4, 6, 4), fed(dtype, 6, 8), (f32(0.37), dtype(9))
    single, each = (f32(0.011), stored(3)), (r.pos(6) / 99, np.zeros(6, stored))
    w, bias = weights(stored, 8, 6), r.rng.integers(-9999, 9999, 6).astype(np.int32)
    filters, grouped = weights(stored, 6, 4, 3, 3), weights(stored, 6, 2, 1, 3)
    check(
        Node("QLinearConv", *x, filters, *single, *y, domain="", pads=[1] * 4),
        Node("QLinearConv", *x, grouped, *each, *y, bias, domain="", group=2, strides=[2, 1]),
        Node("QLinearConv", *x, filters, each[0], stored(3), *y, bias, channels_last=1),
        Node("QLinearMatMul", *fed(dtype, 2, 3, 8), w, *single, *y, domain=""),
        Node("QLinearMatMul", *rows, w, *each, *y, domain=""),
        Node("QGemm", *rows, w, *single, bias, *y, alpha=0.7),
        Node("QGemm", *rows, w.T, *each, bias, transB=1),
        Node("QGemm", Fed(ints(dtype, 8, 3)), *rows[1:], w, *each, bias[:3, None], *y, transA=1),
        opset=11,
        steps=1,
        native=False,
    )


@pytest.mark.parametrize("stored", [u8, i8])
def test_dynamic_ops(stored):
    x, q, w = Fed(r(2, 3, 8), "n t"), Fed(ints(u8, 2, 3, 8), "n t"), weights(stored, 8, 5)
    ranges = [r(4, 9), r.pos(4, 9), -r.pos(4, 9), np.zeros((4, 9), "f4"), r(0, 9)]
    check(
        *(Node("DynamicQuantizeLinear", Fed(a, "n"), outputs="+++", domain="") for a in ranges),
        Node("DynamicQuantizeMatMul", x, w, f32(0.01)),
        Node("DynamicQuantizeMatMul", x, w, r.pos(5), weights(stored, 5), r(5)),
        Node(
            "MatMulIntegerToFloat", q, w, Fed(f32([0.1])), f32(0.01), Fed(u8([7])), stored(2), r(5)
        ),
        Node("MatMulIntegerToFloat", q, w, f32(0.1), r.pos(5)),
        Node("MatMulIntegerToFloat", q, w, Fed(r.pos(2, 3, 1), "n t"), f32(0.01)),
        Node("MatMulIntegerToFloat", q, weights(stored, 2, 8, 5), f32(0.1), r.pos(2, 1, 5)),
        native=False,
    )


def test_a_quantized_mean_for_which_onnx_runtime_has_no_kernel():
    x, scale, zero = fed(u8, 2, 3, 5, scale=0.5)
    node = Node("QLinearReduceMean", x, scale, zero, f32(1), u8(9), axes=[2], keepdims=0)
    model, feeds = model_of([node])
    exact = (x.array.mean(2) - zero) * 0.5 + 9
    (actual,) = netweld.compile(model, threads=1).run(None, feeds)
    assert actual.dtype == u8 and np.abs(actual - exact).max() <= 0.501


def test_products_of_16_bit_integers_are_exact():
    x, w = ints(np.int16, 3, 2), ints(np.int16, 2, 5)
    check(Node("MatMulInteger16", Fed(x, "n"), w), native=False)


def test_a_dynamic_lstm_is_as_close_as_the_rounding_of_its_activations():
    def lstm(ways, per, *states, **attributes):
        scales = r.pos(ways, *per) / 200, np.zeros((ways, *per), i8)
        matrices = weights(i8, ways, 4, 12), weights(i8, ways, 3, 12)
        x, rest = Fed(r(5, 2, 4), "t n"), [*states, *[None] * (5 - len(states))]
        inputs = x, *matrices, *rest, *scales, *scales
        return Node("DynamicQuantizeLSTM", *inputs, outputs="+++", hidden_size=3, **attributes)

    states = r(2, 24), None, Fed(r(2, 2, 3), "_ n"), Fed(r(2, 2, 3), "_ n")
    check(lstm(1, ()), lstm(2, (12,), *states, direction="bidirectional"), tolerance=2e-2)


def compiled_ops(model):
    loaded = formats.load(model)
    rewrite(loaded, for_compiler=True)
    return [node.op_type for node in loaded.graph]


@pytest.mark.parametrize(
    ("product", "scale", "keeps_mul"),
    [
        ("MatMulInteger(q, w, z, zero)", r.pos(5), False),
        ("MatMulInteger(q, w, z)", r.pos(4, 1), True),
        ("ConvInteger <pads=[1,1,1,1]> (q, filters, z, zero)", f32(0.1), False),
        ("ConvInteger(q, filters, z)", r.pos(2), True),
    ],
)
def test_an_integer_product_that_is_cast_becomes_a_dequantized_one(product, scale, keeps_mul):
    model = build(
        "(float[N,2,4,4] x) => (float[#4] y)",
        f"q, s, z = DynamicQuantizeLinear(x); both = Mul(s, k); p = {product};"
        "c = Cast <to=1> (p); y = Mul(c, both)",
        w=weights(u8, 4, 5),
        filters=weights(u8, 3, 2, 3, 3),
        zero=u8(60),
        k=scale,
    )
    ops, feeds = compiled_ops(model), {"x": r(2, 2, 4, 4)}
    assert not any("Integer" in op or "Dynamic" in op for op in ops)
    assert (ops[-1] == "Mul") == keeps_mul
    assert_agrees(netweld.compile(model, threads=1).run(None, feeds), run_ort(model, feeds))


def test_sums_that_are_read_as_integers_stay_exact():
    model = build(
        "(uint8[2,999] x) => (int32[2,3] p, float[2,3] y)",
        "p = MatMulInteger(x, w); y = Cast <to=1> (p)",
        w=np.full((999, 3), 255, u8),
    )
    sums, _ = netweld.compile(model, threads=1).run(None, {"x": np.full((2, 999), 255, u8)})
    assert_agrees(sums, np.full((2, 3), 999 * 255 * 255, np.int32))
