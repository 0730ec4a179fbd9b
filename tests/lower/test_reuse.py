"""When a result may be written over a residual."""

import pytest

from tests.cases.building import Data, build
from tests.lower.scheduling import compiled, programs_made

r = Data("reuse")
CONV = "Conv <pads=[1,1,1,1]>"


def overwritten(body, outputs="float[] y", threads=2):
    """How many buffers lie in the place of another."""
    model = build(
        f"(float[1,16,20,20] x) => ({outputs})",
        f"a = {CONV} (x, w); {body}",
        w=r(16, 16, 3, 3) / 12,
        p=r(16, 16, 1, 1) / 4,
        d=r(16, 1, 3, 3),
    )
    with programs_made() as programs:
        compiled(model, {"x": r(1, 16, 20, 20)}, threads, l2=8 << 10, winograd=False)
    buffers = enumerate(programs[-1].buffers)
    return sum(buffer.home == "arena" and buffer.number != number for number, buffer in buffers)


def test_a_residual_is_overwritten():
    assert overwritten(f"b = {CONV} (a, w); c = {CONV} (b, w); y = Add(c, a)") == 1


@pytest.mark.parametrize(
    "body",
    [
        f"b = {CONV} (a, w); y = Add(b, a)",
        f"b = {CONV} (a, w); c = {CONV} (b, w); e = Add(c, a);"
        f"f = {CONV} (e, w); g = {CONV} (f, w); t = Transpose <perm=[0,1,3,2]> (a); y = Mul(g, t)",
        f"b = {CONV} (a, w); c = {CONV} (b, w); t = Transpose <perm=[0,1,3,2]> (a); y = Add(c, t)",
        "b = Conv <pads=[1,1,1,1], group=16> (a, d); c = Conv(b, p); y = Add(c, a)",
    ],
    ids=[
        "it is the source",
        "it is read later",
        "it is transposed",
        "the same step slides over it",
    ],
)
def test_a_residual_stays(body):
    assert overwritten(body) == 0
