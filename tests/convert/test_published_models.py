"""MediaPipe's, MLPerf Tiny's and Samsung ONE's own files, where they are at hand."""

import io
import zipfile

import numpy as np
import pytest

import netweld
from netweld import formats
from netweld.errors import UnsupportedError
from tests.cases.flatbuffer_models import plain, random_inputs, run_litert, unpack
from tests.oracle import assert_agrees, run_ort

FLOAT_SET = [
    "mp_face_detection_full_range_sparse.tflite",
    "mp_face_detection_short_range.tflite",
    "mp_hand_landmark_lite.tflite",
    "mp_palm_detection_lite.tflite",
    "mp_selfie_segmentation.tflite",
    "tiny_pretrainedResnet.tflite",
    "tiny_vww_96_float.tflite",
]
OTHERS = [
    "one_conv2d.circle",
    "one_explorer_test.circle",
    "one_if_dynamic.tflite",
    "one_sample.circle",
    "one_while_dynamic.tflite",
    "onevscode_test_onnx.circle",
]
QUANTIZED = [
    "micro_dtln_int8_lstm.tflite",
    "micro_mobilenet_v2_int8.tflite",
    "tf_mobilenet_v1_uint8.tflite",
    "tiny_kws_ref_model_float32.tflite",
    "tiny_pretrainedResnet_quant.tflite",
    "tiny_vww_96_int8.tflite",
]
CUSTOM_OPS = {
    "mp_face_landmark_with_attention.tflite": "Landmarks2TransformMatrix",
    "onevscode_while_000.circle": "BatchMatMulV2",
}
ALL = [*FLOAT_SET, *OTHERS, *QUANTIZED, *CUSTOM_OPS]


@pytest.fixture
def path(name, test_data):
    return test_data / "tflite" / name


def zipped(data):
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {member: archive.read(member) for member in archive.namelist()}


def litert(data, inputs):
    """LiteRT insists on version 3, which Circle files do not state."""
    if data[4:8] == b"CIR0":
        data = formats.tflite.write(formats.load(data), ".tflite")
    return run_litert(data, inputs, xnnpack=True)


def feeds_for(path):
    inputs = [np.abs(array) / 3 for array in random_inputs(path.read_bytes())]
    return dict(zip((value.name for value in formats.load(path).graph.inputs), inputs, strict=True))


@pytest.mark.parametrize("name", ALL)
def test_nothing_is_lost(path, tmp_path):
    formats.save(formats.load(path), tmp_path / path.name)
    before, after = path.read_bytes(), (tmp_path / path.name).read_bytes()
    assert plain(unpack(after)) == plain(unpack(before))
    assert zipped(after) == zipped(before)


@pytest.mark.parametrize("name", ALL)
def test_optimized_files_are_as_small_and_agree(name, path, tmp_path):
    netweld.optimize(path).save(tmp_path / name)
    before, after = path.read_bytes(), (tmp_path / name).read_bytes()
    assert len(after) <= 1.05 * len(before) + 1000
    assert zipped(after) == zipped(before)
    if name not in CUSTOM_OPS:
        inputs = random_inputs(before)
        assert_agrees(litert(after, inputs), litert(before, inputs))


@pytest.mark.parametrize("name", FLOAT_SET + OTHERS)
def test_converted_to_onnx(path, tmp_path):
    netweld.optimize(path).save(tmp_path / "model.onnx")
    feeds = feeds_for(path)
    expected = litert(path.read_bytes(), list(feeds.values()))
    assert_agrees(run_ort(tmp_path / "model.onnx", feeds), expected, 1e-3)


@pytest.mark.parametrize("name", FLOAT_SET)
def test_compiled(path):
    session, feeds = netweld.compile(path, threads=1), feeds_for(path)
    assert not session.summary.numpy_ops
    assert not {"Transpose", "nchwc.ReorderInput"} & set(session.summary.op_counts)
    assert session.summary.op_counts.get("nchwc.ReorderOutput", 0) <= len(session.get_outputs())
    assert_agrees(session.run(None, feeds), litert(path.read_bytes(), list(feeds.values())), 1e-3)


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_files_are_as_close_to_the_reference_as_xnnpack(path):
    """One flipped rounding spreads, so LiteRT's own two sets of kernels are the yardstick."""
    data, session = path.read_bytes(), netweld.compile(path, threads=1)
    (port,), (example,) = session.get_inputs(), random_inputs(data)
    ours, theirs = [], []
    for shift in range(6):
        x = np.roll(example, 7 * shift + 1) // (1 + shift % 2)
        expected = run_litert(data, [x], reference=True)[0].astype(float)
        ours.append(session.run(None, {port.name: x})[0] - expected)
        theirs.append(run_litert(data, [x], xnnpack=True)[0] - expected)
    one_step = 0 if example.dtype.kind == "f" else np.sqrt(np.size(ours))
    assert np.linalg.norm(ours) <= 1.5 * np.linalg.norm(theirs) + one_step
    assert not session.summary.numpy_ops


@pytest.mark.parametrize("name", CUSTOM_OPS)
def test_refused_by_name(name, path):
    with pytest.raises(UnsupportedError, match=CUSTOM_OPS[name]):
        netweld.compile(path)
