"""Ops that follow their data: selections, scatters, regions and transforms."""

import math

import numpy as np

from tests.codegen.sweeps import LENGTHS, family

LONG = (*LENGTHS, 64, 65, 130, 1000)


def _with_ties(s, *dims, dtype="float32"):
    spread = s.pick(1, 4, 100)
    least = 0 if dtype in ("uint8", "bool") else -spread
    return s.input(*dims, dtype=dtype, draw=lambda shape: s.rng.integers(least, spread, shape))


@family
def top(s):
    dtype, axis = s.pick("float32", "float32", "int32", "int64"), s.pick(0, 1, 2, 2)
    count, dims = s.pick(1, 2, 5, 8, 33, 96, 200), [s.size((1, 2, 9)), s.size((1, 3))]
    x = _with_ties(s, *dims[:axis], s.size((*LONG, 3000), count), *dims[axis:], dtype=dtype)
    return s.op("TopK", x, s.integers(count), axis=axis, largest=s.pick(0, 1), outputs=2)


@family
def top_channels(s):
    channels = s.channels() + 20
    x = s.blocked(s.image(channels, lengths=LENGTHS[:5]), channels)
    return s.op("TopK", x, s.integers(s.pick(1, 5, 8)), axis=1, outputs=2)


@family
def compaction(s):
    dtype = s.pick("float32", "bool", "int64", "uint8")
    dims = [s.size((1, 2, 9)) for _ in range(s.pick(0, 1, 2))] + [s.size(LONG)]
    x, axis = _with_ties(s, *dims, dtype=dtype), s.pick(None, *range(len(dims)))
    options = {} if axis is None else {"axis": axis}
    flags = _with_ties(s, dims[axis or 0], dtype="bool")
    numbers = _with_ties(s, *dims, dtype=s.pick("float32", "int64", "int8"))
    distinct = s.op("Unique", numbers, sorted=s.pick(0, 1), outputs=4, **options)
    return [s.op("NonZero", x), s.op("Compress", x, flags, **options), *distinct]


@family
def suppression(s):
    images, classes, count = s.size((1, 2)), s.size((1, 3)), s.size(LONG)
    boxes = s.input(images, count, 4, draw=lambda shape: s.rng.integers(0, 12, shape))
    if s.pick(0, 1):
        scores = _with_ties(s, images, classes, count)
    else:
        scores = s.op("Transpose", s.input(images, count, classes), perm=[0, 2, 1])
    given = s.input(1, dtype="int64", draw=lambda shape: s.rng.integers(0, 20, shape))
    most = s.pick(given, s.integers(3), s.integers(2**63 - 1))
    limits = s.floats([s.pick(0, 0.25, 0.5)]), s.pick("", s.floats([0]), s.input(1))
    return s.op("NonMaxSuppression", boxes, scores, most, *limits, center_point_box=s.pick(0, 1))


@family
def scatter(s):
    dtype = s.pick("float32", "float32", "int64", "int32")
    options = {"reduction": s.pick("none", "none", "add", "mul", "max", "min")}
    size, axis, others, count = s.pick(*LENGTHS), s.pick(0, 1, 2), [s.size(), s.size()], s.size()

    def numbers(*dims):
        return s.input(*dims, dtype=dtype, draw=lambda shape: s.rng.integers(-1, 3, shape))

    def indices(ends, *dims):
        return s.input(*dims, dtype="int64", draw=lambda shape: s.rng.integers(-ends, ends, shape))

    data, updates = ([*others[:axis], n, *others[axis:]] for n in (size, count))
    x = s.op("Neg", numbers(*data))
    for _ in range(2):
        x = s.op(
            "ScatterElements", x, indices(size, *updates), numbers(*updates), axis=axis, **options
        )
    indexed, rest = s.several(s.pick(1, 2), 1, 3, 9), others[: s.pick(0, 1, 2)]
    y = numbers(*indexed, *rest)
    places = indices(np.array(indexed), count, len(indexed))
    first = s.op("ScatterND", y, places, numbers(count, *rest), **options)
    return [x, first, s.op("ScatterND", first, places, numbers(count, *rest))]


@family
def regions(s):
    s.tolerance, count, channels = 1e-4, s.size((1, 2, 7)), s.channels()
    x = s.input(2, channels, s.size(), s.size())
    x = s.blocked(x, channels) if s.pick(0, 1) else x
    boxes = s.input(
        count,
        4,
        draw=lambda shape: np.sort(s.rng.uniform(-20, 70, (shape[0], 2, 2)), 1).reshape(shape),
    )
    images = s.input(count, dtype="int64", draw=lambda shape: s.rng.integers(0, 2, shape))
    height, width = s.several(2, 1, 2, 7)
    y = s.op(
        "RoiAlign",
        x,
        boxes,
        images,
        output_height=height,
        output_width=width,
        sampling_ratio=s.pick(0, 0, 1, 2, 3),
        spatial_scale=s.pick(1.0, 0.25),
        mode=s.pick("avg", "avg", "max"),
        coordinate_transformation_mode=s.pick("half_pixel", "output_half_pixel"),
    )
    rows = s.input(count, 1, 1, 1, dtype="int64", draw=lambda shape: s.rng.integers(0, 5, shape))
    spread = s.op("Expand", rows, s.op("Shape", y))
    return [
        s.op("ScatterElements", s.input(5, channels, height, width), spread, y),
        s.op("Relu", y),
    ]


@family
def region_maxima(s):
    def draw(shape):
        corners = s.rng.integers(-40, 140, (shape[0], 4)) / 2
        return np.hstack([s.rng.integers(0, 2, (shape[0], 1)), corners])

    channels = s.channels()
    x, boxes = s.input(2, channels, s.size(), s.size()), s.input(s.size((1, 2, 19)), 5, draw=draw)
    options = {"pooled_shape": s.several(2, 1, 2, 7), "spatial_scale": s.pick(1.0, 0.25)}
    return s.op("MaxRoiPool", s.blocked(x, channels) if s.pick(0, 1) else x, boxes, **options)


@family
def grids_and_orders(s):
    s.tolerance, rank, batch = 1e-4, s.pick(2, 2, 3), s.size((1, 2, 3))
    x = _with_ties(s, batch, *(s.size(LENGTHS[:20]) for _ in range(rank + 1)))
    matrices, options = s.input(batch, rank, rank + 1), {"align_corners": s.pick(0, 1)}
    grid = s.op("AffineGrid", matrices, s.op("Shape", x), **options)
    steps, time = s.pick(1, 5, 33), s.pick(0, 1)
    y = s.input(*[steps, batch][:: 1 - 2 * time], *s.several(s.pick(0, 1), 1, 17))
    lengths = s.input(batch, dtype="int64", draw=lambda shape: s.rng.integers(0, steps + 1, shape))
    return [
        grid,
        s.op("Hardmax", x, axis=s.pick(0, 1, -1)),
        s.op("ReverseSequence", y, lengths, time_axis=time, batch_axis=1 - time),
    ]


@family
def pool_indices(s):
    attributes, least = s.window(s.pick(1, 2, 2, 3), dilated=False)
    x = s.op("Round", s.either_layout(s.channels(33), least))
    order = s.pick(0, 0, 1)
    y, indices = s.op("MaxPool", x, storage_order=order, outputs=2, **attributes)
    if order or len(least) != 2 or "auto_pad" in attributes:
        return [y, indices]
    pairs, places = s.op("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2], outputs=2)
    options = {"kernel_shape": [1, 1], "strides": [2, 2]}
    return [y, indices, s.op("MaxUnpool", pairs, places, s.op("Shape", x), **options)]


@family
def overlap_add(s):
    rank = s.pick(1, 2, 2)
    block, counts = s.several(rank, 1, 2, 3, 16), s.several(rank, 1, 2, 9, 17)
    strides, dilations = s.several(rank, 1, 1, 2, 4), s.several(rank, 1, 1, 2)
    spans = zip(block, counts, strides, dilations, strict=True)
    padded = [(n - 1) * stride + (taps - 1) * step + 1 for taps, n, stride, step in spans]
    pads = [s.random.randrange((size + 1) // 2) for size in padded * 2]
    image = [size - pads[n] - pads[n + rank] for n, size in enumerate(padded)]
    x = s.input(s.size((1, 2)), s.pick(1, 3) * math.prod(block), math.prod(counts))
    options = {"strides": strides, "dilations": dilations, "pads": pads}
    return s.op("Col2Im", x, s.integers(*image), s.integers(*block), **options)


@family
def deformable(s):
    s.tolerance, groups, shifted = 1e-4, s.pick(1, 1, 2), s.pick(1, 1, 2)
    channels, (height, width) = 2 * s.pick(1, 3, 8, 16), s.several(2, 1, 3)
    x = s.either_layout(channels)
    taps = shifted * height * width
    offsets, mask = (s.input(s.dims[0], n * taps, *s.dims[2:]) for n in (2, 1))
    outputs = 2 * s.pick(1, 4, 9)
    weights = s.weights(outputs, channels // groups, height, width)
    rest = (s.pick("", s.weights(outputs)), s.pick("", mask))
    options = {"group": groups, "offset_group": shifted, "pads": [height // 2, width // 2] * 2}
    return s.op("DeformConv", x, weights, offsets, *rest, **options)


@family
def resize_bytes(s):
    dtype, channels_last, sides = s.pick(np.uint8, np.int8), s.pick(0, 1), [s.size(), s.size()]
    limits, scales = np.iinfo(dtype), s.several(2, 1, 1.3, 2, 3.7)
    x = s.input(
        *([1, *sides, 3] if channels_last else [1, 3, *sides]),
        dtype=dtype,
        draw=lambda shape: s.rng.choice([limits.min, 100, limits.max, limits.max], shape),
    )
    scales = s.floats([1, *scales, 1] if channels_last else [1, 1, *scales])
    transform = s.pick("half_pixel", "asymmetric", "align_corners")
    return [
        s.op("Resize", x, "", scales, mode=mode, coordinate_transformation_mode=transform)
        for mode in ("nearest", "linear")
    ]


@family
def fourier(s):
    s.tolerance, parts, inverse = 1e-4, s.pick(1, 2), s.pick(0, 0, 1)
    x, axis = s.input(s.size((1, 3, 9)), s.size(LONG), s.size((1, 2, 20)), parts), s.pick(1, 1, 2)
    length = s.pick("", "", s.constant(s.pick(*LONG), np.int64))
    one_sided = int(parts == 1 and not inverse and s.pick(0, 1))
    return s.op("DFT", x, length, s.constant(axis, np.int64), inverse=inverse, onesided=one_sided)


@family
def short_time_fourier(s):
    s.tolerance, length = 1e-4, s.pick(4, 11, 16, 35, 60, 400)
    x = s.input(s.size((1, 2)), s.size(LONG, length), 1)
    step, window = s.constant(s.pick(3, 16, 160), np.int64), s.pick("", s.weights(length))
    return s.op("STFT", x, step, window, s.constant(length, np.int64), onesided=s.pick(0, 1))
