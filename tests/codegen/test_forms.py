"""Layers share emitted code only where nothing but their buffers differs."""

import numpy as np
import pytest

import netweld
from netweld.codegen import emit
from tests.cases.building import Data, build, f32
from tests.lower.scheduling import algorithms, compiled
from tests.oracle import assert_agrees, run_ort

r = Data("forms")


@pytest.mark.parametrize(
    ("first", "second", "kernels"),
    [
        ("Sub(x, z)", "Sub(z, x)", 1),
        ("Sub(x, z)", "Sub(z, z)", 2),
        ("Div(x, zero)", "Div(x, minus_zero)", 2),
    ],
)
def test_only_equal_layers_share_a_kernel(first, second, kernels):
    model = build(
        "(float[40] x, float[40] z) => (float[] a, float[] b)",
        f"a = {first}; b = {second}",
        zero=f32(0.0),
        minus_zero=f32(-0.0),
    )
    feeds = {"x": np.arange(1, 41, dtype="float32"), "z": np.full(40, 7, "float32")}
    session, names = netweld.compile(model, 1), {**feeds, "zero": 0.0, "minus_zero": -0.0}
    for text, result in zip((first, second), session.run(None, feeds), strict=True):
        operation, operands = text.rstrip(")").split("(")
        with np.errstate(divide="ignore"):
            function = {"Sub": np.subtract, "Div": np.divide}[operation]
            np.testing.assert_array_equal(result, function(*map(names.get, operands.split(", "))))
    assert session.summary.kernels_compiled == kernels


def test_a_repeated_layer_is_emitted_once(monkeypatch):
    emitted, emit_kernel = [], emit.Emitter._emit
    monkeypatch.setattr(emit.Emitter, "_emit", lambda *a: emitted.append(a) or emit_kernel(*a))
    body = "; ".join(f"x{n + 1} = Conv <pads=[1,1,1,1]> (x{n}, w{n})" for n in range(8))
    weights = {f"w{n}": r(16, 16, 3, 3) / 12 for n in range(8)}
    model = build("(float[1,16,9,9] x0) => (float[] x8)", body, **weights)
    feeds = {"x0": r(1, 16, 9, 9)}
    session = netweld.compile(model, 1)
    assert_agrees(session.run(None, feeds), run_ort(model, feeds))
    assert len(emitted) <= len(algorithms(session, feeds)) - 6


def test_repeated_chains_keep_their_own_buffers():
    body = "; ".join(
        f"a{n} = Conv <pads=[1,1,1,1], group=16> (x{n}, d{n}); b{n} = Relu(a{n});"
        f" c{n} = Conv(b{n}, p{n}); x{n + 1} = Add(c{n}, x{n})"
        for n in range(4)
    )
    weights = {f"d{n}": r(16, 1, 3, 3) for n in range(4)}
    weights |= {f"p{n}": r(16, 16, 1, 1) / 4 for n in range(4)}
    model = build("(float[1,16,23,29] x0) => (float[] x4)", body, **weights)
    feeds = {"x0": r(1, 16, 23, 29)}
    assert sum("bands" in name for name in algorithms(compiled(model, feeds), feeds)) == 4
