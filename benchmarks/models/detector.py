"""A detector in the style of YOLOv8n, with its box decoder and anchor grid, at any size.

It ends in a score for every anchor and class, in non-maximum suppression, or in YOLOv10's two TopK.
"""

import numpy as np
from onnx import TensorProto, numpy_helper

from benchmarks.models.layers import cat, conv, max_pool, silu
from benchmarks.models.tracer import Tracer

_BINS = 16
_DIMS = ["batch", 3, "height", "width"]


def yolo(case, small):
    y = _predictions(case, small)
    return y.tracer.finish(y, ["batch", y.channels, "anchors"])


def yolo_nms(case, small):
    """Each row is an image's number, a box, a class and a score."""
    boxes, scores = _boxes_and_scores(case, small)
    # The weights are noise, so the threshold is set where a crowded scene's worth of boxes pass.
    least = float(np.sort(scores.sample[0], None)[-40 if small else -400])
    chosen = boxes.op("NonMaxSuppression", scores, [100], [0.45], [least], center_point_box=1)
    image, label = (
        chosen.op("Gather", [n], axis=1).op("Cast", to=TensorProto.FLOAT) for n in (0, 1)
    )
    box = boxes.op("GatherND", chosen.op("Gather", [0, 2], axis=1))
    score = scores.op("GatherND", chosen).op("Unsqueeze", [1])
    return boxes.tracer.finish(cat([image, box, label, score]), ["detections", 7])


def yolo_top(case, small):
    """Each row is a box, a score and a class."""
    boxes, scores = _boxes_and_scores(case, small)
    count, classes, scores = 10 if small else 300, scores.channels, scores.permute(0, 2, 1)
    _, anchors = scores.op("ReduceMax", axes=[2], keepdims=0).op("TopK", [count], outputs=2)
    boxes, scores = _rows(boxes, anchors), _rows(scores, anchors)
    best, places = scores.op("Flatten").op("TopK", [count], outputs=2)
    label = places.op("Mod", classes).op("Cast", to=TensorProto.FLOAT)
    columns = [_rows(boxes, places / classes), *(x.op("Unsqueeze", [2]) for x in (best, label))]
    return boxes.tracer.finish(cat(columns, axis=2), ["batch", count, 6])


def _boxes_and_scores(case, small):
    """To test a head, one convolution will do for the rest."""
    if small:
        x = conv(Tracer(case, _DIMS).input, 4 * _BINS + 5, 8, 8, pad=0)
        y = _decode([x], 5)
    else:
        y = _predictions(case, small)
    boxes, scores = y.op("Split", [4, y.channels - 4], axis=1, outputs=2)
    return boxes.permute(0, 2, 1), scores


def _rows(x, numbers):
    spread = numbers.op("Unsqueeze", [2]).op("Tile", [1, 1, x.sample.shape[2]])
    return x.op("GatherElements", spread, axis=1)


def _predictions(case, small):
    tracer = Tracer(case, _DIMS)
    width, depth, classes = (4, 1, 5) if small else (16, 2, 80)

    x = _unit(_unit(tracer.input, width, 3, 2), 2 * width, 3, 2)
    x = _split_block(x, 2 * width, 1, shortcut=True)
    fine = _split_block(_unit(x, 4 * width, 3, 2), 4 * width, depth, shortcut=True)
    middle = _split_block(_unit(fine, 8 * width, 3, 2), 8 * width, depth, shortcut=True)
    coarse = _split_block(_unit(middle, 16 * width, 3, 2), 16 * width, 1, shortcut=True)
    coarse = _pooling_pyramid(coarse)

    middle = _split_block(cat([_doubled(coarse), middle]), 8 * width)
    fine = _split_block(cat([_doubled(middle), fine]), 4 * width)
    middle = _split_block(cat([_unit(fine, 4 * width, 3, 2), middle]), 8 * width)
    coarse = _split_block(cat([_unit(middle, 8 * width, 3, 2), coarse]), 16 * width)

    maps = [
        cat([_head(x, 4 * width, 4 * _BINS), _head(x, max(4 * width, classes), classes)])
        for x in (fine, middle, coarse)
    ]
    return _decode(maps, classes)


def _unit(x, *arguments):
    """The exporter has already folded BatchNorm."""
    return silu(conv(x, *arguments))


def _split_block(x, channels, depth=1, shortcut=False):
    half = channels // 2
    parts = _unit(x, channels).op("Split", [half, half], axis=1, outputs=2)
    for _ in range(depth):
        y = _unit(_unit(parts[-1], half, 3), half, 3)
        parts.append(parts[-1] + y if shortcut else y)
    return _unit(cat(parts), channels)


def _pooling_pyramid(x):
    levels = [_unit(x, x.channels // 2)]
    for _ in range(3):
        levels.append(max_pool(levels[-1], 5, 1, pad=2))
    return _unit(cat(levels), x.channels)


def _doubled(x):
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return x.op("Resize", None, [1.0, 1.0, 2.0, 2.0], mode="nearest", **rounding)


def _head(x, hidden, channels):
    return conv(_unit(_unit(x, hidden, 3), hidden, 3), channels)


def _decode(maps, classes):
    batch = maps[0].size(0)
    rows = cat([x.view(batch, x.channels, -1) for x in maps], axis=2)
    bins, scores = rows.op("Split", [4 * _BINS, classes], axis=1, outputs=2)
    grids = [_anchor_grid(x, 8 << level) for level, x in enumerate(maps)]
    points, strides = (cat(parts, axis=0).permute(1, 0) for parts in zip(*grids, strict=True))

    points = points.op("Unsqueeze", [0])
    before, after = _expected_distances(bins).halves(axis=1)
    first, last = points - before, points + after
    boxes = cat([(first + last) / 2.0, last - first]) * strides
    return cat([boxes, scores.op("Sigmoid")])


def _expected_distances(bins):
    """Each side of a box is a distribution over bins; a fixed convolution takes its mean."""
    batch, anchors = bins.size(0), bins.size(2)
    shares = bins.view(batch, 4, _BINS, anchors).permute(0, 2, 1, 3).op("Softmax", axis=1)
    positions = bins.tracer.weight(np.arange(_BINS).reshape(1, _BINS, 1, 1))
    return shares.op("Conv", positions, kernel_shape=[1, 1]).view(batch, 4, anchors)


def _anchor_grid(x, stride):
    tracer, height, width = x.tracer, x.size(2), x.size(3)
    ys, xs = (
        tracer.op("Range", 0.0, size.op("Cast", to=TensorProto.FLOAT), 1.0) + 0.5
        for size in (height, width)
    )
    mesh = cat([ys.op("Shape"), xs.op("Shape")], axis=0)
    planes = [xs.view(1, -1).op("Expand", mesh), ys.view(-1, 1).op("Expand", mesh)]
    points = cat([plane.op("Unsqueeze", [-1]) for plane in planes], axis=-1).view(-1, 2)
    fill = numpy_helper.from_array(np.array([stride], np.float32))
    return points, tracer.vector(height * width, 1).op("ConstantOfShape", value=fill)
