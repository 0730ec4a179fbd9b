"""Products with packed matrices, and lookups in them."""

import ml_dtypes
import numpy as np

from tests.codegen.sweeps import LENGTHS, family

_ROWS = (1, 1, 1, 2, 3, *LENGTHS, 64, 65, 130)


def _uses(s, table, columns, depth):
    """`table` is (columns, depth)."""
    x, use = s.input(s.size((1, 1, 2)), s.size(_ROWS), depth), s.pick("MatMul", "MatMul", "Gemm")
    if use == "Gemm":
        y = s.op("Gemm", s.op("Flatten", x, axis=2), table, s.weights(columns), transB=1, alpha=0.5)
    else:
        y = s.op("Add", s.op("MatMul", x, s.op("Transpose", table)), s.weights(columns))
    outputs = [s.activation(y, s.pick("None", "Relu", "Tanh"))]
    if s.pick(0, 1):
        ids = s.input(s.size(), dtype="int64", draw=lambda n: s.rng.integers(-columns, columns, n))
        outputs.append(s.op("Gather", table, ids))
    return outputs


@family
def float_matrix(s):
    columns, depth = s.pick(32, 33, 47, 130, 257, 1000), s.pick(0, 1, 5, 8)
    depth += 2**16 // columns + 1
    values = s.values((columns, depth)) / 32
    values = values.astype(s.pick(np.float32, np.float16, ml_dtypes.bfloat16)).astype(np.float32)
    return _uses(s, s.floats(values * s.pick(1, 1, 0.125)), columns, depth)


@family
def quantized_matrix(s):
    dtype = s.pick(ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8)
    limits, block = ml_dtypes.iinfo(dtype), s.pick(0, 8, 16, 32, 32, 128)
    columns, depth = (
        (s.channels(), s.pick(7, 32, 64, 100, 264)) if block else (130, s.pick(512, 555))
    )
    groups = (columns, -(-depth // block)) if block else s.pick((), (columns,))

    def codes(shape):
        return s.constant(s.rng.integers(limits.min, limits.max + 1, shape).astype(dtype))

    scales = (s.values(groups) / 16 / limits.max).astype(s.pick(np.float32, np.float16))
    inputs = [codes((columns, depth)), s.floats(scales), s.pick("", codes(groups))]
    table = s.op("DequantizeLinear", *inputs, axis=int(block > 0), block_size=block)
    return _uses(s, table, columns, depth)
