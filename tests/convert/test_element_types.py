"""Every op in every element type that LiteRT's reference kernels take, on edge values.

The cases of one type share a model, which runs on ONNX Runtime and compiled.
"""

import re
from functools import cache

import numpy as np
import onnx
import pytest

import netweld
from tests.cases.flatbuffer_models import run_litert
from tests.cases.typed_ops import CASES, KINDS, Typed
from tests.convert.test_models import converted
from tests.oracle import run_ort

_NEEDS_A_SCALE = "ELU|EXP$|GELU|HARD|LEAKY|RELU|TANH|LOG$|LOGIS|.?SQRT|.*SOFTMAX|L2_|MUL|PRELU|DIV"
_NEEDS_A_SCALE += (
    "|.*QUANTIZE|.*CONV|FULLY|BATCH_MATMUL$|MEAN|SUM|REDUCE_PROD|.*POOL.* 3 by 1|SQUARED"
)
# Where LiteRT aborts, leaves its output unwritten, or overflows.
UNDEFINED = {
    "float": "BATCH_MATMUL to|PRELU by",
    "int8|uint8": f"{_NEEDS_A_SCALE}|ADD|SUB|RESIZE_BILINEAR|.*EQUAL|LESS|GREATER",
    "int16": f"{_NEEDS_A_SCALE}|RESIZE_BILINEAR|BATCH_MATMUL|NOT_EQUAL|SUB",
    "float(16|64)|bool": "MATRIX",
    "(?!float32)": "FAKE",
    "int32": "QUANTIZE",
    "uint32": "MUL with",
    "quantized": ".* of nothing",
    "quantized (uint8|int16)": "DIV$|BATCH_MATMUL to",
    "quantized uint8": "PRELU by",
    "quantized int16": "PRELU$|PRELU of",
}


def on_litert(data, inputs):
    try:
        return run_litert(data, inputs, reference=True)
    except (RuntimeError, ValueError):
        return run_litert(data, inputs)  # a few ops have no reference kernel


def is_taken(name, kind):
    if any(re.match(kinds, kind) and re.match(names, name) for kinds, names in UNDEFINED.items()):
        return False
    typed = Typed(kind)
    data = typed.net.finish(*np.atleast_1d(CASES[name](typed)).tolist())
    try:
        on_litert(data, typed.inputs)
    except (RuntimeError, ValueError):
        return False
    return True


@cache
def expectations(kind, open_sizes):
    """A model of all cases, its inputs, and for each output its case, answer and allowed steps."""
    whole, outputs, expected = Typed(kind, open_sizes=open_sizes), [], []
    for name in filter(lambda name: is_taken(name, kind), CASES):
        alone = Typed(kind)
        whole.random = np.random.default_rng(0)
        outputs += np.atleast_1d(CASES[name](whole)).tolist()
        results = np.atleast_1d(CASES[name](alone)).tolist()
        answers = on_litert(alone.net.finish(*results), alone.inputs)
        steps = [int(alone.net.graph.tensors[index].quantization is not None) for index in results]
        expected += [(name, *pair) for pair in zip(answers, steps, strict=True)]
    assert len(expected) >= 30
    feeds = dict(zip((f"t{index}" for index in whole.net.graph.inputs), whole.inputs, strict=True))
    return whole.net.finish(*outputs), feeds, expected


def is_right(actual, answer, steps):
    if (actual.shape, actual.dtype) != (answer.shape, answer.dtype):
        return False
    if answer.dtype.kind != "f":
        return np.all(np.abs(actual.astype(object) * 1 - answer.astype(object) * 1) <= steps)
    tolerance = 2e-3 if answer.dtype == np.float16 else 5e-5
    return np.allclose(actual, answer, tolerance, tolerance, equal_nan=True)


def wrong_cases(outputs, expected):
    pairs = zip(outputs, expected, strict=True)
    return [name for actual, (name, *wanted) in pairs if not is_right(actual, *wanted)]


OPEN = [("float32", True), ("quantized int8", True)]


@pytest.mark.parametrize(("kind", "open_sizes"), [*((kind, False) for kind in KINDS), *OPEN])
def test_saved_as_onnx(kind, open_sizes):
    data, feeds, expected = expectations(kind, open_sizes)
    is_common = kind in ("float32", "int32", "quantized int8") and not open_sizes
    proto = netweld.optimize(data).to_proto() if is_common else converted(data)
    onnx.checker.check_model(proto, full_check=True)
    assert wrong_cases(run_ort(proto, feeds), expected) == []


@pytest.mark.parametrize(
    ("kind", "open_sizes"), [("float32", True), ("int32", False), ("quantized int8", False)]
)
def test_compiled(kind, open_sizes):
    data, feeds, expected = expectations(kind, open_sizes)
    assert wrong_cases(netweld.compile(data, threads=1).run(None, feeds), expected) == []
