"""What `bench` takes for a right answer from a quantized model or a detector."""

from contextlib import closing

import numpy as np
import onnx
import pytest

from netweld import formats
from netweld.bench import race, rounds
from netweld.bench.agreement import Judge, expected_outputs
from netweld.check.comparison import Comparison
from tests.cases.building import Data, build, f32, i64
from tests.cases.flatbuffer_models import Net
from tests.oracle import run_ort

r = Data("agreement")
WEIGHTS = {f"w{n}": np.rint(r(64, 64) * 30).astype(np.int8) for n in range(3)}
FEEDS = {"x": r(16, 64)}
LAYERS = {
    "QDQ": """d$ = DequantizeLinear(q$, s, z); v$ = DequantizeLinear(w$, ws, z)
              m$ = MatMul(d$, v$); q% = QuantizeLinear(m$, s, z)""",
    "QOperator": "q% = QLinearMatMul(q$, s, z, w$, ws, z, s, z)",
}


def quantized(form, step=0.04):
    layers = (LAYERS[form].replace("$", str(n)).replace("%", str(n + 1)) for n in range(3))
    body = f"q0 = QuantizeLinear(x, s, z); {';'.join(layers)}; y = DequantizeLinear(q3, s, z)"
    constants = {"s": f32(step), "ws": f32(1 / 240), "z": np.int8(0), **WEIGHTS}
    return build("(float[16,64] x) => (float[16,64] y)", body, **constants)


@pytest.mark.parametrize("form", LAYERS)
def test_a_quantized_answer_must_be_as_accurate_as_the_oracles(form):
    model = formats.load(quantized(form))
    with closing(Judge(model, FEEDS, expected_outputs(model, FEEDS))) as judge:
        error, verdict = judge.judge(run_ort(quantized("QDQ", 0.0401), FEEDS))
        assert error > 1e-3
        assert verdict.status == "passed"
        assert "unrounded activations" in verdict.message
        assert judge.judge(run_ort(quantized("QDQ", 0.08), FEEDS))[1].status == "failed"


def test_a_rewrite_must_keep_a_quantized_files_own_rounding():
    with Comparison(formats.load(quantized("QDQ"))) as comparison:
        assert comparison.judge(formats.load(quantized("QDQ", 0.03))).status == "failed"


def test_a_faulty_conversion_does_not_excuse_itself(cli, tmp_path, monkeypatch):
    from netweld.convert.emitter import Emitter

    net = Net()
    (tmp_path / "m.tflite").write_bytes(net.finish(net.op("TANH", net.input(4, 9))))
    op = Emitter.op
    monkeypatch.setattr(
        Emitter, "op", lambda self, name, *a, **k: op(self, name.replace("Tanh", "Erf"), *a, **k)
    )
    outcome = cli("optimize", tmp_path / "m.tflite", tmp_path / "m.onnx")
    assert outcome.code == 1
    assert "The conversion to ONNX causes it" in outcome.err


def test_a_detector_is_timed_and_so_is_anything_without_the_check(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0)
    monkeypatch.setattr(rounds, "PAUSE_SECONDS", 0)
    model = build("(float[1,50] x) => (float[] y, int64[] i)", "y, i = TopK(x, k)", k=i64([7]))
    onnx.save(model, tmp_path / "m.onnx")

    def backwards(*arguments):
        expected = expected_outputs(*arguments)
        expected.outputs[:] = [output[:, ::-1] for output in expected.outputs]
        return expected

    monkeypatch.setattr(race, "expected_outputs", backwards)
    command = "bench", tmp_path / "m.onnx", "--against", "none", "--rounds", "1"
    assert "rows after TopK are compared as sets" in cli(*command).out
    monkeypatch.delattr(race, "expected_outputs")
    outcome = cli(*command, "--no-check")
    assert outcome.code == 0
    assert "unchecked" in outcome.out and "Median ms" in outcome.out
