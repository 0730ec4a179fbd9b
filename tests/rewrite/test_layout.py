"""Reshapes, Transposes, Slices, Concats and Casts."""

import numpy as np
import pytest

from tests.cases.building import I64_MAX, i64
from tests.rewrite.checks import becomes, model_of, r, stays

NUMBERS = {f"i{n}": i64([n]) for n in range(7)}
NUMBERS |= {"m1": i64([-1]), "m2": i64([-2]), "end": i64([I64_MAX])}
ROLL, UNROLL = "Transpose <perm=[1,2,0]>", "Transpose <perm=[2,0,1]>"


def graph(shape, body, rank, outputs="y", **constants):
    return model_of(shape, body, rank, outputs, **NUMBERS, **constants)


@pytest.mark.parametrize(
    ("model", "ops"),
    [
        (graph("N,L", "a = Unsqueeze(x, i1); b = Squeeze(a, i1); y = Neg(b)", 2), "Neg"),
        (graph("N,L", "a = Unsqueeze(x, i0); y = Unsqueeze(a, i2)", 4), "Unsqueeze"),
        (graph("1,N,1,L", "a = Squeeze(x, i0); y = Squeeze(a, i1)", 2), "Squeeze"),
        (
            graph(
                "N,2,3",
                "a = Flatten(x); b = Unsqueeze(a, i1); y = Reshape(b, t)",
                3,
                t=i64([0, 3, 2]),
            ),
            "Reshape",
        ),
        (graph("N,1,4", "a = Transpose <perm=[0,2,1]> (x); y = Flatten(a)", 2), "Squeeze"),
        (graph("N,L,4", "a = Flatten(x); y = Reshape(a, t)", 2, t=i64([-1, 2])), "Reshape"),
        (graph("N,L", "a = ReduceSum <keepdims=0> (x, m1); y = Unsqueeze(a, i1)", 2), "ReduceSum"),
        (graph("N,L", "a = ReduceMax <axes=[1]> (x); y = Squeeze(a, m1)", 1), "ReduceMax"),
        (graph("A,B,C", f"a = {ROLL} (x); y = {ROLL} (a)", 3), "Transpose"),
        (graph("A,B,C", "a = Transpose(x); b = Transpose(a); y = Neg(b)", 3), "Neg"),
        (graph("N,3", "a = Transpose(x); y = Gemm <transA=1> (a, a)", 2), "Gemm"),
        (graph("N,L", "a = Slice(x, i1, m1, i0); y = Slice(a, m1, i0, m1, m2)", 2), "Slice"),
        (graph("N", "a = Slice(x, i1, i6); y = Slice(a, i1, i3)", 1), "Slice"),
        (graph("N", "a = Slice(x, i1, m1); y = Slice(a, i1, m1, i0, i2)", 1), "Slice"),
        (graph("N", "a = Slice(x, i0, end); y = Neg(a)", 1), "Neg"),
        (graph("N", "s = Shape(x); a = Slice(x, i0, s); y = Neg(a)", 1), "Neg"),
        (graph("N,6", "a = Slice(x, i2, end, i1); y = Slice(x, i0, i2, m1)", 2, "a y"), "Split"),
        (
            graph("N,6", "a, b = Split <axis=1> (x); c = Concat <axis=-1> (a, b); y = Neg(c)", 2),
            "Neg",
        ),
        (graph("N,2", "a = Concat <axis=1> (x, x); y = Concat <axis=-1> (x, a)", 2), "Concat"),
        (graph("2,2", "a = Concat <axis=1> (x, e); y = Neg(a)", 2, e=r(2, 0)), "Neg"),
    ],
)
def test_chains_merge(model, ops):
    becomes(model, ops)


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        (
            graph("N,L,M", "a = Flatten <axis=2> (x); y = Reshape(a, t)", 3, t=i64([0, 1, -1])),
            "merge_reshapes",
        ),
        (graph("N,L,M", "a = Flatten <axis=2> (x); y = Unsqueeze(a, i0)", 3), "merge_reshapes"),
        (graph("N,2,3", "a = Transpose <perm=[0,2,1]> (x); y = Flatten(a)", 2), "merge_reshapes"),
        (
            graph("N,L", "a = ReduceSum <keepdims=0> (x, i1); y = Unsqueeze(a, i0)", 2),
            "fold_squeeze_into_reduction",
        ),
        (graph("N", "a = Slice(x, m2, end); y = Slice(a, i1, end)", 1), "merge_slices"),
        (graph("N", "a = Slice(x, i0, end, i0, i2); y = Slice(a, i1, end)", 1), "merge_slices"),
        (graph("N", "a = Slice(x, i0, i6); y = Slice(a, i0, m1)", 1), "merge_slices"),
        (graph("N", "y = Slice(x, i0, i6)", 1), "remove_idle_slice"),
        (graph("3", "y = Slice(x, m1, low, i0, m1)", 1, low=i64([-9])), "remove_idle_slice"),
        (
            graph("6", "a = Slice(x, i0, i2); y = Slice(x, i3, i6)", 1, "a y"),
            "merge_slices_into_split",
        ),
        (
            graph("N", "a = Slice(x, i0, i2); y = Slice(x, i2, end)", 1, "a y"),
            "merge_slices_into_split",
        ),
        (graph("4,4", "a, b = Split(x); y = Concat <axis=0> (b, a)", 2), "cancel_split_and_concat"),
        (graph("4,4", "a, b = Split(x); y = Concat <axis=1> (a, b)", 2), "cancel_split_and_concat"),
        (
            graph("2,2", "a = Concat <axis=0> (x, x); y = Concat <axis=1> (a, k)", 2, k=r(4, 1)),
            "simplify_concat",
        ),
    ],
)
def test_chains_that_stay(model, rule):
    stays(model, rule)


def test_transposes_cancel_across_a_residual_chain():
    body = f"""a = {ROLL} (x); n = Softmax(x); b = {ROLL} (n); c = Add(a, b); d = Sigmoid(c)
        e = Mul(c, d); y = {UNROLL} (e); f = Add(e, k); g = Concat <axis=-1> (f, c)
        z = {UNROLL} (g)"""
    becomes(graph("3,H,W", body, 3, "y z", k=r(3)), "Softmax Add Sigmoid Mul Add Concat")


@pytest.mark.parametrize(
    "model",
    [
        graph("3,3,3", f"a = {ROLL} (x); b = Relu(a); y = {ROLL} (b)", 3),
        graph("3,3,3", f"a = {ROLL} (x); b = Softmax(a); y = {UNROLL} (b)", 3),
        graph("3,3,3", f"a = {ROLL} (x); b = Relu(a); y = {UNROLL} (b)", 3, "y a b"),
        graph("float[3,3,3] x, float[3] z", f"a = {ROLL} (x); b = Add(a, z); y = {UNROLL} (b)", 3),
        graph("3,3", "a = Relu(x); b = Transpose(a); c = Add(a, b); y = Transpose(c)", 2),
    ],
)
def test_transposes_that_stay(model):
    stays(model, "cancel_transposes_around_elementwise")


def casts(source, middle, target):
    numbers = {
        "float": 1,
        "int8": 3,
        "int32": 6,
        "int64": 7,
        "bool": 9,
        "float16": 10,
        "double": 11,
    }
    body = f"a = Cast <to={numbers[middle]}> (x); b = Cast <to={numbers[target]}> (a); y = Abs(b)"
    return model_of(f"{source}[N] x", body, 1, f"{target}[N] y")


@pytest.mark.parametrize(
    ("types", "ops"),
    [
        ("float double float", "Abs"),
        ("int32 int64 float", "Cast Abs"),
        ("bool float int64", "Cast Abs"),
        ("float float int32", "Cast Abs"),
    ],
)
def test_casts_merge(types, ops):
    becomes(casts(*types.split()), ops)


@pytest.mark.parametrize(
    "types",
    [
        "float float16 float",
        "float int32 float",
        "int64 double int64",
        "int32 double int8",
        "int32 bool int32",
    ],
)
def test_casts_that_stay(types):
    stays(casts(*types.split()), "merge_casts", "")


def test_cast_like_becomes_cast():
    model = model_of("N", "y = CastLike(x, k)", 1, "int32[N] y", k=np.int32(0))
    becomes(model, "Cast")
