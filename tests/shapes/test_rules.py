"""What the rules must know, what they must not claim, and what they must refuse."""

import numpy as np
import onnx_ir as ir
import pytest

from netweld import dims, formats
from netweld.errors import ModelError
from netweld.shapes import infer
from netweld.shapes.sizes.symbols import MAX_FORMULA_WEIGHT
from tests.cases.building import I64_MAX, I64_MIN, build, f32, i64
from tests.cases.traps import TRAPS
from tests.shapes.checking import Inferred, check_against_ort

CONSTANTS = {
    **{f"i{n}": i64(n) for n in range(5)},
    **{f"v{n}": i64([n]) for n in range(5)},
    "back": i64([-1]),
    "top": i64([I64_MAX]),
    "bottom": i64([I64_MIN]),
    "k": np.ones((4, 4, 3, 3), np.float32),
}


def model_of(body, inputs="float[n,4,h,w] x", opset=18, **constants):
    model = build(f"({inputs}) => (float y)", body, opset=opset, **CONSTANTS, **constants)
    model.graph.output[0].ClearField("type")
    return model


def checked(body, **options):
    shapes = [(1, 4, 6, 8), (3, 4, 12, 6)]
    feeds = [{"x": np.ones(shape, np.float32)} for shape in shapes]
    return check_against_ort(model_of(body, **options), feeds)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Conv <strides=[2,1], pads=[1,0,1,0]> (x, k)", "n, 4, (h + 1) // 2, w - 2"),
        ("y = ConvTranspose <strides=[2,2]> (x, k)", "n, 4, 2 * h + 1, 2 * w + 1"),
        (
            "y = MaxPool <kernel_shape=[3,2], strides=[2,2], ceil_mode=1> (x)",
            "n, 4, h // 2, (w + 1) // 2",
        ),
        ("y = Flatten(x)", "n, 4 * h * w"),
        ("y = Slice(x, v1, top, v2)", "n, 4, h - min(h, 1), w"),
        ("y = Slice(x, back, bottom, v3, back)", "n, 4, h, w"),
        ("c = Conv(x, k); y = Slice(c, v1, top, v2)", "n, 4, h - 3, w - 2"),
        ("y, z = Split <axis=3, num_outputs=2> (x)", "n, 4, h, (w + 1) // 2"),
        ('y = Einsum <equation="b...i,b...j->bij..."> (x, x)', "n, w, w, 4, h"),
        ("y = SpaceToDepth <blocksize=2> (x)", "n, 16, h // 2, w // 2"),
        ("y, at = TopK(x, v2)", "n, 4, h, 2"),
        ("s = Size(x); y = Range(i0, s, i2)", "2 * h * n * w"),
        ("s = Shape <end=1> (x); t = Concat <axis=0> (s, back); y = Reshape(x, t)", "n, 4 * h * w"),
        ("q = SplitToSequence <axis=1> (x, i3); y = SequenceAt(q, i1)", "n, 1, h, w"),
        (
            "q = SplitToSequence <keepdims=0> (x);y = ConcatFromSequence <axis=-1, new_axis=1> (q)",
            "4, h, w, n",
        ),
        (
            "q = SequenceConstruct(x); r = SequenceInsert(q, x);"
            "y = ConcatFromSequence <axis=2> (r)",
            "n, 4, 2 * h, w",
        ),
        ("o = Optional(x); y = OptionalGetElement(o)", "n, 4, h, w"),
    ],
)
def test_formula(body, expected):
    assert checked(body).shape() == expected


def test_values_survive_the_detour_through_float():
    body = """s = Shape <start=2> (x); f = Cast <to=1> (s); q = Div(f, by); c = Ceil(q)
              m = Mul(c, by); y = Cast <to=7> (m)"""
    assert checked(body, by=f32([32, 3])).values() == "32 * ((h + 31) // 32), 3 * ((w + 2) // 3)"


def test_a_rounded_quotient_is_not_multiplied_back():
    body = "s = Shape(x); f = Cast <to=1> (s); q = Div(f, by); m = Mul(q, by); y = Cast <to=7> (m)"
    assert dims.is_opaque(checked(body, by=f32(41)).facts["y"].values[2])


def test_pad_amounts_as_torch_juggles_them():
    body = """n = Shape <start=3> (x); given = Concat <axis=0> (v1, n); six = Add(v2, v4)
              zeros = ConstantOfShape <value = int64[1] {0}> (six)
              all = Concat <axis=0> (given, zeros)
              pairs = Reshape(all, by_two); flipped = Slice(pairs, back, bottom, v0, back)
              sides = Transpose(flipped); pads = Reshape(sides, back); y = Pad(x, pads)"""
    assert checked(body, by_two=i64([-1, 2])).shape() == "n, 4, h, 2 * w + 1"


def test_expand_as_torch_writes_it():
    body = """s = Shape <end=1> (x); t = Concat <axis=0> (s, back); open = Equal(t, back)
              u = Where(open, v1, t); y = Expand(row, u)"""
    assert checked(body, row=f32([1, 2, 3])).shape() == "n, 3"


def test_one_unknown_element_leaves_the_others_known():
    body = "s = Shape <end=1> (x); t = Concat <axis=0> (s, d, v3); y = Mul(t, i2)"
    assert Inferred(model_of(body, "float[n,4] x, int64[1] d")).values() == "2 * n, ?, 6"


def test_later_formulas_are_built_from_a_size_that_depends_on_data():
    facts = checked("z = NonZero(x); y = Concat <axis=1> (z, z)").facts
    assert facts["y"].shape == (4, 2 * facts["z"].shape[1])


def test_inference_goes_on_past_a_custom_op():
    model = build(
        "(float[n,6] x) => (float[#2] y)",
        "t = vendor.Mystery(x); s = Shape(x); y = Reshape(t, s)",
        domains=', "vendor" : 1',
    )
    inferred = Inferred(model)
    assert (inferred.shape("t"), inferred.shape()) == (None, "n, 6")


def test_an_op_without_a_rule_falls_back_on_onnx():
    body = """t = Concat <axis=0> (x, x); u = Concat <axis=0> (z, z)
              y = NegativeLogLikelihoodLoss <reduction="none"> (t, u)"""
    assert Inferred(model_of(body, "float[n,5] x, int64[n] z")).shape() == "2 * n"


@pytest.mark.parametrize(
    ("trap", "for_compiler"),
    [
        ("resize_scale_float32", "1, 1, 7, 9"),
        ("ceil_mode_last_window_opset17", "1, 2, 3, 3"),
        ("same_lower_dilated_pool", "1, 2, 4, 5"),
    ],
)
def test_a_disputed_size_is_known_only_to_the_compiler(trap, for_compiler):
    model, _ = TRAPS[trap]()
    assert Inferred(model).shape("yx").endswith("?, ?")
    compiled = Inferred(model, assume_equal=True)
    assert compiled.shape("yx") == for_compiler
    assert "?" not in compiled.shape("yz")


def test_an_overridable_initializer_has_no_values():
    assert Inferred(model_of("y = Reshape(x, v4)", "float[n] x, int64[1] v4")).values("v4") is None


def test_a_target_that_may_be_minus_one_is_no_size():
    body = "s = Shape(z); t = Sub(s, i1); y = Reshape(x, t)"
    feeds = [{"x": np.ones(4, np.float32), "z": np.ones(m, np.float32)} for m in (0, 5)]
    assert check_against_ort(model_of(body, "float[n] x, float[m] z"), feeds).shape() == "n"


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("y = Conv(x, k)", "float[1,c,h,9] x", ["c must be 4", "h must be at least 3"]),
        ("y = Concat <axis=1> (x, z)", "float[a,2] x, float[b,2] z", ["b must equal a"]),
        ("y = Add(x, k)", "float[a] x", ["a must be 1 or 3"]),
        ("y = Add(x, z)", "float[a] x, float[b] z", ["a and b must be equal, or one of them 1"]),
        (
            "t = Concat <axis=0> (back, v4); y = Reshape(x, t)",
            "float[a,6] x",
            ["a must be a multiple of 2"],
        ),
        ("t = Slice(x, v0, v4); y = Add(x, t)", "float[a] x", ["a must be at most 4"]),
        ("y = Gather(x, i2)", "float[a] x", ["a must be at least 3"]),
    ],
)
def test_constraints(body, inputs, expected):
    assert Inferred(model_of(body, inputs)).constraints == expected


def test_skip_connections_add_up_to_one_constraint():
    down = "; ".join(f"d{n + 1} = MaxPool <kernel_shape=[2], strides=[2]> (d{n})" for n in range(3))
    up = "; ".join(
        f'r{n} = Resize(u{n + 1}, "", twice); u{n} = Concat <axis=1> (r{n}, d{n})'
        for n in (2, 1, 0)
    )
    body = f"{down}; u3 = Relu(d3); {up}; y = Relu(u0)"
    inferred = Inferred(model_of(body, "float[1,1,height] d0", twice=f32([1, 1, 2])))
    assert inferred.constraints == ["height must be a multiple of 8", "height must be at least 8"]
    assert inferred.shape() == "1, 4, height"


def test_the_compiler_assumes_that_broadcast_dims_are_equal():
    body = "t = Relu(z); u = Flatten <axis=0> (z); y = Add(x, t)"
    inferred = Inferred(model_of(body, "float[a,2] x, float[b,2] z"), assume_equal=True)
    assert inferred.assumptions == ["b must equal a"]
    assert [inferred.shape(name) for name in "ztuy"] == ["b, 2", "a, 2", "1, 2 * a", "a, 2"]


def test_assumptions_never_refuse_a_model_that_can_run():
    body = "t = Add(x, k); u = Add(x, four); y = Concat <axis=0> (x, four)"
    inferred = Inferred(model_of(body, "float[a] x", four=f32([1] * 4)), assume_equal=True)
    assert (inferred.assumptions, inferred.shape()) == ([], "a + 4")


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = Conv <strides=[0,1]> (x, k)", "strides"),
        ("y = Conv <pads=[1,1]> (x, k)", "4 entries"),
        ("y = Conv <group=2> (x, k)", "are 4 and 8"),
        ("y = Conv <dilations=[4,4]> (x, k)", "at least 9, but is 6"),
        ("y = Conv <strides=2> (x, k)", "must be INTS"),
        ("y = Conv(x)", "missing"),
        ("y = MaxPool <kernel_shape=[2]> (x)", "rank 4"),
        ("y = Add(x, k)", "are 6 and 3"),
        ("y = MatMul(x, k)", "are 6 and 3"),
        ("y = Concat <axis=0> (x, k)", "are 6 and 3"),
        ("y = Concat <axis=4> (x, x)", "axis 4"),
        ("y = Transpose <perm=[0,1,1,2]> (x)", "permutation"),
        ("y = Reshape(x, v4)", "are 144 and 4"),
        ("y = Squeeze(x, v1)", "are 4 and 1"),
        ("y = Slice(x, v0, v1, v0, v0)", "step is 0"),
        ("y = Gather <axis=1> (x, i4)", "at least 5, but is 4"),
        ("y = Pad(x, v1)", "1 pads for 4 axes"),
        ("y = Cast <to=99> (x)", "no type"),
        ("y = ConstantOfShape(back)", "size of -1"),
    ],
)
def test_a_malformed_node_is_named(body, problem):
    with pytest.raises(ModelError, match=f"node 'y'.*{problem}"):
        infer(ir.from_proto(model_of(body, "float[1,4,6,6] x")))


def test_constraints_that_exclude_each_other_are_a_contradiction():
    model = model_of("t = MatMul(x, k); y = MatMul(x, wide)", "float[1,c] x", wide=f32([1] * 5))
    with pytest.raises(ModelError, match=r"MatMul node 'y'.*c \(which is 3\) and 5"):
        Inferred(model)


def test_formulas_stop_growing():
    steps = (
        f"p{n} = Mul(s{n}, s{n}); q{n} = Mod(p{n}, by); s{n + 1} = Add(q{n}, s{n})"
        for n in range(40)
    )
    body = f"s0 = Shape(x); {'; '.join(steps)}; y = ConstantOfShape(s40)"
    inferred = Inferred(model_of(body, "float[a] x", by=i64(7)))
    sizes = [size for fact in inferred.facts.values() for size in fact.values or ()]
    assert 40 < max(map(dims.weight, sizes)) <= MAX_FORMULA_WEIGHT
    assert inferred.shape() == "?"


def test_weights_are_never_read():
    model = formats.load(
        model_of("t = Conv(x, k); y = Mul(t, c)", c=np.ones((4, 1, 1), np.float32))
    )
    for value in model.graph.initializers.values():
        tensor = value.const_value
        value.const_value = ir.LazyTensor(pytest.fail, tensor.dtype, tensor.shape)
    assert infer(model).of(model.graph.outputs[0]).shape[1] == 4


def test_nodes_added_later_are_inferred():
    model = formats.load(model_of("y = Relu(x)"))
    shapes = infer(model)
    node = ir.node("Flatten", model.graph.outputs)
    model.graph.append(node)
    assert str(shapes.of(node.outputs[0]).shape) == "(n, 4 * h * w)"
    node.attributes["axis"] = ir.AttrInt64("axis", 2)
    shapes.update(node)
    assert str(shapes.of(node.outputs[0]).shape) == "(4 * n, h * w)"
