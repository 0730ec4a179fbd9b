"""Expands the compressed sparse encoding of TFLite weights."""

import math

import numpy as np

from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import Table, text
from netweld.graph.query import Array
from netweld.limits import MAX_SPARSE_ELEMENTS

_DENSE = 0


def densify(tensor: Table, stored: Array) -> Array:
    """The whole tensor, from its table and the elements that the file stores."""
    name = text(tensor["name"])
    shape = [] if tensor["shape"] is None else tensor["shape"].tolist()
    if math.prod(shape) > MAX_SPARSE_ELEMENTS:
        raise UnsupportedError(
            f"sparse tensor {name!r} expands to more than {MAX_SPARSE_ELEMENTS:,} elements"
        )
    try:
        coordinates = _coordinates(tensor["sparsity"], shape)
        dense = np.zeros(math.prod(shape), stored.dtype)
        positions = np.ravel_multi_index(coordinates, shape)
        dense[positions] = stored[: len(positions)].reshape(len(positions))
    except (ValueError, IndexError, TypeError) as error:
        raise ModelError(f"sparse tensor {name!r} has indices that do not fit it") from error
    return dense.reshape(shape)


def _coordinates(sparsity: Table, shape: list[int]) -> list[Array]:
    """For each axis, the index of every stored element."""
    order = sparsity["traversal_order"].tolist() if sparsity["traversal_order"] is not None else []
    levels = sparsity["dim_metadata"]
    indices: list[Array] = []
    count = 1
    for level in levels:
        if level["format"] == _DENSE:
            size = level["dense_size"]
            if count * size > math.prod(shape):
                raise ValueError("more elements than the tensor has")
            repeats, own = np.full(count, size), np.tile(np.arange(size), count)
        else:
            repeats = np.diff(level["array_segments"]["values"].astype(np.int64))
            own = level["array_indices"]["values"].astype(np.int64)
            if len(repeats) != count or repeats.sum() != len(own):
                raise ValueError("segments and indices disagree")
        indices = [*(np.repeat(outer, repeats) for outer in indices), own]
        count = len(own)

    # Axes past the tensor's rank index within a block of the axis that `block_map` names.
    coordinates = [indices[order.index(axis)] for axis in range(len(shape))]
    for block_axis in range(len(shape), len(order)):
        position = order.index(block_axis)
        axis = sparsity["block_map"][block_axis - len(shape)]
        coordinates[axis] = coordinates[axis] * levels[position]["dense_size"] + indices[position]
    return coordinates
