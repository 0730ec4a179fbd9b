"""Single cases that onnx.reference gets wrong or lets through."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

from netweld import formats
from netweld.errors import InputError, UnsupportedError
from netweld.evaluate import Operator, is_random, run_model, run_node
from tests.cases.building import build
from tests.evaluate.single import assert_like_ort, case, evaluate, f32, i64, normal, single
from tests.oracle import assert_agrees, run_ort

X = normal(2, 3, 4)
BYTES = np.random.default_rng(0).integers(0, 255, (1, 2, 6), np.uint8)
NORM = [normal(3), normal(3, seed=1), normal(3, seed=2), f32([1, 2, 3])]
QUANTIZED = [f32(0.1), np.uint8(3)]
FILTERS = BYTES.reshape(2, 2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        *(case(op, X, opset=11) for op in ("Softmax", "LogSoftmax", "Hardmax")),
        *(case("BatchNormalization", X, *NORM, opset=opset) for opset in (7, 9, 15)),
        case("BatchNormalization", X, *np.abs(normal(4, 3, 4)), opset=7, spatial=0),
        case("LayerNormalization", X.astype(float) + 1e7, np.ones(4)),
        case("Squeeze", normal(1, 3, 1), opset=11, axes=[2, 0]),
        case("Unsqueeze", normal(3, 2), opset=11, axes=[2, 0]),
        case("Flatten", normal(0, 3, 2)),
        case("Slice", normal(4), i64([-9]), i64([-(2**63)]), i64([0]), i64([-1])),
        case("Slice", X, opset=9, starts=[1], ends=[99], axes=[2]),
        case("Expand", np.array(["a", "b"], object), i64([2, 1])),
        case("Pow", i64([1, 2, -1]), i64([-1, -2, -3])),
        case("Div", i64([7, -7]), i64([-2, 2])),
        case("Cast", f32([1.5, np.inf, np.nan, 3]), to=8),
        case("TopK", f32([1, 3, 3, 2]), i64([3]), outputs=2),
        case("TopK", X, i64([0]), outputs=2),
        case("OneHot", f32([1.7, -1]), f32([3]), f32([2, 5]), axis=0),
        case("CumSum", X, i64([1])),
        case("Scatter", X[0], i64([[2, 0]]), f32([[7, 8]]), opset=9),
        case("Pad", X, i64([0, 1, -1, 0, 0, 2]), f32([7])),
        case("Dropout", X, None, np.array(False)),
        case("Range", f32(0), f32(1), f32(0.1)),
        case("QuantizeLinear", f32([1e20, -1e20, 0.25]), *QUANTIZED, opset=10),
        case("DequantizeLinear", BYTES, *QUANTIZED, opset=10),
        case("DequantizeLinear", BYTES, f32([1, 2]), np.uint8([3, 4]), opset=13),
        case("ConvInteger", BYTES, FILTERS, np.uint8(3), np.uint8(9), pads=[1, 1]),
        case("MatMulInteger", BYTES[0], BYTES[0].T, np.uint8(3), np.uint8([1, 2])),
        case(
            "QLinearConv",
            *(BYTES, *QUANTIZED, FILTERS, f32([0.01, 0.02]), np.uint8([9, 9]), f32(2), np.uint8(0)),
        ),
        case(
            "NonMaxSuppression", normal(2, 40, 4), normal(2, 3, 40), i64([9]), f32([0.2]), f32([0])
        ),
    ],
)
def test_like_ort(op, inputs, options):
    assert_like_ort(op, *inputs, **options)


def test_erf_is_exact_to_float32():
    x = np.concatenate([np.linspace(-7, 7, 9999, dtype="f"), f32([1e-30, np.inf, -np.inf, np.nan])])
    np.testing.assert_allclose(evaluate("Erf", x)[0], [math.erf(v) for v in x], rtol=1.2e-7)


@pytest.mark.parametrize(
    ("op", "inputs", "cause"),
    [
        ("Gather", [X, i64([2])], "index 2 is out of range"),
        ("GatherElements", [X[0], i64([[-4]])], "index -4 is out of range"),
        ("GatherND", [X, i64([[0, 3]])], "index 3 is out of range"),
        ("ScatterND", [X[0, 0], i64([[4]]), f32([1])], "index 4 is out of range"),
        ("ReverseSequence", [X, i64([1, 1, 3])], "out of range"),
        ("Div", [i64([1]), i64([0])], "divided by zero"),
        ("Add", [f32(1), i64(1)], "mix the types"),
        ("Split", [X, i64([3])], "do not add up"),
        ("Reshape", [X, i64([5, -1])], "cannot reshape"),
        ("Tile", [X, i64([2])], "do not fit"),
        ("Range", [i64(0), i64(2**60), i64(1)], "size limit"),
        ("ConstantOfShape", [i64([2**30, 2**30])], "size limit"),
        ("Expand", [X, i64([2**40, 1, 1, 1])], "size limit"),
        ("Pad", [f32([1]), i64([0, 2**40])], "size limit"),
        ("Conv", [X, normal(2, 3, 5)], "larger than the padded input"),
    ],
)
def test_bad_data_names_the_node(op, inputs, cause):
    with pytest.raises(InputError, match=f"{op} node 'y0'.*{cause}"):
        evaluate(op, *inputs)


def test_a_disputed_average_is_refused():
    options = {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1}
    with pytest.raises(UnsupportedError, match="disagree"):
        evaluate("AveragePool", X, count_include_pad=1, **options)


def loop(trips):
    return build(
        "(float[2] x) => (float[2] y, float[#2] all)",
        """y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[2] a) =>
               (bool d, float[2] e, float[2] f) { d = Identity(c) e = Add(a, k) f = Neg(a) }>""",
        n=i64(trips),
        k=f32([1, 2]),
    )


@pytest.mark.parametrize("trips", [0, 3])
def test_loop(trips):
    feeds = {"x": normal(2)}
    assert_agrees(run_model(loop(trips), feeds), run_ort(loop(trips), feeds))


def test_folding_reads_outer_constants_and_gives_up_on_a_long_loop():
    (node,) = formats.load(loop(0)).graph
    assert run_node(node, [i64(3), None, f32([0, 0])], {"": 17})[0].tolist() == [3, 6]
    with pytest.raises(UnsupportedError, match="trips"):
        run_node(node, [i64(2**62), None, f32([0, 0])], {"": 17})


def test_function_attributes_and_their_defaults():
    function = """<domain: "f", opset_import: ["": 17]> Leak <slope: float = 0.5> (a) => (b) {
        b = LeakyRelu <alpha: float = @slope> (a) }"""
    body = "t = f.Leak(x); y = f.Leak <slope = 0.1> (t)"
    model = build("(float[1] x) => (float[1] y)", body, domains=', "f": 1', functions=function)
    assert_agrees(run_model(model, {"x": f32([-20])}), [f32([-1])])


def branch(statement):
    return build(
        "(float[2] x, bool c) => (float[2] y)",
        f"""y = If(c) <then_branch = a () => (float[2] p) {{ p = {statement} }},
                       else_branch = b () => (float[2] q) {{ q = Neg(x) }}>""",
    )


def test_an_unknown_op_in_a_branch_is_refused_before_any_run():
    with pytest.raises(UnsupportedError, match=r"vendor\.Mystery"):
        Operator(branch("vendor.Mystery(x)").graph.node[0], {"": 17, "vendor": 1})


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("RandomUniformLike(x)", True), ('Dropout(x, "", c)', True), ("Dropout(x)", False)],
)
def test_is_random(statement, expected):
    assert is_random(formats.load(branch(statement)).graph[0]) == expected


def test_one_operator_serves_many_threads():
    operator = Operator(single("ReduceMax", X, i64([0]))[0].graph.node[0], {"": 21})
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: operator.run({"x0": X, "x1": i64([n % 3])}), range(60))
    for n, result in enumerate(results):
        assert_agrees(result, [X.max(n % 3, keepdims=True)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("to", "expected"),
    [(TensorProto.FLOAT, [1.5, 0]), (TensorProto.INT32, [1, 0]), (TensorProto.BOOL, [True, True])],
)
def test_a_cast_from_complex_is_silent(to, expected):
    (result,) = evaluate("Cast", np.complex64([1.5 + 2j, 3j]), to=to)
    assert result.tolist() == expected
