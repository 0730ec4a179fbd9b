"""Each program runs on ONNX Runtime and on `netweld.compat`, and must give the same."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest

from netweld import NetweldError, compat


def model(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return proto


X, K = np.float32([[1, -2], [3, 4]]), np.float32([5, 7])
TWO = model("(float[n,2] x) => (float[n,2] y, float[n,2] z) { y = Relu(x) z = Neg(x) }")
ADD = model("(float[n,2] x) => (float[n,2] y) { y = Add(x, k) }", k=K)
PROGRAMS, FAILURES = [], []


def opened(ort, proto, options=None):
    return ort.InferenceSession(proto.SerializeToString(), options, misspelt_keyword=1)


def program(function):
    PROGRAMS.append(function)


def failure(function):
    FAILURES.append(function)


def plain(result):
    if isinstance(result, np.ndarray):
        return result.dtype.name, result.shape, result.tolist()
    return list(map(plain, result)) if isinstance(result, list | tuple) else result


@program
def values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(X * 2)
    empty = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], onnx.TensorProto.INT64)
    facts = [value.data_ptr() == array.ctypes.data, value.tensor_size_in_bytes(), array]
    facts += [(v.shape(), v.data_type(), v.element_type(), v.device_name()) for v in (value, empty)]
    session = opened(ort, TWO)
    (result,) = session.run_with_ort_values(["z"], {"x": value})
    return facts, result.is_tensor(), result.numpy(), session.run(None, {"x": value})


@program
def outputs_are_written_in_place_at_every_run(ort):
    session, x, z = opened(ort, TWO), X.copy(), np.zeros(6, np.float32)
    binding, seen = session.io_binding(), []
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, z[1:].ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        seen += [z.copy(), binding.copy_outputs_to_cpu()]
    return seen, binding.get_outputs()[0].data_ptr() == z[1:].ctypes.data


@program
def a_state_is_bound_as_input_and_output(ort):
    session, state = opened(ort, ADD), X.copy()
    binding, value = ort.IOBinding(session), ort.OrtValue.from_dlpack(state)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
    return state


@program
def runs_in_the_background(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, seen = opened(ort, TWO, options), []
    for feed in (X, X[0]):
        session.run_async(["z"], {"x": feed}, lambda *given: answers.put(given), "mine")
        outputs, user_data, error = answers.get(timeout=60)
        seen.append((outputs, user_data, bool(error)))
    return seen


@program
def none_is_no_feed(ort):
    default = model("(float[n,2] x, float[2] k) => (float[n,2] y) { y = Add(x, k) }", k=K)
    return opened(ort, default).run(None, {"x": X, "k": None, "other": None})


@program
def a_scalar_input_takes_any_shape(ort):
    session = opened(ort, model("(float s) => (float y) { y = Neg(s) }"))
    return [session.run(None, {"s": s}) for s in (np.array(2, np.float32), [2.0], X)]


@program
def an_unknown_rank_and_a_sequence_have_no_shape(ort):
    text = "(float[] x, seq(float[2]) s) => (float[] y) { y = Neg(x) }"
    session = opened(ort, model(text))
    return [str(each) for each in session.get_inputs()], session.get_modelmeta().version


@program
def an_initializer_is_replaced(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(K * 3)
    options.add_initializer("k", value)
    return opened(ort, ADD, options).run(None, {"x": X})


def without_data():
    proto = model("(float[n,2] x) => (float[n,2] y) { y = Add(x, k) }", k=K)
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "k.bin", 0, 8)
    proto.graph.initializer[0].ClearField("raw_data")
    return proto


@program
def external_data_comes_from_the_options(ort):
    value, content = ort.OrtValue.ortvalue_from_numpy(K * 2), (K * 3).tobytes()
    (K * 4).tofile("k.bin")
    each = [ort.SessionOptions() for _ in range(3)]
    each[0].add_external_initializers(["k"], [value])
    each[1].add_external_initializers_from_files_in_memory(["k.bin"], [content], [8])
    each[2].add_session_config_entry("session.model_external_initializers_file_folder_path", ".")
    return [opened(ort, without_data(), options).run(None, {"x": X}) for options in each]


@program
def a_dim_is_fixed_by_its_denotation(ort):
    proto, options = model("(float[n,m] x) => (float[n,m] y) { y = Neg(x) }"), ort.SessionOptions()
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options.add_free_dimension_override_by_denotation("data_batch", 3)
    options.intra_op_num_threads = -1
    return opened(ort, proto, options).get_inputs()[0].shape


@failure
def no_file(ort):
    ort.InferenceSession("absent.onnx")


@failure
def no_model(ort):
    ort.InferenceSession(b"junk")


@failure
def unknown_op(ort):
    opened(ort, model("(float[2] x) => (float[2] y) { y = Nope(x) }"))


@failure
def missing_input(ort):
    opened(ort, TWO).run(None, {})


@failure
def wrong_type(ort):
    opened(ort, TWO).run(None, {"x": X.astype(float)})


@failure
def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    opened(ort, TWO).run(None, {"x": X}, options)


@failure
def no_entry(ort):
    ort.RunOptions().get_run_config_entry("absent")


@failure
def bound_to_another_shape(ort):
    session = opened(ort, TWO)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32))
    session.run_with_iobinding(binding)


@pytest.mark.parametrize("run", PROGRAMS)
def test_gives_the_same(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert plain(run(compat)) == plain(run(onnxruntime))


@pytest.mark.parametrize("run", FAILURES)
def test_fails_with_the_same_type(run):
    with pytest.raises(Exception) as theirs:
        run(onnxruntime)
    with pytest.raises(NetweldError) as ours:
        run(compat)
    inner = compat.capi.onnxruntime_pybind11_state
    assert isinstance(ours.value, getattr(inner, theirs.typename, theirs.type))
