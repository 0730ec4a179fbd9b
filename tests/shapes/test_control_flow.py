"""Branches, loops and functions."""

import numpy as np
import pytest

from netweld.errors import ModelError
from tests.cases.building import build, f32, i64
from tests.shapes.checking import Inferred, check_against_ort


def feeds(*rows):
    return [
        {"x": np.ones((n, 3), np.float32), "c": np.array(c)} for n in rows for c in (True, False)
    ]


def model_of(body, **options):
    return build("(float[n,3] x, bool c) => (float[#2] y)", body, **options)


def branches(then, otherwise, condition="c"):
    return (
        f"y = If({condition}) <then_branch = a () => (float[#2] p) {{ {then} }},"
        f" else_branch = b () => (float[#2] q) {{ {otherwise} }}>"
    )


def test_if_keeps_what_its_branches_share():
    model = model_of(branches("p = Concat <axis=1> (x, x)", "q = Neg(x)"))
    inferred = check_against_ort(model, feeds(1, 4))
    assert (inferred.shape(), inferred.shape("p")) == ("n, ?", "n, 6")


def test_if_on_a_size_gives_a_formula():
    test = "s = Shape <end=1> (x); large = Greater(s, two);"
    model = model_of(
        test + branches("p = Concat <axis=1> (x, x)", "q = Neg(x)", "large"), two=i64(2)
    )
    assert "?" not in check_against_ort(model, feeds(0, 2, 3, 7)).shape()


def test_a_branch_neither_constrains_nor_refuses_the_model():
    then = "t = Concat <axis=1> (x, k); p = MatMul(t, k)"
    model = model_of(branches(then, "q = Neg(x)") + "; z = Relu(x)", k=f32([[1], [2]]))
    for assume_equal in (False, True):
        inferred = Inferred(model, assume_equal=assume_equal)
        assert inferred.constraints == inferred.assumptions == []
        assert [inferred.shape(name) for name in "tpyz"] == ["2, 4", None, None, "n, 3"]


def loop(limit, step, scanned, again="Identity(go)"):
    return f"""y, all = Loop({limit}, "", x) <body = b (int64 i, bool go, float[#2] acc)
        => (bool more, float[#2] next, float[#2] each) {{ more = {again}; {step}; {scanned} }}>"""


def test_loop_keeps_the_dims_that_no_trip_changes():
    body = loop("two", "next = Concat <axis=1> (acc, x)", "each = Neg(x)")
    inferred = check_against_ort(model_of(body, two=i64(2)), feeds(1, 4))
    assert [inferred.shape(name) for name in ("y", "next", "all")] == ["n, ?", "n, ?", "2, n, 3"]


def test_growth_that_shows_only_on_the_second_trip():
    step = "t = Transpose(acc); next = Concat <axis=0> (t, t)"
    model = build("(float[3,3] x) => (float[#2] y)", loop("two", step, "each = Neg(x)"), two=i64(2))
    assert check_against_ort(model, [{"x": np.ones((3, 3), np.float32)}]).shape() == "?, ?"


@pytest.mark.parametrize(("again", "trips"), [("Identity(go)", "n"), ("Less(i, zero)", "?")])
def test_trip_count(again, trips):
    body = "s = Shape(x); m = Gather(s, zero);" + loop(
        "m", "next = Neg(acc)", "each = Neg(x)", again
    )
    inferred = check_against_ort(model_of(body, zero=i64(0)), feeds(0, 1, 4))
    assert inferred.shape("all").split(",")[0] == trips


def test_a_sequence_built_in_a_loop():
    body = """empty = SequenceEmpty(); q = Loop(two, "", empty)
        <body = b (int64 i, bool go, seq(float[#2]) acc)
        => (bool more, seq(float[#2]) next) { more = Identity(go); next = SequenceInsert(acc, x) }>
        y = ConcatFromSequence <axis=1> (q)"""
    assert check_against_ort(model_of(body, two=i64(2)), feeds(1, 4)).shape() == "n, ?"


def test_scan():
    body = """y, all = Scan <num_scan_inputs=1, scan_output_axes=[1],
        body = b (float[#2] acc, float[#1] row)
        => (float[#2] next, float[#1] each)
        { next = Add(acc, row); each = Concat <axis=0> (row, row) }> (x, x)"""
    inferred = check_against_ort(model_of(body), feeds(1, 4))
    assert (inferred.shape(), inferred.shape("all")) == ("n, 3", "6, n")


JOIN = """<domain: "mine", opset_import: ["" : 17]>
          Join <along> (a, b) => (out) { out = Concat <axis : int = @along> (a, b) }"""


def test_each_call_of_a_function_has_its_own_shapes():
    body = "t = mine.Join <along=0> (x, x); y = mine.Join <along=1> (t, t)"
    model = model_of(body, domains=', "mine" : 1', functions=JOIN)
    inferred = check_against_ort(model, feeds(1, 4))
    assert (inferred.shape("t"), inferred.shape()) == ("2 * n, 3", "2 * n, 6")


def test_a_contradiction_in_a_function_names_the_call():
    body = "y = mine.Join <along=0> (x, k)"
    model = model_of(body, domains=', "mine" : 1', functions=JOIN, k=f32([[1, 2]]))
    with pytest.raises(ModelError, match=r"Join node 'y'.*Concat node 'out'.*3 and 2"):
        Inferred(model)
