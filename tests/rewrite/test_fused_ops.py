import numpy as np
import pytest

from netweld import formats
from netweld.rewrite import rewrite
from tests.cases.building import f32, i64
from tests.rewrite.checks import becomes, model_of, r, stays

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "sixth": 1 / 6}
NUMBERS |= {"root2": 2**0.5, "c1": 0.7978845608, "c3": 0.044715, "eps": 1e-3}
ERF = "a = Div(x, root2); e = Erf(a); g = Add(e, one);"
TANH = """p = Pow(x, three); q = Mul(p, c3); s = Add(x, q); a = Mul(c1, s); e = Tanh(a)
    g = Add(one, e);"""
CLIP = "a = Add(x, three); g = Clip(a, zero, six);"
CENTER = "m = ReduceMean <axes=[-1]> (x); d = Sub(x, m); q = Pow(d, two);"
SPREAD = "v = ReduceMean <axes=[-1]> (q); e = Add(v, eps); s = Sqrt(e);"
NORM = CENTER + SPREAD + "n = Div(d, s);"
DISTRIBUTED = f"""{CENTER}{SPREAD} i = Reciprocal(s); k = Mul(i, gain); a = Mul(x, k)
    c = Mul(m, k); f = Sub(bias, c); y = Add(a, f)"""


def spelled(body, opset=20, shape="N,3,4", rank=3, outputs="y", **changes):
    numbers = {name: f32(number) for name, number in NUMBERS.items()}
    return model_of(shape, body, rank, outputs, opset=opset, ir=9, **numbers | changes)


@pytest.mark.parametrize("gate", [ERF, TANH])
@pytest.mark.parametrize("order", ["x g half", "x half g", "half g x"])
def test_gelu(gate, order):
    a, b, c = order.split()
    becomes(spelled(f"{gate} u = Mul({a}, {b}); y = Mul(u, {c})"), "Gelu")


def test_gelu_through_the_complementary_error_function():
    body = "n = Neg(x); a = Div({}, root2); e = Erf(a); g = Sub(one, e); u = Mul(x, half);"
    becomes(spelled(body.format("n") + "y = Mul(u, g)"), "Gelu")
    stays(spelled(body.format("x") + "y = Mul(u, g)"), "fuse_gelu", "not Gelu's")


GELU = ERF + "u = Mul(x, g); y = Mul(u, half)"


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (spelled(GELU, opset=19), "--opset 20"),
        (spelled(GELU, root2=f32(1.41)), "not Gelu's"),
        (spelled(GELU, half=f32(0.51)), None),
        (spelled(GELU, outputs="y e"), None),
        (spelled(GELU, rank=4, half=f32([[[[0.5]]]])), None),
    ],
)
def test_what_is_not_gelu(model, reason):
    stays(model, "fuse_gelu", reason)


def test_upgrading_the_opset_makes_fused_ops_available():
    becomes(
        spelled(NORM + GELU.replace("x", "n").replace("e ", "f ").replace("(e", "(f"), opset=11),
        "LayerNormalization Gelu",
        opset=20,
    )


def test_the_compiler_gets_fused_ops_at_any_opset():
    model = formats.load(
        spelled(GELU + ";" + NORM.replace("e ", "f ").replace("(e)", "(f)"), 11, outputs="y n")
    )
    rewrite(model, for_compiler=True)
    assert [(n.op_type, n.version) for n in model.graph] == [
        ("Gelu", 20),
        ("LayerNormalization", 17),
    ]


@pytest.mark.parametrize(("opset", "ops"), [(14, "HardSwish"), (13, "HardSigmoid Mul")])
@pytest.mark.parametrize(
    "body",
    [
        CLIP + "u = Mul(x, g); y = Div(u, six)",
        CLIP + "u = Mul(g, sixth); y = Mul(x, u)",
        "g = HardSigmoid <alpha=0.16666667> (x); y = Mul(g, x)",
    ],
)
def test_hard_swish(body, opset, ops):
    becomes(spelled(body, opset), ops)


@pytest.mark.parametrize(
    "model",
    [
        spelled(CLIP + "u = Mul(x, g); y = Div(u, six)", three=f32(2)),
        spelled(CLIP + "u = Mul(x, g); y = Div(u, three)"),
        spelled(CLIP + "u = Mul(x, g); y = Div(u, six)", zero=f32(-1)),
        spelled(CLIP + "u = Mul(x, g); y = Div(u, six)", outputs="y g"),
        spelled("g = HardSigmoid(x); y = Mul(g, x)"),
    ],
)
def test_what_is_not_hard_swish(model):
    stays(model, "fuse_hard_swish")


def test_hard_sigmoid():
    becomes(spelled(CLIP + "y = Div(g, six)", three=f32(2)), "HardSigmoid")
    stays(spelled(CLIP + "y = Div(g, three)"), "fuse_hard_sigmoid")
    stays(spelled(CLIP + "y = Div(g, six)", zero=f32(1)), "fuse_hard_sigmoid")
    doubles = {name: np.float64(NUMBERS[name]) for name in ("zero", "three", "six")}
    model = model_of("double[N] x", CLIP + "y = Div(g, six)", 1, "double[N] y", **doubles)
    stays(model, "fuse_hard_sigmoid")


def test_a_relu_goes_only_before_a_clip_that_covers_it():
    body = "t = Relu(x); y = Clip(t, zero, one)"
    becomes(spelled(body), "Clip")
    stays(spelled(body, zero=f32(-1)), "remove_relu_before_clip")


@pytest.mark.parametrize(
    "body",
    [
        NORM + "t = Mul(n, gain); y = Add(bias, t)",
        NORM.replace("[-1]", "[1,2]").replace("Pow(d, two)", "Mul(d, d)") + "y = Mul(n, gain)",
        CENTER + SPREAD + "i = Reciprocal(s); y = Mul(i, d)",
        CENTER + SPREAD + "i = Pow(e, half); y = Div(d, i)",
        CENTER + SPREAD + "h = Neg(half); i = Pow(e, h); y = Mul(d, i)",
        DISTRIBUTED,
    ],
)
def test_layer_normalization(body):
    becomes(spelled(body, 17, gain=r(4), bias=r(4)), "LayerNormalization")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (spelled(NORM, 16, outputs="n"), "--opset 17"),
        (spelled(NORM.replace("[-1]", "[1]"), 17, outputs="n"), "last axes"),
        (spelled(NORM.replace("[-1]", "[1,2]", 1), 17, outputs="n"), "last axes"),
        (spelled(NORM.replace("[-1]", "[-1], keepdims=0"), 17, "4,4", 2, "n"), "last axes"),
        (spelled(NORM, 17, "N,3,L", outputs="n"), "not known"),
        (spelled(NORM, 17, "1,1,5000", outputs="n"), "fold limit"),
        (spelled(NORM, 17, outputs="n d"), "read elsewhere"),
        (spelled(NORM, 17, outputs="n", two=i64(4)), None),
        (spelled(NORM.replace("Sqrt(e)", "Pow(e, sixth)"), 17, outputs="n"), None),
    ],
)
def test_what_is_not_layer_normalization(model, reason):
    stays(model, "fuse_layer_normalization", reason)


@pytest.mark.parametrize(
    ("body", "gain", "outputs", "reason"),
    [
        (DISTRIBUTED, r(4, 1), "y", "normalized shape"),
        (DISTRIBUTED, r(4), "y a", "read elsewhere"),
        (DISTRIBUTED.replace("Mul(m, k)", "Mul(v, k)"), r(4), "y", None),
        (DISTRIBUTED.replace("Mul(x, k)", "Mul(q, k)"), r(4), "y", None),
    ],
)
def test_what_is_not_a_distributed_layer_normalization(body, gain, outputs, reason):
    model = spelled(body, 17, "N,4,4", outputs=outputs, gain=gain, bias=r(4))
    stays(model, "fuse_distributed_layer_normalization", reason)


@pytest.mark.parametrize(
    ("k", "rank", "outputs", "reason"),
    [
        (r(3, 1), 3, "y", "not normalized"),
        (r(1, 1, 1, 4), 4, "y", "widen"),
        (r(4), 3, "y n", "read elsewhere"),
        (f32(1e-39), 3, "y", "range"),
    ],
)
def test_what_does_not_fold_into_a_normalization(k, rank, outputs, reason):
    body = "n = LayerNormalization(x, g); y = Mul(n, k)"
    model = model_of("N,3,4", body, rank, outputs, g=r(4), k=k)
    stays(model, "fold_affine_into_normalization", reason)
