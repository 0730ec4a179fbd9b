"""Non-maximum suppression and SSD's post-processing, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import netweld
from netweld.errors import ModelError
from tests.cases.flatbuffer_models import Net, run_litert
from tests.convert.test_models import converted, run_converted
from tests.oracle import assert_agrees

BOXES = 40
OPTIONS = {
    **{"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 3},
    **{"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3},
    **{"y_scale": 10.0, "x_scale": 10, "h_scale": 5.0, "w_scale": 4.0},
}


def engines(data):
    session = netweld.compile(data, threads=1)
    names = [port.name for port in session.get_inputs()]
    return [
        lambda inputs: run_converted(data, inputs),
        lambda inputs: session.run(None, dict(zip(names, inputs, strict=True))),
    ]


@pytest.mark.parametrize("sigma", [None, 0.0, 0.4])
def test_non_max_suppression(sigma):
    net, random = Net(), np.random.default_rng(0)
    inputs = [net.input(BOXES, 4), net.input(BOXES), np.array(25), net.input(), net.input()]
    if sigma is None:
        outputs = net.op("NON_MAX_SUPPRESSION_V4", *inputs, count=2, out={"dtype": "int32"})
    else:
        outputs = net.op("NON_MAX_SUPPRESSION_V5", *inputs, sigma, count=3, out={"dtype": "int32"})
        net.graph.tensors[outputs[1]].type = 0
    data = net.finish(*outputs)

    # On a coarse grid, overlaps meet the threshold exactly. Some corners are swapped.
    corners = random.integers(0, 4, (BOXES, 2))
    boxes = np.hstack([corners, corners + random.choice([-1, 1, 2], (BOXES, 2))]).astype(np.float32)
    scores = random.permutation(BOXES).astype(np.float32) / 32
    for run in engines(data):
        for overlap, least in ((0.5, 0.25), (0.25, -1), (1, 0), (0, 0), (0.5, 2)):
            arrays = [boxes, scores, np.array(overlap, np.float32), np.array(least, np.float32)]
            assert_agrees(run(arrays), run_litert(data, arrays))


def detector(options, columns=4, **stored):
    net = Net()
    anchors = net.random.uniform(0.2, 0.6, (BOXES, 4))
    anchors = net.constant(anchors * 64 + 128, **stored) if stored else net.constant(anchors)
    inputs = net.input(1, BOXES, 6, **stored), net.input(1, BOXES, columns, **stored), anchors
    content = flexbuffers.Dumps(OPTIONS | options) if isinstance(options, dict) else options
    return net.finish(*net.op("TFLite_Detection_PostProcess", *inputs, custom=content, count=4))


@pytest.mark.parametrize(
    ("options", "columns", "stored"),
    [
        ({}, 4, {}),
        ({}, 3, {"dtype": "uint8", "scale": 1 / 64, "zero": 128}),
        ({"max_classes_per_detection": 2}, 4, {}),
        ({"use_regular_nms": True, "detections_per_class": 5}, 4, {}),
        ({"use_regular_nms": True, "nms_score_threshold": 0.0, "max_detections": 99}, 3, {}),
    ],
)
def test_detection_post_process(options, columns, stored):
    data, random = detector(options, columns, **stored), np.random.default_rng(1)
    offsets = random.normal(size=(1, BOXES, 6)).astype(np.float32)
    scores = random.integers(0, 6, (1, BOXES, columns)).astype(np.float32) / 8  # full of ties
    rows = options.get("max_classes_per_detection", 1)
    scores += np.arange(columns, dtype=np.float32) / 64 * (rows > 1)  # LiteRT's sort is unstable
    for run in engines(data):
        for arrays in ([offsets, scores], [offsets, scores - 1]):
            if stored:
                arrays = [np.clip(array * 64 + 128, 0, 255).astype(np.uint8) for array in arrays]
            *expected, count = run_litert(data, arrays)
            for array in expected:
                array[:, int(count.item()) * rows :] = 0  # LiteRT may leave these unwritten
            assert_agrees(run(arrays), [*expected, count])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (b"\x01\x02\x03", "not a FlexBuffers map"),
        ({"max_detections": 0}, "must be positive"),
        ({"nms_iou_threshold": 2.0}, "at most 1"),
        ({"num_classes": 9}, "scores for 4 classes"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ModelError, match=message):
        converted(detector(options))
