"""If, Loop and Scan as compiled blocks, inside guard zones."""

import numpy as np
import pytest

import netweld
from netweld.limits import MAX_LOOP_TRIPS
from tests.cases.building import I64_MAX, Data, build, f32, i64
from tests.codegen.guards import guarded
from tests.oracle import assert_agrees, run_ort

r = Data("control flow")
CONSTANTS = {
    "w": r(12, 12) / 4,
    "zero": i64([0]),
    "one": i64([1]),
    "two": i64(2),
    "limit": f32(30),
    "half": f32(0.5),
    "yes": np.array(True),
    "forever": i64(I64_MAX),
}
STEP = "int64 i, bool c"
SIZES = [(3, 4), (1, 0), (5, 1), (2, 40), (0, 2), (2, -3)]
FEEDS = [{"x": r(rows, 12), "n": i64(trips)} for rows, trips in SIZES]


def model_of(body, outputs=1):
    results = ", ".join(f"float[] y{number}" for number in range(outputs))
    return build(f"(float[N,12] x, int64 n) => ({results})", body, **CONSTANTS)


def checked(model, all_feeds=FEEDS):
    with guarded() as guards:
        session = netweld.compile(model)
        for feeds in all_feeds:
            assert_agrees(guards.run(session, feeds), run_ort(model, feeds), 1e-5)
    return session.summary.numpy_ops


LOOPS = {
    "carries and stacks": f"""y0, y1 = Loop(n, , x) <body = b ({STEP}, float[N,12] h)
        => (bool d, float[] o, float[?,12] row) {{
            d = Identity(c); m = MatMul(h, w); s = Add(m, x); o = Tanh(s); row = Identity(o) }}>""",
    "trades two values": f"""z = Neg(x); y0, y1 = Loop(n, , x, z) <body = b ({STEP}, float[] p,
        float[] q) => (bool d, float[] u, float[] v) {{
            d = Identity(c); u = Identity(q); k = Cast <to=1> (i); v = Add(p, k) }}>""",
    "appends": f"""y0, y1 = Loop(n, , x) <body = b ({STEP}, float[?,12] h)
        => (bool d, float[] o, float total) {{
            d = Identity(c); total = ReduceSum <keepdims=0> (h); k = Cast <to=1> (i); p = Add(x, k)
            o = Concat <axis=0> (h, p) }}>""",
    "grows on an inner axis": f"""y0, y1 = Loop(n, , x, x) <body = b ({STEP}, float[?,?] h,
        float[?,?] g) => (bool d, float[] o, float[] f) {{
            d = Identity(c); p = Neg(x); o = Concat <axis=1> (h, p)
            f = Concat <axis=0> (p, g) }}>""",
    "ends by the data": f"""a = Abs(x); t = ReduceSum <keepdims=0> (a); s = Add(t, half)
        y0, y1 = Loop(forever, yes, s) <body = b ({STEP}, float h)
        => (bool d, float o, float row) {{
            o = Add(h, h); d = Less(o, limit); row = Neg(h) }}>""",
    "nests, with a branch": f"""y0, y1 = Loop(n, , x) <body = b ({STEP}, float[N,12] h)
        => (bool d, float[] o, float[?,12] row) {{
            d = Identity(c)
            e = Loop(i, , h) <body = inner (int64 j, bool k, float[N,12] g)
              => (bool l, float[] f) {{
                l = Identity(k); m = Mul(g, half); f = Sub(m, x) }}>
            t = ReduceSum <keepdims=0> (e); above = Greater(t, half); row = Abs(e)
            o = If(above) <then_branch = p () => (float[] u) {{ u = Neg(e) }},
                           else_branch = q () => (float[] v) {{ v = Identity(e) }}> }}>""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop(name):
    assert not checked(model_of(LOOPS[name], 2))


def either(then, otherwise):
    return f"""k = Mod(i, two); is_odd = Cast <to=9> (k)
        o = If(is_odd) <then_branch = p () => (float[] u) {{ {then} }},
                        else_branch = q () => (float[] v) {{ {otherwise} }}>"""


def repeatedly(body):
    return f"""t = Mod(i, two); o = Loop(t, , h) <body = inner (int64 j, bool k, float[?,12] g)
        => (bool l, float[] f) {{ l = Identity(k); {body} }}>"""


APPENDS = {
    "two pieces": "o = Concat <axis=0> (h, x, a)",
    "in a branch": either("u = Concat <axis=0> (h, a)", "v = Identity(h)"),
    "before a branch": "g = Concat <axis=0> (h, x);"
    + either("u = Concat <axis=0> (g, a)", "v = Identity(g)"),
    "in an inner loop": repeatedly("f = Concat <axis=0> (g, a)"),
}
LOOKALIKES = {
    "a branch starts afresh": either("u = Concat <axis=0> (h, a)", "v = Identity(x)"),
    "a branch prepends": either("u = Concat <axis=0> (h, a)", "v = Concat <axis=0> (a, h)"),
    "a part is read": "g = Concat <axis=0> (h, x); m = ReduceMax <axes=[0]> (g)"
    " o = Concat <axis=0> (g, m)",
    "an inner loop reads it": repeatedly(
        "m = ReduceMax <axes=[0]> (g); f = Concat <axis=0> (g, m)"
    ),
}


@pytest.mark.parametrize("name", APPENDS | LOOKALIKES)
def test_a_trip_that_appends_copies_only_what_is_new(name):
    model = model_of(f"""y0 = Loop(n, , x) <body = b ({STEP}, float[?,12] h)
        => (bool d, float[] o) {{ d = Identity(c); s = Cast <to=1> (i); a = Add(x, s)
            {(APPENDS | LOOKALIKES)[name]} }}>""")
    assert not checked(model)
    if name in APPENDS:
        # Copying the whole value each time would move terabytes.
        trips, x = 300_000, r(1, 12)
        (y,) = netweld.compile(model, threads=1).run(None, {"x": x, "n": i64(trips)})
        assert len(y) > trips // 2
        np.testing.assert_array_equal(y[-1], x[0] + (trips - 1))


@pytest.mark.parametrize("declared", ["3,12", "?,12"])
def test_a_loop_without_trips_gives_the_sizes_that_its_body_declares(declared):
    model = model_of(f"""y0 = Loop(n, "") <body = b ({STEP}) => (bool d, float[{declared}] row) {{
        d = Identity(c); k = Cast <to=1> (i); row = Add(x, k) }}>""")
    assert not checked(model, [{"x": r(3, 12), "n": i64(trips)} for trips in (0, 2)])


def test_a_loop_reads_a_row_a_trip_and_checks_the_index():
    model = model_of(f"""y0 = Loop(n, "") <body = b ({STEP}) => (bool d, float[12] row) {{
        d = Identity(c); g = Gather(x, i); row = Relu(g) }}>""")
    assert not checked(model, [{"x": r(5, 12), "n": i64(trips)} for trips in (5, 0, 2)])
    with pytest.raises(netweld.NetweldError, match="Gather"):
        netweld.compile(model).run(None, FEEDS[0])


def test_a_loop_may_hold_an_op_without_a_kernel():
    model = model_of(f"""y0 = Loop(n, , x) <body = b ({STEP}, float[N,12] h)
      => (bool d, float[] o) {{
        d = Identity(c); t = Transpose(h); m = MatMul(t, h); p = Mul(m, half); q = Add(w, p)
        k = Det(q); s = Sigmoid(k); o = Mul(h, s) }}>""")
    assert checked(model, FEEDS[:3]) == {"Det": 1}


@pytest.mark.parametrize(("axis", "direction"), [(0, 0), (1, 1), (-1, 0)])
def test_a_scan(axis, direction):
    options = f"scan_input_axes = [{axis}], scan_output_axes = [{axis}]"
    options += (
        f", scan_input_directions = [{direction}], scan_output_directions = [{1 - direction}]"
    )
    body = f"""s = ReduceMax <axes=[{axis}], keepdims=0> (x)
        y0, y1 = Scan(s, x) <num_scan_inputs = 1, {options}, body = b (float[?] h, float[?] row)
            => (float[?] o, float[?] out) {{ m = Mul(h, half); o = Add(m, row)
                out = Mul(o, h) }}>"""
    assert not checked(model_of(body, 2), FEEDS[:4])


def test_branches_give_results_of_different_sizes_and_origins():
    body = """f = Cast <to=1> (n); c = Greater(f, half)
        y0, y1, t = If(c) <
            then_branch = a () => (float[] p, float[] q, float[] s) {
                p = Concat <axis=0> (x, x); q = Identity(p); s = Identity(w) },
            else_branch = b () => (float[] u, float[] v, float[] z) {
                u = Identity(x); v = Slice(x, zero, one); z = MatMul(x, w) }>
        y2 = Relu(t)"""
    assert not checked(model_of(body, 3))


def test_branches_may_give_different_ranks():
    body = """f = Cast <to=1> (n); c = Greater(f, half)
        y0 = If(c) <then_branch = a () => (float[] p) { p = MatMul(x, w) },
                    else_branch = b () => (float[] u) { u = Unsqueeze(x, zero) }>"""
    assert not checked(model_of(body))


def test_stacked_results_must_be_alike():
    model = model_of(f"""y0 = Loop(n, "") <body = b ({STEP}) => (bool d, float[?,12] row) {{
        d = Identity(c); end = Unsqueeze(i, zero); row = Slice(x, zero, end) }}>""")
    with pytest.raises(netweld.NetweldError, match="differ in shape"):
        netweld.compile(model).run(None, FEEDS[0])


@pytest.mark.parametrize("condition", ["Identity(c)", "Less(h, limit)"])
def test_the_trips_are_limited(condition):
    model = model_of(f"""y0 = Loop(n, yes, half) <body = b ({STEP}, float h) => (bool d, float o) {{
        d = {condition}; o = Neg(h) }}>""")
    session = netweld.compile(model)
    assert session.run(None, FEEDS[0] | {"n": i64(MAX_LOOP_TRIPS)}) == [0.5]
    with pytest.raises(netweld.NetweldError, match="more trips than the limit"):
        session.run(None, FEEDS[0] | {"n": i64(MAX_LOOP_TRIPS + 1)})


def test_pieces_of_sizes_found_one_after_another_are_joined():
    piece = "m{0} = {1}(s, half); z{0} = NonZero(m{0}); i{0} = Transpose(z{0});"
    piece += "b{0} = GatherND(x, i{0})"
    body = f"""s = ReduceMax <axes=[1], keepdims=0> (x); {piece.format("a", "Greater")}
        {piece.format("b", "Less")}; y0 = Concat <axis=0> (ba, bb)"""
    checked(model_of(body), [{"x": r(rows, 12) - 1, "n": i64(0)} for rows in (9, 1, 30)])


def test_no_message_shows_an_inner_symbol():
    body = "z = NonZero(x); f = Cast <to=1> (z); g = Slice(f, zero, one); y0 = Add(g, x)"
    with pytest.raises(netweld.NetweldError, match="36") as refusal:
        netweld.compile(model_of(body)).run(None, FEEDS[0])
    assert "unknown" not in str(refusal.value) and "#" not in str(refusal.value)
