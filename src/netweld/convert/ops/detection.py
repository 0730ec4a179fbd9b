"""Non-maximum suppression. The results have a fixed length, and end in zeros."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from flatbuffers import flexbuffers

from netweld.convert.emitter import Emitter, Entry
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope, as_ints, require_modest
from netweld.errors import ModelError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, operator_record

_JUST_BELOW_ONE = 1 - 2**-24
"""A positive float32 times this is the float32 before it."""
_CLASS, _BOX = 1, 2
"""Columns of NonMaxSuppression's result."""


def _column(rows: ir.Value, index: int, emit: Emitter) -> ir.Value:
    return emit.op("Gather", rows, emit.number(index), axis=-1)


def _lengthened(x: ir.Value, length: Entry, emit: Emitter, filler: float = 0) -> ir.Value:
    """Along the first axis, which may have any shorter length."""
    others = [0] * (len(emit.dims(x)) - 1)
    padded = emit.op("Pad", x, emit.vector([0, *others, length, *others]), emit.scalar(filler, x))
    return emit.with_sizes(emit.sliced(padded, 0, 0, length), [length, *emit.sizes(x)[1:]])


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: ir.Node, scope: Scope) -> list[Result]:
    emit, (boxes, scores) = scope.emit, map(scope.value, node.inputs[:2])
    if not emit.fact(boxes).dtype == emit.fact(scores).dtype == ir.DataType.FLOAT:
        raise ModelError("its boxes and scores are not float32")
    (most,) = scope.entries(node.inputs[2])
    overlap, least, *sigma = (emit.as_scalar(scope.value(tensor)) for tensor in node.inputs[3:])
    if sigma and ((known := scope.known(node.inputs[5])) is None or known.any()):
        return list(_soft_suppression(boxes, scores, most, (overlap, least, *sigma), emit))

    # LiteRT suppresses at the threshold itself, so that 0 leaves one box. ONNX does above it.
    suppresses_all = emit.op("Equal", overlap, emit.scalar(0, overlap))
    limit = emit.op(
        "Where", suppresses_all, emit.vector([emit.entry("Min", most, 1)]), emit.vector([most])
    )
    below = emit.op("Mul", overlap, emit.scalar(_JUST_BELOW_ONE, overlap))
    batch = (
        emit.op("Unsqueeze", boxes, emit.vector([0])),
        emit.op("Unsqueeze", scores, emit.vector([0, 1])),
    )
    thresholds = (emit.with_sizes(threshold, [1]) for threshold in (below, least))
    kept = _column(emit.op("NonMaxSuppression", *batch, limit, *thresholds), _BOX, emit)
    columns = [kept, emit.op("Gather", scores, kept)] if sigma else [kept]
    count = emit.number(emit.sizes(kept)[0])
    return [*(_lengthened(column, most, emit) for column in columns), count]


def _soft_suppression(
    boxes: ir.Value, scores: ir.Value, most: Entry, settings: tuple[ir.Value, ...], emit: Emitter
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Takes the best box, lowers the scores of those that overlap it, and goes on."""
    # One box more, which is never taken, gives ArgMax something to look at.
    count = emit.entry("Add", emit.sizes(scores)[0], 1)
    boxes, scores = _lengthened(boxes, count, emit), _lengthened(scores, count, emit, -math.inf)
    one, other = emit.sliced(boxes, 1, 0, 2), emit.sliced(boxes, 1, 2, 4)
    corners = emit.op("Min", one, other), emit.op("Max", one, other)
    running = emit.parameter("continues", ir.DataType.BOOL, ())
    left = emit.parameter("scores", ir.DataType.FLOAT, emit.dims(scores))
    trip = emit.parameter("iteration", ir.DataType.INT64, ())
    inner = emit.nested([trip, running, left])

    overlap, least, sigma = settings
    zero, best = inner.scalar(0, left), inner.op("ArgMax", left, keepdims=0)
    score, shared = inner.op("Gather", left, best), _overlaps(best, corners, inner)
    is_soft = inner.op("Greater", sigma, zero)
    rate = inner.op("Where", is_soft, inner.op("Div", inner.scalar(-0.5, left), sigma), zero)
    decay = inner.op("Exp", inner.op("Mul", inner.op("Mul", rate, shared), shared))
    is_best = inner.op("Equal", inner.positions(inner.sizes(left)[0]), best)
    is_gone = inner.op("Or", inner.op("GreaterOrEqual", shared, overlap), is_best)
    is_out = inner.op("Or", is_gone, inner.op("LessOrEqual", left, least))
    after = inner.op("Where", is_out, inner.scalar(-math.inf, left), inner.op("Mul", left, decay))
    is_taken = inner.op("Greater", score, least)
    row = (
        inner.op("Where", is_taken, best, inner.number(0)),
        inner.op("Where", is_taken, score, zero),
    )
    body = inner.closed([running, after, *row, inner.cast(is_taken, ir.DataType.INT32)])

    inputs = [emit.number(most), emit.constant(np.array(True)), scores]
    _, *columns = emit.node("Loop", inputs, outputs=4, body=body)
    places, taken_scores, marks = (emit.with_sizes(column, [most]) for column in columns)
    return places, taken_scores, emit.op("ReduceSum", marks, keepdims=0)


def _overlaps(index: ir.Value, corners: tuple[ir.Value, ir.Value], emit: Emitter) -> ir.Value:
    """Each box's intersection over union with one of them."""
    low, high = corners
    own_low, own_high = (emit.op("Gather", corner, index) for corner in (low, high))
    zero = emit.scalar(0, low)

    def area(first: ir.Value, last: ir.Value) -> ir.Value:
        sides = emit.op("Relu", emit.op("Sub", last, first))
        return emit.op("Mul", _column(sides, 0, emit), _column(sides, 1, emit))

    shared = area(emit.op("Max", low, own_low), emit.op("Min", high, own_high))
    union = emit.op("Sub", emit.op("Add", area(low, high), area(own_low, own_high)), shared)
    return emit.op("Where", emit.op("Greater", shared, zero), emit.op("Div", shared, union), zero)


@dataclass(frozen=True)
class _Detector:
    """The options of TFLite_Detection_PostProcess, under their own names."""

    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    num_classes: int = 0
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    y_scale: float = 0.0
    x_scale: float = 0.0
    h_scale: float = 0.0
    w_scale: float = 0.0

    @staticmethod
    def of(node: ir.Node) -> "_Detector":
        try:
            stated = flexbuffers.GetRoot(
                operator_record(node).table["custom_options"].tobytes()
            ).AsMap
            names = {key.AsKey for key in stated.Keys}
            defaults = {name: x for name, x in vars(_Detector()).items() if name in names}
            return _Detector(
                **{name: type(x)(stated[name].AsFloat) for name, x in defaults.items()}
            )
        except Exception as error:  # the library trusts its input, and fails in many ways
            raise ModelError("its options are not a FlexBuffers map of numbers") from error


@converts("TFLite_Detection_PostProcess", domain=CUSTOM_DOMAIN)
def detection_post_process(node: ir.Node, scope: Scope) -> list[Result]:
    emit, options, (offsets, scores, anchors) = (
        scope.emit,
        _Detector.of(node),
        map(scope.value, node.inputs),
    )
    (columns,) = as_ints(emit.dims(scores)[2:], "number of classes")
    counts = options.max_detections, options.max_classes_per_detection, options.num_classes
    if min(*counts, options.detections_per_class) < 1 or not 0 < options.nms_iou_threshold <= 1:
        raise ModelError("its counts must be positive, and its overlap above 0 and at most 1")
    if columns - options.num_classes not in (0, 1):
        raise ModelError(f"it has scores for {columns} classes, and states {options.num_classes}")
    length = options.max_detections * options.max_classes_per_detection
    require_modest(length, "output")

    boxes = _decoded_boxes(emit.sliced(offsets, 2, 0, 4), anchors, options, emit)
    scores = emit.sliced(scores, 2, columns - options.num_classes, columns)  # past the background
    select = _best_of_each_class if options.use_regular_nms else _best_boxes
    *columns_found, count = select(
        boxes, emit.op("Squeeze", scores, emit.vector([0])), options, emit
    )
    results = (_lengthened(emit.cast(c, ir.DataType.FLOAT), length, emit) for c in columns_found)
    return [*(emit.op("Unsqueeze", result, emit.vector([0])) for result in results), count]


def _decoded_boxes(
    offsets: ir.Value, anchors: ir.Value, options: _Detector, emit: Emitter
) -> ir.Value:
    units = np.array([options.y_scale, options.x_scale, options.h_scale, options.w_scale])
    offsets = emit.op("Div", offsets, emit.scalar(units, offsets))
    shift, growth = emit.sliced(offsets, 2, 0, 2), emit.op("Exp", emit.sliced(offsets, 2, 2, 4))
    centre, sides = emit.sliced(anchors, 1, 0, 2), emit.sliced(anchors, 1, 2, 4)
    centre = emit.op("Add", emit.op("Mul", shift, sides), centre)
    half = emit.op("Mul", growth, emit.op("Mul", sides, emit.scalar(0.5, sides)))
    return emit.op("Concat", emit.op("Sub", centre, half), emit.op("Add", centre, half), axis=2)


def _suppressed(
    boxes: ir.Value, by_class: ir.Value, most: int, options: _Detector, emit: Emitter
) -> ir.Value:
    # A score that equals the threshold stays, which in ONNX it does not.
    threshold = np.float32(options.nms_score_threshold)
    below = min(np.nextafter(threshold, -np.inf), threshold - np.finfo(np.float32).tiny)
    limits = (emit.scalar(np.array([limit]), boxes) for limit in (options.nms_iou_threshold, below))
    scores = emit.op("Unsqueeze", by_class, emit.vector([0]))
    return emit.op("NonMaxSuppression", boxes, scores, emit.vector([most]), *limits)


def _boxes_at(boxes: ir.Value, places: ir.Value, emit: Emitter) -> ir.Value:
    return emit.op("Gather", emit.op("Squeeze", boxes, emit.vector([0])), places)


def _best_of_each_class(
    boxes: ir.Value, scores: ir.Value, options: _Detector, emit: Emitter
) -> list[ir.Value]:
    """Boxes, classes, scores and the count, where each class is suppressed on its own."""
    by_class = emit.op("Transpose", scores, perm=[1, 0])
    most = min(options.detections_per_class, options.max_detections)
    rows = _suppressed(boxes, by_class, most, options, emit)
    count = emit.vector([emit.entry("Min", emit.sizes(rows)[0], options.max_detections)])
    candidates = emit.op("GatherND", by_class, emit.sliced(rows, 1, _CLASS, _BOX + 1))
    # TopK's count is constant this way, and what it takes from the filler is cut off again.
    filled = emit.op(
        "Concat", candidates, emit.filled(-math.inf, scores, [options.max_detections]), axis=0
    )
    ranked = emit.node("TopK", [filled, emit.vector([options.max_detections])], outputs=2)
    best, order = (emit.sliced(part, 0, 0, count) for part in ranked)
    rows = emit.op("Gather", rows, order)
    return [
        _boxes_at(boxes, _column(rows, _BOX, emit), emit),
        _column(rows, _CLASS, emit),
        best,
        count,
    ]


def _best_boxes(
    boxes: ir.Value, scores: ir.Value, options: _Detector, emit: Emitter
) -> list[ir.Value]:
    """The same where a box stands for its best score, and is listed with its best classes."""
    highest = emit.op("ReduceMax", scores, emit.vector([1]), keepdims=0)
    as_one_class = emit.op("Unsqueeze", highest, emit.vector([0]))
    kept = _column(
        _suppressed(boxes, as_one_class, options.max_detections, options, emit), _BOX, emit
    )
    rows, used = (
        options.max_classes_per_detection,
        min(options.max_classes_per_detection, options.num_classes),
    )
    best, classes = emit.node(
        "TopK", [emit.op("Gather", scores, kept), emit.vector([used])], outputs=2
    )
    each = emit.op("Unsqueeze", _boxes_at(boxes, kept, emit), emit.vector([1]))
    each = emit.op("Tile", each, emit.vector([1, used, 1]))
    count, results = emit.sizes(kept)[0], []
    for part in (each, classes, best):
        inner = emit.sizes(part)[2:]
        if rows > used:
            part = emit.op("Pad", part, emit.vector([0, rows - used]), None, emit.vector([1]))
        results.append(emit.with_sizes(part, [emit.entry("Mul", count, rows), *inner]))
    return [*results, emit.vector([count])]
