"""Ops that move, pick or resample elements."""

import math

import numpy as np

from tests.codegen.sweeps import LENGTHS, family


@family
def linear(s):
    depth, columns = s.pick(s.channels(), 300, 1030), s.pick(s.channels(), 200, 520)
    if s.pick(0, 1):
        x = s.input(*[s.size((1, 2, 3))] * s.pick(0, 1), s.size((*LENGTHS, 130, 197)), depth)
        y = s.op("Add", s.op("MatMul", x, s.weights(depth, columns)), s.weights(columns))
        return s.activation(y, s.pick("None", "Relu", "Gelu"))
    flip_a, flip_b = s.several(2, 0, 1)
    x = s.input(*[s.size(), depth][:: -1 if flip_a else 1])
    weights = s.weights(*[depth, columns][:: -1 if flip_b else 1])
    options = {
        "transA": flip_a,
        "transB": flip_b,
        "alpha": s.pick(1.0, 0.5),
        "beta": s.pick(1.0, 2.0),
    }
    return s.op("Gemm", x, weights, s.weights(*s.pick([columns], [1, columns], [])), **options)


@family
def matmul(s):
    rows, depth, columns = (s.size((*LENGTHS, 64, 65, 130)) for _ in range(3))
    batch = [s.size((1, 2, 3)) for _ in range(s.pick(0, 1, 2))]

    def operand(*matrix):
        outer = s.pick(batch, batch, batch[1:], [1] * len(batch))
        if s.pick(0, 1):
            return s.input(*outer, *matrix)
        order = [*range(len(outer)), len(outer) + 1, len(outer)]
        return s.op("Transpose", s.input(*outer, *matrix[::-1]), perm=order)

    left = operand(rows, depth) if s.pick(0, 1, 1, 1, 1) else s.input(depth)
    # One dot product can cancel to nearly nothing, so the other operand stays a matrix.
    s.tolerance = 1e-4
    return s.op("MatMul", left, operand(depth, columns))


@family
def reduction(s):
    x = s.either_layout(s.channels())
    op = s.pick(
        "Sum",
        "Mean",
        "Max",
        "Min",
        "L1",
        "L2",
        "SumSquare",
        "LogSumExp",
        "ArgMax",
        "ArgMin",
        "Global",
    )
    s.tolerance = 1e-4
    if op == "Global":
        return s.op(s.pick("GlobalAveragePool", "GlobalMaxPool"), s.op("Abs", x))
    if op.startswith("Arg"):
        options = {"axis": s.pick(0, 1, 2, 3), "select_last_index": s.pick(0, 1)}
        return s.op(op, s.op("Round", x), keepdims=s.pick(0, 1), **options)
    axes = s.integers(*s.random.sample(range(4), s.pick(1, 1, 2, 3, 4)))
    x = s.op("Abs", x) if op in ("Sum", "Mean") else x
    return s.op(f"Reduce{op}", x, axes, keepdims=s.pick(0, 1))


@family
def normalization(s):
    s.tolerance, groups = 1e-4, s.pick(1, 2, 4, 8)
    channels = groups * s.pick(3, 4, 8, 10, 16, 33)
    x = s.either_layout(channels, (2, 2))
    affine = s.weights(channels), s.weights(channels)
    op = s.pick("Softmax", "LogSoftmax", "Layer", "Instance", "Group", "Lp")
    if "Softmax" in op:
        return s.op(op, x, axis=s.pick(0, 1, 1, 2, 3, 3))
    if op == "Layer":
        return s.op("LayerNormalization", s.op("Transpose", x, perm=[0, 2, 3, 1]), *affine)
    if op == "Lp":
        return s.op("LpNormalization", x, axis=s.pick(1, 3), p=s.pick(1, 2))
    return s.op(
        f"{op}Normalization", x, *affine, **({"num_groups": groups} if op == "Group" else {})
    )


@family
def rows(s):
    s.tolerance, width = 1e-4, s.pick(s.channels() + 2, 768, 8200)
    x = s.input(s.size(), width)
    wide = s.op("Softmax", s.input(s.size((1, 2, 5)), s.size((*LENGTHS, 2047, 8193))))
    return [s.op("LayerNormalization", x, s.weights(width), s.weights(width)), wide]


@family
def elementwise(s):
    y = s.either_layout(s.channels(65))
    for _ in range(s.pick(1, 2, 4)):
        dims = [s.pick(1, size, size) for size in s.dims][s.pick(0, 0, 1, 3) :]
        fixed = all(isinstance(size, int) for size in dims)
        other = s.weights(*dims) if fixed and s.pick(0, 1) else s.input(*dims)
        op = s.pick("Add", "Sub", "Mul", "Max", "Min", "Where")
        inputs = s.random.sample([y, other], 2)
        y = s.op(op, *[s.op("Less", *inputs)] * (op == "Where"), *inputs)
        y = s.activation(y, s.pick("None", "Neg", "Abs", "Softsign", "Elu"))
    return y


@family
def transpose(s):
    dtype = s.pick("float32", "float32", "int64", "int32", "uint8", "bool")
    if dtype == "float32":
        return s.op("Transpose", s.either_layout(s.channels(65)), perm=s.random.sample(range(4), 4))
    dims = [s.size() for _ in range(s.pick(2, 3))]
    x = s.input(*dims, dtype=dtype, draw=lambda shape: s.rng.integers(0, 3, shape))
    return s.op("Transpose", x, perm=s.random.sample(range(len(dims)), len(dims)))


@family
def channel_moves(s):
    channels = s.channels(65) + 1
    y = s.blocked(s.image(channels), channels)
    for _ in range(s.pick(1, 2, 3)):
        move = s.pick("concat", "concat", "slice", "shuffle", "pad", "gather", "conv")
        if move == "concat":
            more = s.channels(48)
            pieces = [y, s.conv(y, more, channels, 1, 1)]
            y, channels = s.op("Concat", *s.random.sample(pieces, 2), axis=1), channels + more
        elif move == "slice":
            start, step = s.random.randrange(channels), s.pick(1, 1, 2, -1)
            end = s.random.randint(start + 1, channels) if step > 0 else -channels - 1
            y = s.op("Slice", y, *map(s.integers, (start, end, 1, step)))
            channels = len(range(channels)[start:end:step])
        elif move == "shuffle" and (groups := math.gcd(channels, 6)) > 1:
            sizes = s.op("Shape", y, start=2)
            split = s.op("Concat", s.integers(0, groups, channels // groups), sizes, axis=0)
            y = s.op("Transpose", s.op("Reshape", y, split), perm=[0, 2, 1, 3, 4])
            y = s.op("Reshape", y, s.op("Concat", s.integers(0, channels), sizes, axis=0))
        elif move == "pad":
            before, after = s.several(2, 0, 3, 8, 16)
            y = s.op("Pad", y, s.integers(0, before, 0, 0, 0, after, 0, 0))
            channels += before + after
        elif move == "gather":
            indices = s.rng.integers(-channels, channels, s.channels(33))
            y, channels = s.op("Gather", y, s.constant(indices), axis=1), len(indices)
        else:
            y = s.op("Relu", s.blocked(y, channels))
    return y


@family
def spatial_moves(s):
    move = s.pick("concat", "slice", "pad", "pad", "depth", "space", "tile")
    channels, axis = s.channels(33) * (4 if move == "depth" else 1), s.pick(0, 2, 3)
    x = s.either_layout(channels, (3, 3))
    if move == "concat":
        return s.op("Concat", x, s.input(*s.dims), s.op("Neg", x), axis=axis)
    if move == "slice":
        bounds = s.pick((1, -1, 1), (0, 99, 2), (-1, -99, -1), (-2, 99, 1), (5, 0, -3))
        return s.op("Slice", x, *map(s.integers, (*bounds[:2], axis, bounds[2])))
    if move == "pad":
        pads = s.integers(0, 0, *s.several(2, 0, 1, 2), 0, 0, *s.several(2, 0, 1, 2))
        return s.op(
            "Pad",
            x,
            pads,
            s.floats(s.pick(0, 1.5)),
            mode=s.pick("constant", "reflect", "edge", "wrap"),
        )
    if move == "tile":
        return s.op("Tile", x, s.integers(*s.several(4, 1, 1, 2, 3)))
    if move == "space":
        return s.op("SpaceToDepth", s.op("Tile", x, s.integers(1, 1, 2, 2)), blocksize=2)
    return s.op("DepthToSpace", x, blocksize=2, mode=s.pick("DCR", "CRD"))


@family
def resize(s):
    s.tolerance = 1e-4
    x, mode = (
        s.either_layout(s.channels(33), (2, 2)),
        s.pick("nearest", "linear", "linear", "cubic"),
    )
    transform = s.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    options = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        options["nearest_mode"] = s.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    elif s.pick(0, 0, 1):
        options |= {"antialias": 1, "coordinate_transformation_mode": "half_pixel"}
    if mode == "nearest" or s.pick(0, 1):
        return s.op("Resize", x, "", s.floats([1, 1, *s.several(2, 0.5, 1, 2, 2, 4, 8)]), **options)
    sizes = s.op("Concat", s.op("Shape", x, end=2), s.integers(*s.several(2, *LENGTHS)), axis=0)
    return s.op("Resize", x, "", "", sizes, **options)


@family
def gather(s):
    size, axis, others = s.pick(*LENGTHS), s.pick(0, 1, 2), [s.size(), s.size()]
    x = s.input(*others[:axis], size, *others[axis:])

    def indices(*dims):
        return s.input(
            *dims,
            dtype=s.pick(np.int32, np.int64),
            draw=lambda shape: s.rng.integers(-size, size, shape),
        )

    if s.pick(0, 1):
        return s.op("Gather", x, indices(*[s.size()] * s.pick(0, 1, 2)), axis=axis)
    return s.op("GatherElements", x, indices(*others[:axis], s.size(), *others[axis:]), axis=axis)


@family
def gather_nd(s):
    batch, indexed = [s.size((1, 2, 3))] * s.pick(0, 1), s.several(s.pick(1, 2, 3), 1, 3, 9)
    x = s.input(*batch, *indexed, *[s.size()] * s.pick(0, 1))
    ends = np.array(indexed)
    indices = s.input(
        *batch,
        s.size(),
        len(ends),
        dtype="int64",
        draw=lambda shape: s.rng.integers(-ends, ends, shape),
    )
    return s.op("GatherND", x, indices, batch_dims=len(batch))


@family
def triangle(s):
    x, diagonal = (
        s.either_layout(s.channels(17)),
        s.pick("", s.constant(-2, "int64"), s.input(dtype="int64")),
    )
    return s.op("Trilu", x, diagonal, upper=s.pick(0, 1))


@family
def grid_sample(s):
    s.tolerance, rank = 1e-4, s.pick(2, 2, 2, 3)
    x = s.either_layout(s.channels(33), [2] * rank)
    grid = s.input(s.dims[0], *(s.size(LENGTHS[:18]) for _ in range(rank)), rank)
    mode = s.pick("linear", "linear", "nearest", "cubic" if rank == 2 else "linear")
    padding = s.pick("zeros", "zeros", "border", "reflection")
    return s.op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=s.pick(0, 1))


@family
def gather_pixels(s):
    x, axis = s.blocked(s.image(channels := s.channels(33), (3, 3)), channels), s.pick(1, 2, 3)
    if axis == 1:
        x = s.op("Transpose", x, perm=[0, 2, 3, 1])
    return s.op("Gather", x, s.constant(s.rng.integers(-3, 3, s.pick([5], [2, 3]))), axis=axis)


@family
def slice_assignment(s):
    sizes, rest = s.several(s.pick(1, 2, 3), 1, 4, 9, 20), [s.size()] * s.pick(0, 1)
    spans = [range(s.random.randrange(size), size, s.pick(1, 1, 2)) for size in sizes]
    indices = np.stack(np.meshgrid(*spans, indexing="ij"), -1)
    x, updates = s.op("Neg", s.input(*sizes, *rest)), s.input(*indices.shape[:-1], *rest)
    return [s.op("ScatterND", x, s.constant(indices), s.op("Abs", updates)), x]
