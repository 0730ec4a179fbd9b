"""Random ops. A node has one generator, so with a seed each run still draws new numbers."""

from typing import Any

import numpy as np
import onnx

from netweld.evaluate.registry import Kernel, Op, check_size, prepares, require
from netweld.graph.query import Array


def _generator(op: Op) -> "np.random.RandomState":  # quoted, since NumPy imports it when named
    """The old kind, which ONNX's tests of Dropout expect."""
    seed = op.get("seed")
    return np.random.RandomState(None if seed is None or seed != seed else int(seed) % 2**32)


def _dtype(op: Op, like: Any) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(op["dtype"]) if op.get("dtype") else like.dtype


@prepares("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(op: Op) -> Kernel:
    generator = _generator(op)

    def run(like: Array | None = None) -> Any:
        shape = op["shape"] if like is None else like.shape
        check_size(shape, np.float64)
        if "Normal" in op.op_type:
            drawn = op["mean"] + op["scale"] * generator.standard_normal(shape)
        else:
            drawn = generator.uniform(op["low"], op["high"], shape)
        return np.asarray(drawn, _dtype(op, like))

    return run


@prepares("Bernoulli")
def bernoulli(op: Op) -> Kernel:
    generator = _generator(op)
    return lambda x: np.asarray(generator.random_sample(x.shape) < x, _dtype(op, x))


@prepares("Multinomial", widens=True)
def multinomial(op: Op) -> Kernel:
    generator = _generator(op)

    def run(logits: Array) -> Array:
        require(logits.ndim == 2 and logits.shape[1], "it needs a row of classes for each sample")
        check_size([len(logits), op["sample_size"]], np.float64)
        finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
        running = np.exp(finite - finite.max(axis=1, keepdims=True)).cumsum(axis=1)
        result = np.empty((len(logits), op["sample_size"]), _dtype(op, None))
        for row, sums in zip(result, running, strict=True):
            row[:] = np.searchsorted(
                sums[:-1], generator.random_sample(len(row)) * sums[-1], "right"
            )
        return result

    return run


@prepares("Dropout")
def dropout(op: Op) -> Kernel:
    generator = _generator(op)

    def run(x: Array, ratio: Array | None = None, training: Array | None = None) -> Any:
        if training is None or not training.item():
            # Before opset 12 the mask is unspecified, and ONNX Runtime gives zeros.
            return (x, np.full(x.shape, op.opset >= 12)) if op.outputs > 1 else x
        share = 0.5 if ratio is None else ratio.item()
        require(0 <= share < 1, f"its ratio {share} is not from 0 up to 1")
        kept = generator.random_sample(x.shape) >= share
        return x * kept / (1 - share), kept

    return run
