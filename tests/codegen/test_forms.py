"""Layers share emitted code only where nothing but their buffers differs."""

import numpy as np
import pytest

import netweld
from tests.cases.building import build, f32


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
