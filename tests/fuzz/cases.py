"""The mutated model of each seed, and everything that netweld is asked to do with it."""

import contextlib
import functools
import math
import random

import numpy as np
import onnx

import netweld
from netweld import NetweldError, formats
from netweld.pipeline.jobs.checked import verify
from netweld.pipeline.jobs.job import Job
from netweld.pipeline.optimize import Options
from tests.cases.flatbuffer_models import RELU, SAME, VALID, Net, pack, unpack
from tests.cases.traps import TRAPS
from tests.fuzz.mutations import mutate_bytes, mutate_model, mutate_tables

_LARGEST_FEED = 1 << 20


def _convolutions(dialect):
    net = Net(dialect)
    x = net.input(1, 6, 6, 4)
    pads = net.constant([[0, 0], [1, 1], [1, 1], [0, 0]], "int32")
    t = net.conv(net.op("PAD", x, pads), net.weights(4, 3, 3, 4), net.weights(4), padding=VALID)
    t = net.op("ADD", net.op("MUL", t, net.weights(4)), net.weights(4))
    weights = net.weights(1, 3, 3, 4), net.weights(4)
    t = net.conv(t, *weights, "DEPTHWISE_CONV_2D", activation=RELU, depthMultiplier=1)
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2, "padding": SAME}
    return net.finish(net.op("MAX_POOL_2D", net.op("ADD", t, x), **window))


def _classifier(dialect):
    net = Net(dialect)
    x = net.input(1, 2, 3, 4, open_axes=[0])
    t = net.op("TRANSPOSE", x, net.constant([0, 2, 1, 3], "int32"))
    t = net.op("MEAN", net.op("CONCATENATION", t, t, axis=3), net.constant([1], "int32"))
    t = net.op("RESHAPE", t, net.constant([-1, 16], "int32"))
    t = net.op("FULLY_CONNECTED", t, net.half_weights(3, 16), net.weights(3))
    return net.finish(net.op("SOFTMAX", net.op("RELU", t), beta=1.0))


def _decoder(dialect):
    net = Net(dialect)
    x = net.op("PRELU", net.input(1, 3, 4, 4), net.weights(1, 1, 4))
    t = net.op("RESIZE_BILINEAR", x, [6, 8], halfPixelCenters=True)
    strides = {"strideH": 2, "strideW": 2}
    u = net.op("TRANSPOSE_CONV", [1, 6, 8, 4], net.weights(4, 2, 2, 4), x, **strides)
    t = net.op("DEPTH_TO_SPACE", net.op("SUB", t, u), blockSize=2)
    t = net.op("STRIDED_SLICE", t, [0, 1, 0], [1, 9, 8], [1, 2, 1], beginMask=1)
    return net.finish(*net.op("SPLIT", np.array(2), t, count=2, numSplits=2))


@functools.cache
def originals():
    """ONNX models and flatbuffers, as bytes."""
    flat = [
        make(dialect)
        for make in (_convolutions, _classifier, _decoder)
        for dialect in ("tflite", "circle")
    ]
    return [trap()[0].SerializeToString() for trap in TRAPS.values()], flat


@functools.lru_cache(maxsize=1)
def mutant(seed):
    """The file's content and its suffix."""
    pick = random.Random(seed)
    onnx_models, flatbuffers = originals()
    rounds = range(pick.choice([1, 1, 1, 2, 3]))
    is_flat = seed % 4 == 0
    data = pick.choice(flatbuffers if is_flat else onnx_models)
    suffix = {b"TFL3": ".tflite", b"CIR0": ".circle"}.get(data[4:8], ".onnx")
    if seed % 8 == 0:
        tables = unpack(data)
        for _ in rounds:
            mutate_tables(tables, pick)
        return pack(tables, suffix[1:]), suffix
    if is_flat or seed % 8 == 1:
        for _ in rounds:
            data = mutate_bytes(data, pick)
        return data, suffix
    model = onnx.ModelProto.FromString(data)
    with np.errstate(all="ignore"):
        for _ in rounds:
            mutate_model(model, pick)
    return model.SerializeToString(), suffix


def _optimize(path):
    job = Job(path, Options())
    result = job.run()
    result.save(path.with_stem("out"))
    formats.load(path.with_stem("out"))
    result.to_proto()
    return job, result


def _compile_and_run(path):
    session = netweld.compile(path, threads=1)
    rng = np.random.default_rng(0)
    for free in (1, 6):
        feeds = {}
        for spec in session.get_inputs():
            shape = [size if isinstance(size, int) else free for size in spec.shape or ()]
            if math.prod(filter(None, shape)) > _LARGEST_FEED:
                return
            name = spec.type.removeprefix("tensor(").removesuffix(")").upper()
            code = getattr(onnx.TensorProto, name, onnx.TensorProto.FLOAT)
            feeds[spec.name] = rng.uniform(0, 3, shape).astype(
                onnx.helper.tensor_dtype_to_np_dtype(code)
            )
        with contextlib.suppress(NetweldError):
            session.run(None, feeds)


STAGES = {
    "optimize": _optimize,
    "check": lambda path: verify(*_optimize(path)),
    "shapes": netweld.infer_shapes,
    "compile": _compile_and_run,
}
