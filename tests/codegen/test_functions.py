"""The vector functions against float64, within the errors that docs/operators.md states.

`NETWELD_FLOAT_STEP=61` tries every 61st float32, as that page did; the default tries some of those.
"""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest

import netweld
from tests.cases.nets import Net
from tests.codegen.targets import FLOAT_ISAS

STEP = int(os.environ.get("NETWELD_FLOAT_STEP", str(61 * 269)))
MANUAL = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
TRUTHS = {
    "Exp": np.exp,
    "Log": np.log,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Cos": np.cos,
}
SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], np.float32)


def compiled(op, isa, inputs=1, **attributes):
    net = Net()
    model = net.model(net.op(op, *(net.input("n") for _ in range(inputs)), **attributes))
    session = netweld.compile(model, threads=1, isa=isa)
    assert not session.summary.numpy_ops
    return lambda *arrays: session.run(None, {f"x{n}": x for n, x in enumerate(arrays)})[0]


@np.errstate(all="ignore")
def worst_error(op, function, x):
    """In units of the last place. Results below `floor` are measured in its units."""
    floor = {"Sin": 2.0**-12, "Cos": 2.0**-12, "Sigmoid": 2.0**-103}.get(op, 0)
    actual, truth = function(x), TRUTHS[op](x.astype(np.float64))
    rounded = truth.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    unit = np.spacing(np.maximum(np.abs(rounded), np.float32(floor)))
    return (np.abs(actual - truth) / unit)[finite].max(initial=0)


def floats():
    for start in range(0, 2**32, STEP << 22):
        bits = np.arange(start, min(start + (STEP << 22), 2**32), STEP)
        yield bits.astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("isa", FLOAT_ISAS)
@pytest.mark.parametrize("op", TRUTHS)
def test_is_within_its_stated_error_and_exact_at_special_values(op, isa):
    function = compiled(op, isa)
    stated = float(re.search(rf"^\| {op} \| ([\d.]+) \|", MANUAL, re.MULTILINE)[1])
    worst = np.max([worst_error(op, function, x) for x in floats()])
    print(f"{op} on {isa}: {worst:.2f} ulp")
    assert worst <= stated
    with np.errstate(all="ignore"):
        actual, expected = function(SPECIAL), TRUTHS[op](SPECIAL.astype(np.float64))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0])
    )


@pytest.mark.parametrize("isa", FLOAT_ISAS)
@pytest.mark.parametrize(
    ("op", "truth", "attributes"),
    [
        ("Pow", np.power, {}),
        ("Mod", np.fmod, {"fmod": 1}),
        ("Max", np.maximum, {}),
        ("Min", np.minimum, {}),
    ],
)
def test_binary_functions_at_special_and_exact_values(op, truth, attributes, isa):
    numbers = np.array([*SPECIAL, 1, -1, 2, -2, 3, -3, 0.5, 4, 10], np.float32)
    a, b = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        expected = truth(a.astype(np.float64), b).astype(np.float32)
    np.testing.assert_array_equal(compiled(op, isa, 2, **attributes)(a, b), expected)
