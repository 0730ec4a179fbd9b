"""Tensors that are fixed when compiling, and too large to fold or to hold."""

import onnx
import pytest

import netweld
from tests.cases.building import Data, build, f32, i64
from tests.oracle import assert_agrees, run_ort

r = Data("large constants")
SIDE = 2100
WITHOUT_KERNEL = "d = Cast <to=11> ({}); p = Softmax(d); m = Cast <to=1> (p)"


def summed(steps):
    return build(
        f"(float[{SIDE}] x) => (float[{SIDE}] y)",
        f"""e = Expand(row, square); {steps}; y = MatMul(x, m)""",
        row=r(SIDE),
        square=i64([SIDE, SIDE]),
    )


@pytest.mark.parametrize(
    "steps", [WITHOUT_KERNEL.format("e"), "a = Abs(e); d = Cast <to=13> (a); m = Cast <to=1> (d)"]
)
def test_an_op_without_a_kernel_is_computed_once(steps):
    model, feeds = summed(steps), {"x": r.pos(SIDE)}
    session = netweld.compile(model)
    assert not session.summary.numpy_ops
    assert_agrees(session.run(None, feeds), run_ort(model, feeds))


def test_but_not_on_random_numbers():
    session = netweld.compile(summed("u = RandomUniformLike(e);" + WITHOUT_KERNEL.format("u")))
    assert session.summary.numpy_ops == {"Softmax": 1}


def test_a_tensor_beyond_the_limit_is_refused_unless_a_run_can_avoid_it(cli, tmp_path):
    constants = {"huge": i64([1 << 17, 1 << 17]), "zero": f32(0)}
    steps = "e = Expand(x, huge); y = Neg(e)"
    model = build("(float x) => (float[?,?] y)", steps, **constants)
    with pytest.raises(netweld.NetweldError, match="68,719,476,736 bytes"):
        netweld.compile(model)
    onnx.save(model, tmp_path / "huge.onnx")
    assert "68,719,476,736 bytes" in cli("export", tmp_path / "huge.onnx", tmp_path / "c").err
    assert not (tmp_path / "c").exists()
    branches = f"""then_branch = a () => (float[?,?] y) {{ {steps} }},
        else_branch = b () => (float[?,?] v) {{ v = Expand(x, small) }}"""
    body = f"c = Less(x, zero); z = If(c) <{branches}>"
    session = netweld.compile(
        build("(float x) => (float[?,?] z)", body, small=i64([1, 1]), **constants)
    )
    assert session.run(None, {"x": f32(2)}) == [2]
    with pytest.raises(netweld.NetweldError, match="the limit is"):
        session.run(None, {"x": f32(-2)})
