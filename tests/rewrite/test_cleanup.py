"""No-ops, duplicates, dead code, constants and control flow."""

import numpy as np
import onnx
import pytest

import netweld
from netweld import formats
from netweld.rewrite import rewrite
from tests.cases.building import f32, i64
from tests.rewrite.checks import becomes, model_of, r, rewritten, stays, verified

CONSTANTS = {"zero": f32([0, 0]), "one": f32(1), "yes": np.array(True), "no": np.array(False)}
CONSTANTS |= {"i0": i64(0), "i1": i64(1), "ones": i64([1, 1])}


def graph(body, outputs="y", inputs="N,2", rank=2, **constants):
    return model_of(inputs, body, rank, outputs, **CONSTANTS | constants)


@pytest.mark.parametrize(
    "idle",
    [
        "Identity(x)",
        "Sum(x)",
        "Split(x)",
        'Dropout(x, "", no)',
        "Add(zero, x)",
        "Sub(x, zero)",
        "Mul(one, x)",
        "Div(x, one)",
        "Pow(x, one)",
        "Expand(x, ones)",
        "Tile(x, ones)",
        "Flatten(x)",
        "Cast <to=1> (x)",
        "Where(no, zero, x)",
        "Neg(n)",
        "SequenceAt(list, i1)",
    ],
)
def test_ops_that_change_nothing_go(idle):
    body = f"n = Neg(x); list = SequenceConstruct(n, x); t = {idle}; y = Tanh(t)"
    becomes(graph(body), "Tanh")


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        (graph("y = Identity(x)"), "remove_identity"),
        (
            graph("n = Mul(x, m); t = Add(n, zero); y = Div(one, t)", m=f32(-0.0)),
            "remove_neutral_arithmetic",
        ),
        (graph("y = Cast <to=8> (k)", "string[1] y", k=f32([1e-7])), "fold_constants"),
        (graph("y = Sub(zero, x)"), "remove_neutral_arithmetic"),
        (graph("y = Add(x, zero)", inputs="N,1"), "remove_neutral_arithmetic"),
        (graph("y = Mul(x, k)", k=f32([1, 2])), "remove_neutral_arithmetic"),
        (graph("y = Expand(x, k)", inputs="N,1", k=i64([1, 2])), "remove_idle_reshape"),
        (graph("y = Where(yes, x, zero)", inputs="N,1"), "remove_decided_where"),
        (graph("y = Where(k, x, zero)", k=np.array([True, False])), "remove_decided_where"),
        (graph("y = Dropout(x, k, yes)", k=f32(0)), "remove_dropout"),
        (graph("t, y = Dropout(x)", "bool[N,2] y"), "remove_dropout"),
        (
            graph("t = Expand(one, k); y = Add(t, x)", inputs="N,1", k=i64([1, 3])),
            "remove_expand_before_broadcast",
        ),
        (graph("a = Sub(x, one); b = Sub(one, x); y = Mul(a, b)"), "merge_equal_nodes"),
        (graph("a = Elu(x); b = Elu <alpha=2.0> (x); y = Mul(a, b)"), "merge_equal_nodes"),
        (graph("a = Div(x, p); y = Div(x, m)", "a y", p=f32(0), m=f32(-0.0)), "merge_equal_nodes"),
    ],
)
def test_ops_that_change_something_stay(model, rule):
    stays(model, rule)


@pytest.mark.parametrize("widener", ["Expand(k, s)", "ConstantOfShape <value = float[1] {3}> (s)"])
def test_an_op_broadcasts_by_itself(widener):
    becomes(graph(f"s = Shape(x); t = {widener}; y = Mul(t, x)", k=r(2)), "Mul")


def test_equal_nodes_and_constants_merge_and_dead_ones_go():
    w = r(2, 99)
    body = (
        "a = MatMul(x, w); b = MatMul(x, copy); c = Mul(a, b); d = Mul(b, a); y = Sub(c, d); "
        "e = Abs(y)"
    )
    result = becomes(graph(body, w=w, copy=w.copy()), "MatMul Mul Sub")
    assert list(result.model.graph.initializers) == ["w"]


def test_weights_that_differ_in_one_element_stay_apart():
    w = r(2, 999)
    other = w.copy()
    other[0, 1] += 1
    body = "a = MatMul(x, w); b = MatMul(x, other); y = Sub(a, b)"
    stays(graph(body, w=w, other=other), "merge_equal_constants")


def test_a_dead_custom_op_stays():
    model = graph("t = vendor.Log(x); y = Abs(x)", domains=', "vendor" : 1')
    assert rewritten(model).ops_after["vendor.Log"] == 1


def test_constants_fold_into_outputs_too():
    becomes(graph("a = Exp(k); b, c = Split(a); y = Mul(x, c)", "y b", k=r(2, 2)), "Mul")


def test_string_constants_fold():
    model = model_of(
        "N", "y = Concat <axis=0> (k, k)", 1, "string[4] y", k=np.array(["é", "b"], object)
    )
    becomes(model, "")


def test_the_fold_limit_counts_growth_not_size():
    grows = graph("t = Tile(k, n); y = MatMul(x, t)", k=r(2, 1), n=i64([1, 3000]))
    stays(grows, "fold_constants", "fold limit is 16,384")
    becomes(grows, "MatMul", fold_limit=24000)
    becomes(graph("t = Transpose(k); y = MatMul(x, t)", k=r(9000, 2)), "MatMul")
    shared = graph("t = Transpose(k); a = MatMul(x, t); y = MatMul(a, k)", k=r(9000, 2))
    stays(shared, "fold_constants", "would grow")


@pytest.mark.parametrize("widen", ["DequantizeLinear(q, one)", "Cast <to=1> (q)"])
def test_quantized_weights_are_expanded_only_for_the_compiler(widen):
    model = graph(f"w = {widen}; y = MatMul(x, w)", q=np.arange(6, dtype=np.int8).reshape(2, 3))
    stays(model, "fold_constants", "stay quantized")
    loaded = formats.load(model)
    rewrite(loaded, for_compiler=True)
    assert [node.op_type for node in loaded.graph] == ["MatMul"]


def branches(condition, then, otherwise="q = Neg(x)"):
    return f"""y = If({condition}) <then_branch = a () => (float[#2] p) {{ {then} }},
        else_branch = b () => (float[#2] q) {{ {otherwise} }}>"""


def test_a_decided_if_is_inlined_and_rewritten_with_its_surroundings():
    head = "t = MatMul(x, w); s = Shape(t); n = Gather(s, i1); c = Greater(n, i1);"
    becomes(graph(head + branches("c", "p = Add(t, k)", "q = Neg(t)"), w=r(2, 3), k=r(3)), "Gemm")


def test_rules_run_inside_branches_and_siblings_share_nothing():
    then = "t = MatMul(x, w); u = Add(t, k); p = Tanh(u)"
    body = branches("c", then, then.replace("p = Tanh", "q = Relu"))
    model = graph(body, inputs="float[N,2] x, bool c", w=r(2, 3), k=r(3))
    becomes(model, "If Gemm Tanh Gemm Relu")


def test_a_branch_that_only_forwards_an_outer_value_keeps_its_identity():
    body = "t = Tanh(x);" + branches("c", "u = Tanh(x); p = Mul(u, one)")
    becomes(graph(body, "y t", "float[N,2] x, bool c"), "Tanh If Identity Neg")


def test_rules_run_inside_a_loop():
    body = """y = Loop(n, yes, x)
        <body = b (int64 i, bool c, float[#2] h) => (bool d, float[#2] g) {
        d = Identity(c); t = Mul(h, k); u = Mul(t, k); g = Tanh(u) }>"""
    becomes(graph(body, n=i64(3), k=r(2)), "Loop Identity Mul Tanh")


@pytest.mark.parametrize(
    ("split", "rank", "ops"),
    [
        ("<axis=1> (x, k)", 2, "Split"),
        ("<axis=1> (x, sizes)", 2, "Split"),
        ("<axis=-1, keepdims=0> (x)", 1, "Split Squeeze Squeeze"),
    ],
)
def test_a_sequence_with_constant_reads_becomes_split(split, rank, ops):
    body = f"s = SplitToSequence {split}; y = SequenceAt(s, i0); z = SequenceAt(s, last)"
    becomes(graph(body, "y z", "N,5", rank, k=i64(2), sizes=i64([1, 4]), last=i64(-1)), ops)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = SplitToSequence(x); y = SequenceAt(s, i0)", "not known"),
        ("s = SplitToSequence <axis=1> (x); y = ConcatFromSequence <axis=0> (s)", "whole"),
        ("s = SplitToSequence <axis=1> (x); i = Cast <to=7> (c); y = SequenceAt(s, i)", "index"),
    ],
)
def test_sequences_that_stay(body, reason):
    stays(graph(body, inputs="float[N,2] x, bool c"), "replace_sequence_with_split", reason)


FUNCTION = """<domain: "mine", opset_import: ["" : 17]> F <slope> (a) => (out) {
    two = Constant <value = float {2}> (); b = Identity(a); c = Mul(b, two); d = Mul(c, two)
    e = LeakyRelu <alpha: float = @slope> (d); f = LeakyRelu(d); out = Add(e, f) }"""


def calls(function):
    body = "t = mine.F <slope=0.5> (x); u = Unsqueeze(t, ones1); y = mine.F <slope=0.1> (u)"
    return graph(body, rank=3, domains=', "mine" : 1', functions=function, ones1=i64([1]))


def test_rules_run_inside_a_function_without_knowing_its_callers():
    becomes(calls(FUNCTION), "mine.F mine.F Unsqueeze Mul LeakyRelu LeakyRelu Add")
    measuring = """<domain: "mine", opset_import: ["" : 17]> F <slope> (a) => (out) {
        s = Shape(a); n = Size(s); m = Cast <to=1> (n); b = Identity(a); out = Mul(b, m) }"""
    assert verified(calls(measuring)).ops_after["Size"] == 1


def test_the_compiler_gets_functions_inlined():
    model = formats.load(calls(FUNCTION))
    rewrite(model, for_compiler=True)
    assert {node.domain for node in model.graph} == {""}
    onnx.checker.check_model(formats.to_proto(model))


@pytest.mark.parametrize(("inner", "stays_there"), [("Relu", False), ("vendor.Log", True)])
def test_an_unread_call_goes_unless_its_function_may_have_side_effects(inner, stays_there):
    header = '<domain: "own", opset_import: ["" : 17, "own" : 1, "vendor" : 1]>'
    functions = f"""{header} F (a) => (b) {{ b = {inner}(a) }}
        {header} G (a) => (b) {{ b = own.F(a) }}"""
    domains = ', "own" : 1, "vendor" : 1'
    model = model_of("N", "u = own.G(x); y = Abs(x)", 1, domains=domains, functions=functions)
    result = rewritten(model) if stays_there else verified(model)
    assert ("own.G" in result.ops_after) == stays_there


def test_two_long_equal_chains_become_one():
    chains = (f"{name}{n + 1} = Tanh({name}{n})" for name in "ab" for n in range(100))
    body = f"a0 = Sin(x); b0 = Sin(x); {';'.join(chains)}; y = Add(a100, b100)"
    becomes(model_of("N", body, 1), "Sin Add" + " Tanh" * 100)


def test_a_sequence_split_by_a_computed_list_becomes_split():
    body = """n = Shape(x); m = Sub(n, one); k = Concat <axis=0> (one, m)
        s = SplitToSequence(x, k); y = SequenceAt(s, last)"""
    constants = {"one": i64([1]), "last": i64(-1)}
    becomes(model_of("N", body, 1, **constants), "Shape Sub Concat Split")
    stays(model_of("N", body, 1, opset=12, **constants), "replace_sequence_with_split", "not known")


def test_unbind_is_left_to_the_runtime_and_compiled_as_onnx_runtime_runs_it():
    body = "s = SplitToSequence <keepdims=0> (x, one); t = SequenceAt(s, one); y = Shape(t)"
    model = model_of("2,3", body, 1, "int64[?] y", one=i64(1))
    stays(model, "replace_sequence_with_split", "keepdims")
    assert netweld.compile(model).run(None, {"x": r(2, 3)})[0].tolist() == [3]
