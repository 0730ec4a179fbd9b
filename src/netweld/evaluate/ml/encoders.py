"""Ops that look values up in a table, and those that make or read a map, which is a dict."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from netweld.evaluate.corrections.casts import converted
from netweld.evaluate.ml.scores import class_labels, rows
from netweld.evaluate.registry import Kernel, Op, check_size, prepares, replaces, require
from netweld.graph.query import Array

_KINDS = {"string": object, "int64": np.int64, "float": np.float32}


def _keys(values: Iterable[Any]) -> list[Any]:
    """All NaNs are one key."""
    return [key if key == key else None for key in values]


def _lookup(keys: Array, values: Array, default: Any, *, first_wins: bool = False) -> Kernel:
    require(len(keys) == len(values), f"it has {len(keys)} keys, but {len(values)} values")
    pairs = list(zip(_keys(keys.tolist()), range(len(keys)), strict=True))
    places = dict(pairs[::-1] if first_wins else pairs)
    choices = np.append(values, np.array(default, values.dtype))

    def run(x: Array) -> Array:
        require((x.dtype.kind in "OU") == (keys.dtype == object), f"its keys are not {x.dtype}")
        found = [places.get(key, -1) for key in _keys(x.ravel().tolist())]
        return choices[np.array(found, np.intp)].reshape(x.shape)

    return run


def _both_ways(op: Op, texts: Array, numbers: Array) -> Kernel:
    encode = _lookup(texts, numbers, op["default_int64"])
    decode = _lookup(numbers, texts, op["default_string"])
    return lambda x: encode(x) if x.dtype.kind in "OU" else decode(x)


@prepares("CategoryMapper")
def category_mapper(op: Op) -> Kernel:
    return _both_ways(op, np.array(op["cats_strings"], object), np.array(op["cats_int64s"], int))


def _column(op: Op, prefix: str) -> Array:
    for kind, dtype in _KINDS.items():
        if op.get(f"{prefix}_{kind}s"):
            return np.array(op[f"{prefix}_{kind}s"], dtype)
    require(op.get(f"{prefix}_tensor") is not None, f"it has no {prefix}")
    return np.ravel(op[f"{prefix}_tensor"])


@prepares("LabelEncoder")
def label_encoder(op: Op) -> Kernel:
    if op.opset < 2:
        texts = np.array(op["classes_strings"], object)
        return _both_ways(op, texts, np.arange(len(texts)))
    keys, values = _column(op, "keys"), _column(op, "values")
    if op.opset < 4:  # NaN is no key yet
        keys, values = keys[keys == keys], values[keys == keys]
    kind = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
    return _lookup(keys, values, op.get("default_tensor", op[f"default_{kind}"]), first_wins=True)


@prepares("OneHotEncoder")
def one_hot_encoder(op: Op) -> Kernel:
    categories = _column(op, "cats")
    place = _lookup(categories, np.arange(len(categories)), -1)

    def run(x: Array) -> Any:
        check_size([*x.shape, len(categories)], np.float32)
        places = place(x.astype(np.int64) if x.dtype.kind == "f" else x)
        require(op["zeros"] or (places >= 0).all(), "a category is unknown")
        return places[..., None] == np.arange(len(categories))

    return run


@prepares("ZipMap")
def zip_map(op: Op) -> Kernel:
    labels = class_labels(op).tolist()
    require(labels, "it has no class labels")
    order = sorted(range(len(labels)), key=labels.__getitem__)
    keys = [labels[index] for index in order]
    return lambda x: [
        dict(zip(keys, row, strict=True)) for row in rows(x, width=len(keys))[:, order].tolist()
    ]


def _values(given: Any) -> tuple[list[Any], Array]:
    require(isinstance(given, Mapping), f"it needs a dict, not {type(given).__name__}")
    keys = sorted(given)
    values = [given[key] for key in keys]
    return keys, np.array(values, object if values and isinstance(values[0], str) else None)


@prepares("DictVectorizer")
def dict_vectorizer(op: Op) -> Kernel:
    vocabulary = op.get("string_vocabulary") or op.get("int64_vocabulary")
    require(vocabulary, "it has no vocabulary")
    # The compiler states the type of the map's values as `to`.
    stated = op.get("to") and onnx.helper.tensor_dtype_to_np_dtype(op["to"])

    def run(given: Any) -> Array:
        keys, values = _values(given)
        natural = np.float32 if values.dtype == float else values.dtype
        values = values.astype(natural if stated is None else stated)
        places = {key: place for place, key in enumerate(keys)}
        choices = np.append(values, np.array("" if values.dtype == object else 0, values.dtype))
        return choices[None, [places.get(word, -1) for word in vocabulary]]

    return run


@replaces("CastMap")
def cast_map(op: Op, given: Any) -> Array:
    dtype = np.dtype(_KINDS[op["cast_to"].removeprefix("TO_").lower()])
    keys, values = _values(given)
    if dtype.kind == "O" and values.dtype.kind != "O":
        values = np.array([f"{value:f}" for value in values.tolist()], object)
    values = converted(values, dtype)
    if op["map_form"] == "DENSE":
        return values[None]
    require(min(keys, default=0) >= 0, "a key is negative")
    check_size([op["max_map"]], dtype)
    result = np.full(op["max_map"], "0.f" if dtype.kind == "O" else 0, dtype)
    kept = [key for key in keys if key < len(result)]
    result[kept] = values[: len(kept)]
    return result[None]
