import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

from netweld import NetweldError, compat
from tests.cli.models import save_conv_model

X = np.random.default_rng(0).standard_normal((2, 3, 6, 5), np.float32)


@pytest.fixture
def path(tmp_path):
    model = onnx.load(save_conv_model(tmp_path / "model.onnx"))
    model.producer_name, model.doc_string, model.model_version = "maker", "about", 3
    onnx.helper.set_model_props(model, {"names": "cat,dog"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def usual_program(ort, source):
    ort.set_default_logger_severity(4)
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(source, sess_options=options, providers=["CPUExecutionProvider"])
    (x,), (y,), meta = session.get_inputs(), session.get_outputs(), session.get_modelmeta()
    facts = [x.name, x.type, x.shape, y.name, y.type, session.get_providers(), ort.get_device()]
    facts += [meta.producer_name, meta.description, meta.version, meta.custom_metadata_map]
    from_array = session.run([y.name], {x.name: X}, ort.RunOptions())
    return facts, from_array + session.run(output_names=[], input_feed={x.name: X.tolist()})


@pytest.mark.parametrize("spell", [str, lambda path: path, lambda path: path.read_bytes()])
def test_changing_one_import_is_enough(path, spell):
    ours, theirs = (usual_program(ort, spell(path)) for ort in (compat, onnxruntime))
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)


def test_takes_onnx_runtimes_own_options_and_pickles(path, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    session = compat.InferenceSession(path, options)
    ops = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert ops == ["Conv", "Relu"]
    copy = pickle.loads(pickle.dumps(session))
    np.testing.assert_array_equal(copy.run(None, {"x": X}), session.run(None, {"x": X}))


def test_another_provider_warns_and_runs_on_the_cpu(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = compat.InferenceSession(path, None, [("CUDAExecutionProvider", {"device_id": 0})])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_what_is_unsupported_is_refused_by_name(path):
    with pytest.raises(NetweldError, match="enable_profiling"):
        compat.InferenceSession(path, compat.SessionOptions(enable_profiling=True))
    with pytest.raises(NetweldError, match="'cuda' device"):
        compat.OrtValue.ortvalue_from_numpy(X, "cuda")
    with pytest.warns(UserWarning, match="set_seed"):
        compat.set_seed(1)
    with pytest.raises(NetweldError, match="register_custom_ops_library"):
        compat.SessionOptions().register_custom_ops_library("ops.so")


def test_providers_in_the_place_of_the_options():
    with pytest.raises(NetweldError, match="pass providers by keyword"):
        compat.InferenceSession("model.onnx", ["CPUExecutionProvider"])
