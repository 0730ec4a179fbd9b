"""Conversions between element types, text included."""

import re
from typing import Any

import numpy as np
import onnx

from netweld.evaluate.registry import Op, replaces, require
from netweld.graph.query import Array

_SPECIAL = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
# As C reads them: what follows the number is ignored, so "1.5" is the integer 1.
_INTEGER = re.compile(r"\s*[-+]?\d+", re.ASCII)
_FLOAT = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)", re.ASCII | re.IGNORECASE)


@replaces("Cast", "CastLike")
def cast(op: Op, x: Array, like: Array | None = None) -> Any:
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(op["to"])) if like is None else like.dtype
    if x.dtype.kind == "c" and dtype.kind not in "cO":
        x = x != 0 if dtype.kind == "b" else x.real  # NumPy would warn as it does the same
    if x.dtype.kind in "OU" and dtype.isbuiltin != 1:
        x = converted(x, np.dtype(np.float32))
    if dtype.kind in "OU" or (x.dtype.isbuiltin == 1 and dtype.isbuiltin == 1):
        return converted(x, dtype)
    return op.reference(x, like)


def converted(x: Array, dtype: np.dtype[Any]) -> Array:
    if (x.dtype.kind in "OU") == (dtype.kind in "OU"):
        return x if dtype.kind in "OU" else x.astype(dtype, copy=False)
    items = x.ravel().tolist()
    if dtype.kind in "OU":
        texts = [f"{item:.8g}" if isinstance(item, float) else str(int(item)) for item in items]
        return np.array([_SPECIAL.get(text, text) for text in texts], object).reshape(x.shape)
    if dtype.kind == "f":
        numbers = np.array([float(_number(_FLOAT, item)) for item in items])
    else:
        numbers = np.array([int(_number(_INTEGER, item)) % 2**64 for item in items], np.uint64)
    return numbers.astype(dtype).reshape(x.shape)


def _number(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text)
    require(found, f"{text!r} is no number")
    return found[0] if found else ""
