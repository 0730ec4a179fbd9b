"""Models with sequences, as PyTorch exports lists, compile to kernels alone."""

import numpy as np
import pytest

import netweld
from netweld.errors import InputError
from tests.cases.building import Data, build, i64
from tests.oracle import assert_agrees, ort_session

r = Data("sequences")
CONSTANTS = {
    "zero": i64(0),
    "one": i64(1),
    "two": i64(2),
    "last": i64(-1),
    "first": i64([0]),
    "second": i64([1]),
    "lengths": np.int32([1, 0, 3]),
    "nought": np.float32(0),
}
START = "s = Shape(x); n = Gather(s, zero); none = SequenceEmpty()"
ROW = "row = Gather(x, i)"
RAGGED = "whole = Gather(x, i); end = Add(i, second); row = Slice(whole, first, end, second)"
CORNER = """a = Gather(x, i); end = Add(i, second); b = Slice(a, first, end)
    row = Slice(b, first, end, second)"""
APPEND = "grown = SequenceInsert(list, row)"
STACK = "y = ConcatFromSequence <axis = 1, new_axis = 1> (all)"
JOIN = "y = ConcatFromSequence <axis = -1> (all)"


def loop(body, start="none", result="all", suffix=""):
    i, go, again, carried, grown = (name + suffix for name in ("i", "go", "again", "list", "grown"))
    return f"""{result} = Loop(n, "", {start}) <body = b{suffix} (int64 {i}, bool {go},
        seq(float[]) {carried}) => (bool {again}, seq(float[]) {grown}) {{
        {again} = Identity({go}); {body} }}>"""


def compiled(body, outputs="float[] y", opset=17, rows=(3, 1)):
    """The session, after its answers have been compared with ONNX Runtime's."""
    model = build(f"(float[n, m, 4] x, int64 k) => ({outputs})", body, opset=opset, **CONSTANTS)
    oracle, session = ort_session(model), netweld.compile(model, threads=1)
    for count in rows:
        for k in (0, -1):
            feeds = {"x": r(count, 2 + count, 4), "k": i64(k)}
            assert_agrees(session.run(None, feeds), oracle.run(None, feeds))
    return session


@pytest.mark.parametrize("opset", [11, 18])
def test_reads_of_a_split(opset):
    splits = [
        "<axis = 1, keepdims = 0> (x)",
        "<axis = -2> (x, one)",
        "<axis = 1> (x, two)",
        "<axis = 2> (x, two)",
        "<axis = 2, keepdims = 0> (x, lengths)",
        "<axis = 2> (x, n)",
        "<keepdims = 0> (x, ones)",
    ]
    ones = "size = Gather(s, first); ones = ConstantOfShape <value = int64[1] {1}> (size)"
    body, outputs = [START, ones], []
    for number, split in enumerate(splits):
        body += [
            f"s{number} = SplitToSequence {split}; at{number} = SequenceAt(s{number}, k)",
            f"count{number} = SequenceLength(s{number})",
        ]
        outputs += [f"float[] at{number}", f"int64 count{number}"]
    joins = [(0, 0, 0), (0, -1, 0), (0, -1, 1), (1, 2, 0), (1, 0, 1), (2, 1, 0), (4, -1, 0)]
    for number, (source, axis, stacks) in enumerate(joins):
        body.append(
            f"j{number} = ConcatFromSequence <axis = {axis}, new_axis = {stacks}> (s{source})"
        )
        outputs.append(f"float[] j{number}")
    assert not compiled("; ".join(body), ", ".join(outputs), opset).summary.numpy_ops


def test_lists_written_out():
    session = compiled(
        """none = SequenceEmpty(); a = Neg(x); b = Relu(x); c = Slice(x, first, second, second)
        l1 = SequenceInsert(none, a); l2 = SequenceInsert(l1, x); l3 = SequenceInsert(l2, b, last)
        all = SequenceErase(l3, zero); alike = SequenceAt(l3, k)
        l4 = SequenceInsert(l3, c, zero); unlike = SequenceAt(l4, k); """
        + STACK,
        "float[] y, float[] alike, float[] unlike",
    )
    assert not session.summary.numpy_ops


SOMETIMES = f"""{ROW}; sum = ReduceSum <keepdims = 0> (row); wanted = Greater(sum, nought)
    grown = If(wanted) <
        then_branch = t () => (seq(float[]) more) {{ more = SequenceInsert(list, row) }},
        else_branch = e () => (seq(float[]) same) {{ same = Identity(list) }}>"""
SEED = "x0 = Gather(x, zero); seed = SequenceConstruct(x0)"
INNER = "scaled = Cast <to = 1> (i2); row = Mul(whole, scaled); grown2 = SequenceInsert(list2, row)"
RECALL = "old = SequenceAt(list, last); new = Gather(x, i); row = Sub(new, old)"
MAP = """parts = SplitToSequence <axis = 1> (x, two)
    all = SequenceMap <body = f (float[] part, float bias) => (float[] out) {
        soft = Softmax <axis = 1> (part); out = Add(soft, bias) }> (parts, nought)
    y = ConcatFromSequence <axis = 1> (all)"""
LOOPS = {
    "stacked": [loop(f"{ROW}; {APPEND}"), STACK],
    "joined": [loop(f"{ROW}; {APPEND}"), JOIN],
    "ragged": [loop(f"{RAGGED}; {APPEND}"), JOIN],
    "ragged_and_indexed": [loop(f"{RAGGED}; {APPEND}"), "y = SequenceAt(all, k)"],
    "reads_itself": [SEED, loop(f"{RECALL}; {APPEND}", "seed"), STACK],
    "filtered": [SEED, loop(SOMETIMES, "seed"), JOIN],
    "nested": [loop("whole = Gather(x, i); " + loop(INNER, "list", "grown", "2")), STACK],
    "mapped": [MAP],
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_that_appends(name):
    assert not compiled("; ".join([START, *LOOPS[name]])).summary.numpy_ops


@pytest.mark.parametrize("row", [ROW, RAGGED])
def test_a_list_that_is_an_output_may_be_empty(row):
    body = "; ".join([START, loop(f"{row}; {APPEND}"), "y = SequenceLength(all)"])
    session = compiled(body, "seq(float[]) all, int64 y", rows=(3, 0))
    assert session.summary.numpy_ops == {"SplitToSequence": 1}


@pytest.mark.parametrize(
    "parts",
    [
        [loop(f"{ROW}; grown = SequenceInsert(list, row, zero)"), STACK],
        [loop(f"{CORNER}; {APPEND}"), "y = SequenceAt(all, k)"],
        [
            SEED,
            loop(f"{ROW}; less = SequenceErase(list); grown = SequenceInsert(less, row)", "seed"),
            STACK,
        ],
        ["a = Transpose(x); all = SequenceConstruct(x, a); y = SequenceAt(all, k)"],
        ["all = SplitToSequence <axis = 2> (x, two); y = ConcatFromSequence <axis = 0> (all)"],
    ],
    ids=["prepends", "ragged_twice", "erases", "unlike_tensors", "another_axis"],
)
def test_other_uses_stay_in_numpy(parts):
    assert compiled("; ".join([START, *parts])).summary.numpy_ops


@pytest.mark.parametrize("split", ["x", "x, two"])
def test_a_position_out_of_range_is_an_error(split):
    session = compiled(f"all = SplitToSequence({split}); y = SequenceAt(all, k)")
    with pytest.raises(InputError):
        session.run(None, {"x": r(3, 2, 4), "k": i64(3)})
