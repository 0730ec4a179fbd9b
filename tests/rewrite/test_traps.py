import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import netweld
from tests.cases.traps import TRAPS
from tests.oracle import ort_session, run_ort


def interface(model):
    weights = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
    inputs = [value for value in model.graph.input if value.name not in weights]
    return inputs, [value.name for value in model.graph.output]


def run(model, feeds, oracle):
    if oracle == "reference":
        return ReferenceEvaluator(model).run(None, feeds)
    return run_ort(model, feeds)


def optimize_through_files(model, folder):
    source, target = folder / "in" / "model.onnx", folder / "out" / "model.onnx"
    source.parent.mkdir()
    target.parent.mkdir()
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, source, save_as_external_data=True, location="weights", size_threshold=0)
    netweld.optimize(source).save(target)
    (source.parent / "weights").unlink()
    return onnx.load(target)


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name, tmp_path):
    trap = TRAPS[name]
    model, all_feeds = trap()
    original = model.SerializeToString()
    if trap.external:
        optimized = optimize_through_files(model, tmp_path)
    else:
        optimized = netweld.optimize(model).to_proto()

    assert model.SerializeToString() == original
    onnx.checker.check_model(optimized)
    assert interface(optimized) == interface(model)
    assert trap.keeps is None or trap.keeps(optimized)
    if trap.oracle == "random":
        session = ort_session(optimized)
        assert not np.array_equal(*(session.run(None, all_feeds[0])[0] for _ in range(2)))
    elif trap.oracle != "none":
        for feeds in all_feeds:
            results = zip(*(run(m, feeds, trap.oracle) for m in (optimized, model)), strict=True)
            for actual, expected in results:
                np.testing.assert_allclose(actual, expected, trap.tol, trap.tol, strict=True)
