"""Large matrices stay narrow, are stored once, and meet integers only where the file allows it."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import netweld
from netweld.program.machine import Isa
from tests.cases.nets import Net
from tests.codegen.guards import guarded
from tests.codegen.targets import running
from tests.oracle import assert_agrees, error, run_ort

COLUMNS, DEPTH = 480, 160


def tied(values):
    """As exporters write it: the product has a transposed copy of the table."""
    net = Net()
    ids = net.input("N", dtype="int64", draw=lambda shape: net.rng.integers(0, COLUMNS, shape))
    rows = net.op("Gather", net.floats(values), ids)
    return net, net.model(rows, net.op("MatMul", rows, net.floats(values.T.copy())))


def almost_halves(values):
    values = values.astype(np.float16).astype(np.float32)
    values[-1, -1] = np.nextafter(values[-1, -1], 9)
    return values


def too_wide_a_range(values):
    values = values.astype(np.float16).astype(np.float32)
    values[0, :2] = 1025 * 2.0**-40, 1025
    return values


@pytest.mark.parametrize(
    ("change", "item_bytes"),
    [
        (lambda values: values.astype(ml_dtypes.bfloat16), 2),
        (lambda values: values.astype(np.float16), 2),
        (lambda values: values.astype(np.float16).astype(np.float32) * 2.0**-10, 2),
        (almost_halves, 4),
        (too_wide_a_range, 4),
    ],
)
def test_a_tied_table_is_stored_once_and_narrowed_only_without_loss(change, item_bytes):
    values = change(Net().values((COLUMNS, DEPTH))).astype(np.float32)
    net, model = tied(values)
    with running("avx2"):
        session = netweld.compile(model, threads=1)
    assert 0 <= session.summary.weight_bytes - values.size * item_bytes < 1024
    rows, _ = session.run(None, {"x0": np.arange(COLUMNS)})
    np.testing.assert_array_equal(rows, values)
    for count in (0, 1, 20):
        feeds = net.feeds({"N": count})
        assert_agrees(session.run(None, feeds), run_ort(model, feeds), 1e-5)
    with pytest.raises(netweld.NetweldError, match="out of range"):
        session.run(None, {"x0": np.array([COLUMNS])})


def test_matrices_that_differ_in_one_place_are_not_shared():
    net = Net()
    x, first = net.input(1, DEPTH), net.values((DEPTH, COLUMNS))
    second = first.copy()
    second[77, 333] += 100
    model = net.model(*(net.op("MatMul", x, net.floats(w)) for w in (first, second)))
    feeds = net.feeds()
    assert_agrees(netweld.compile(model, threads=1).run(None, feeds), run_ort(model, feeds), 1e-5)


def blocks(bits, block, level, with_zeros):
    """A MatMulNBits whose depth and columns fill no whole block, and its exact weights."""
    net, columns, depth = Net(), 37, 3 * block + 8
    codes = net.rng.integers(0, 2**bits, (columns, 4, block), np.uint8)
    zeros = net.rng.integers(0, 2**bits, (columns, 4), np.uint8)
    zeros = zeros if with_zeros else np.full_like(zeros, 2 ** (bits - 1))
    codes[0], codes[1], scales = 2**bits - 1, 0, net.values((columns, 4))

    def packed(array):
        return net.constant(array if bits == 8 else array[..., ::2] | array[..., 1::2] << 4)

    inputs = [
        net.input("N", depth),
        packed(codes),
        net.floats(scales),
        *[packed(zeros)] * with_zeros,
    ]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    y = net.op("MatMulNBits", *inputs, accuracy_level=level, domain="com.microsoft", **sizes)
    net.graph.output.append(helper.make_empty_tensor_value_info(y))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(net.graph, opset_imports=opsets, ir_version=10)
    weights = (codes.astype(float) - zeros[..., None]) * scales[..., None]
    return net, model, weights.reshape(columns, -1)[:, :depth].T


def rounded(x, run=16):
    runs = np.pad(x, ((0, 0), (0, -x.shape[1] % run))).reshape(len(x), -1, run)
    largest = np.maximum(np.abs(runs).max(-1, keepdims=True), np.float32(1e-35))
    steps = np.rint(runs * (np.float32(127) / largest))
    return (steps * largest.astype(float) / 127).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize(
    ("isa", "bits", "block", "with_zeros"),
    [
        ("avx2", 4, 32, False),
        ("avx2", 8, 64, True),
        ("avx2+vnni", 8, 16, False),
        ("avx512", 4, 128, True),
        ("neon+dot", 8, 32, False),
    ],
)
def test_rows_are_rounded_to_integers_run_by_run(isa, bits, block, with_zeros):
    net, model, weights = blocks(bits, block, 4, with_zeros)
    with running(isa), guarded() as guards:
        session = netweld.compile(model, threads=2)
        for count in (1, 7, 70):
            x = net.feeds({"N": count})["x0"]
            x[1:2], x[2:3], x[3:4] = 0, 1, -1  # nothing, and the largest sums
            (y,) = guards.run(session, {"x0": x})
            floats_are_faster = (isa, bits, count) == ("avx2", 8, 70)
            assert error(y, (x if floats_are_faster else rounded(x)) @ weights) < 1e-5
        x[5, 3], x[6, 40] = np.nan, np.inf
        (y,) = session.run(None, {"x0": x[:7]})
        assert np.isnan(y).all(1).nonzero()[0].tolist() == [5, 6]


def test_rows_stay_floats_unless_the_file_allows_integers():
    net, model, weights = blocks(4, 32, 0, with_zeros=True)
    session = netweld.compile(model, threads=1)
    assert session.summary.weight_bytes < weights.size * 1.5
    for count in (1, 30):
        x = net.feeds({"N": count})["x0"]
        assert error(session.run(None, {"x0": x})[0], x @ weights) < 1e-5


def test_weights_that_are_also_read_as_floats_still_agree():
    net = Net()
    codes = net.constant(net.rng.integers(-8, 8, (64, 24)).astype(ml_dtypes.int4))
    down = net.op("DequantizeLinear", codes, net.weights(2, 24), axis=0, block_size=32)
    shared = net.op("DequantizeLinear", codes, net.weights(4, 24), axis=0, block_size=16)
    across = net.op("DequantizeLinear", codes, net.weights(64, 3), axis=1, block_size=8)
    x = net.input(3, 64)
    model = net.model(shared, *(net.op("MatMul", x, w) for w in (down, shared, across)))
    session, feeds = netweld.compile(model, threads=1), net.feeds()
    assert_agrees(session.run(None, feeds), run_ort(model, feeds), 1e-5)
    assert not session.summary.numpy_ops


def test_a_product_that_falls_to_numpy_still_gets_its_weights():
    net = Net()
    codes = net.constant(net.rng.integers(-8, 8, (24, 32)).astype(ml_dtypes.int4))
    weights = net.op("DequantizeLinear", codes, net.weights(24, 2), axis=1, block_size=16)
    unranked = net.op("Squeeze", net.input("N", 32))
    model = net.model(net.op("MatMul", unranked, net.op("Transpose", weights)))
    session, feeds = netweld.compile(model, threads=1), net.feeds({"N": 3})
    assert_agrees(session.run(None, feeds), run_ort(model, feeds), 1e-5)


def test_a_scale_is_not_folded_into_a_matrix_that_it_would_widen():
    net = Net()
    weights = net.values((DEPTH, COLUMNS)).astype(ml_dtypes.bfloat16).astype(np.float32)
    x = net.op("Mul", net.input(2, DEPTH), net.weights(DEPTH))
    model = net.model(net.op("Mul", net.op("MatMul", x, net.floats(weights)), net.floats(0.3)))
    session, feeds = netweld.compile(model, threads=1), net.feeds()
    assert session.summary.weight_bytes < weights.nbytes * 0.6
    assert_agrees(session.run(None, feeds), run_ort(model, feeds), 1e-5)


def product_with(weights):
    net = Net()
    return net.model(net.op("MatMul", net.input("N", len(weights)), net.floats(weights)))


@pytest.mark.parametrize("is_emulated", [False, True])
def test_limbs_lose_no_digit_and_keep_infinities(is_emulated, monkeypatch):
    net = Net()
    weights, x = net.values((DEPTH, COLUMNS)), net.values((40, DEPTH))
    weights[:, 0], weights[:, 1] = np.arange(DEPTH) == 5, 0.5
    x[:4], x[3, 9] = 0, 1
    x.view(np.uint32)[:3, 7] = 0x7F800000, 0xFF800000, 0x7F800001  # the NaN has only a low bit
    with running("avx512+amx") as isa:
        if is_emulated:
            lacking = tuple(name for name in isa.features if "amx" not in name)
            monkeypatch.setattr(Isa, "has", lambda self, name: name in lacking)
        session = netweld.compile(product_with(weights), threads=1 + is_emulated)
        monkeypatch.undo()
    assert [step.algorithm for step in session.profile({"x0": x}, 1)] == ["limbs of float32"]
    (y,) = session.run(None, {"x0": x})
    with np.errstate(invalid="ignore"):
        exact = x.astype(float) @ weights
    np.testing.assert_array_equal(y[:4], exact[:4])
    np.testing.assert_array_equal(y[4:, 0], x[4:, 5])
    assert error(y[4:], exact[4:]) < 5e-7


def test_limbs_keep_the_digits_of_tiny_and_huge_rows():
    net = Net()
    weights, scales = net.values((1000, 70)) / 1000, [1e-40, 1e-36, 1e-20, 1e-12, 1, 5e37] * 2
    x = net.values((12, 1000)) * np.float32(scales)[:, None]
    x[6:, :990] = 0
    with running("avx512+amx"):
        (y,) = netweld.compile(product_with(weights), threads=1).run(None, {"x0": x})
    for row, exact in zip(y, x.astype(float) @ weights, strict=True):
        assert np.abs(row - exact).max() < 1e-6 * np.abs(exact).max() + 2e-45


@pytest.mark.parametrize(
    ("column", "winograd"), [(-np.inf, True), (np.nan, True), (1e-36, True), (1, False)]
)
def test_floats_stay_whole_for_extreme_weights_and_on_request(column, winograd):
    weights, x = Net().values((DEPTH, COLUMNS)), np.ones((40, DEPTH), np.float32)
    weights[:, -1] = column
    with running("avx512+amx"):
        session = netweld.compile(product_with(weights), threads=1, winograd=winograd)
    assert session.profile({"x0": x}, 1)[0].algorithm == "panels of float32"
    np.testing.assert_allclose(session.run(None, {"x0": x})[0][:, -1], column * DEPTH, 1e-5)


@pytest.mark.parametrize(("isa", "dtype"), [("avx2", "f4"), ("avx2", "f2"), ("avx512+amx", "f4")])
def test_a_deep_matrix_is_summed_in_slabs(isa, dtype):
    net = Net()
    weights = net.values((2101, 70)).astype(dtype).astype(np.float32)
    with running(isa), guarded() as guards:
        session = netweld.compile(product_with(weights), threads=2)
        for count in (13, 301):
            x = net.values((count, len(weights)))
            assert error(guards.run(session, {"x0": x})[0], x.astype(float) @ weights) < 1e-5
