import pytest

from netweld.graph.query import constant_array
from tests.cases.building import f32, i64
from tests.rewrite.checks import becomes, model_of, r, stays, verified

INDICES = {f"i{n}": i64(n) for n in range(4)} | {"first": i64([0])}


def dims(tensor, *axes):
    """Statements that make the one-element vector {tensor}{axis}, as torch exports it."""
    return ";".join(
        f"s{tensor}{a} = Shape({tensor}); g{tensor}{a} = Gather(s{tensor}{a}, i{a});"
        f"{tensor}{a} = Unsqueeze(g{tensor}{a}, first)"
        for a in axes
    )


def reshaped(shape, target, head="", **options):
    body = f"{dims('x', 0, 1, 2)};{head}; t = Concat <axis=0> ({target}); y = Reshape(x, t)"
    constants = {"two": i64([2]), "rest": i64([-1]), **INDICES}
    return model_of(shape, body, target.count(",") + 1, **constants, **options)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (reshaped("2,3,4", "x2, x1, x0"), [4, 3, 2]),
        (reshaped("N,L,4", "x0, x1, two, two"), [0, 0, 2, 2]),
        (reshaped("N,L,4", "x0, x1, rest, two"), [0, 0, 2, 2]),
        (reshaped("N,L,4", "x0, rest"), [0, -1]),
        (reshaped("N,L,4", "n, x2", "n = Mul(x0, x1)"), [-1, 4]),
    ],
)
def test_a_computed_target_becomes_a_constant(model, target):
    result = becomes(model, "Reshape")
    assert constant_array(result.model.graph[0].inputs[1]).tolist() == target


def test_minus_one_is_not_used_next_to_a_batch_that_may_be_empty():
    model = reshaped("N,L,4", "x0, n", "n = Mul(x1, x2)")
    feeds = [{"x": r(2, 3, 4)}, {"x": r(0, 3, 4)}]
    stays(model, "make_reshape_target_constant", "0 and -1", feeds=feeds)


def test_two_moved_dims_cannot_be_constant():
    stays(reshaped("N,L,4", "x1, x0, x2"), "make_reshape_target_constant", "0 and -1")


@pytest.mark.parametrize(
    ("opset", "target", "ops"),
    [
        (15, "x1, x2", "Shape"),
        (13, "x1, x2", "Shape Gather"),
        (15, "x2, x0, x2", "Shape Gather"),
        (15, "two, x1, x2", "Shape Concat"),
        (15, "n, two", "Shape Shape Mul Concat"),
    ],
)
def test_what_is_left_is_rebuilt_in_few_nodes(opset, target, ops):
    body = f"""{dims("x", 0, 1, 2)}; p = Mul(gx0, gx2); n = Unsqueeze(p, first)
        t = Concat <axis=0> ({target}); y = ConstantOfShape <value = float[1] {{1}}> (t)"""
    model = model_of("A,B,C", body, target.count(",") + 1, opset=opset, two=i64([2]), **INDICES)
    becomes(model, f"{ops} ConstantOfShape")


def through_float(shift):
    body = """s = Shape(x); f = Cast <to=1> (s); a = Add(f, shift); q = Div(a, three); c = Ceil(q)
        m = Mul(c, three); n = Cast <to=7> (m); y = Sub(n, s)"""
    return model_of("N", body, 1, "int64[1] y", shift=f32(shift), three=f32(3))


def test_a_detour_through_float_becomes_integer_arithmetic():
    feeds = [{"x": r(n)} for n in range(20)]
    becomes(through_float(0), "Shape Add Div Mul Sub", feeds=feeds)
    for shift in (-7, 0.1, 0.5):
        verified(through_float(shift), feeds=feeds)


def test_before_opset_9_no_constant_node_holds_integers():
    becomes(model_of("2,3", "y = Shape(x)", 1, "int64[2] y", opset=8), "Shape")


def test_a_tensor_that_is_only_measured_is_not_computed():
    body = f"u = Transpose(x); {dims('u', 0)}; y = ConstantOfShape(u0)"
    becomes(model_of("A,B", body, 1, **INDICES), "Shape ConstantOfShape")


def test_equal_values_are_shared_and_unequal_ones_are_not():
    body = "u = Tanh(x); a = Shape(x); b = Shape(u); c = Shape(z); d = Mul(a, b); y = Sub(d, c)"
    model = model_of("float[N] x, float[M] z", body, 1, "int64[1] y")
    becomes(model, "Shape Shape Mul Sub")


def test_a_size_that_depends_on_data_is_still_measured():
    body = f"u = Relu(x); n = NonZero(u); {dims('n', 1)}; y = ConstantOfShape(n1)"
    becomes(model_of("N", body, 1, **INDICES), "Relu NonZero Shape ConstantOfShape")
