"""Lays a matrix out as its `Packing` says."""

import math

import numpy as np

from netweld.graph.query import Array
from netweld.lower.operands.matrices import Matrix, row_pieces
from netweld.lower.schedule.setting import Setting
from netweld.program.matrices import Packing
from netweld.program.view import View


def _packing(matrix: Matrix, columns: int) -> Packing:
    depth, element = matrix.values.shape[1], matrix.floats.element
    if not matrix.bits:
        return Packing(element, depth, columns)
    zeros = matrix.unsigned(matrix.zeros)
    zero = int(zeros.flat[0]) if zeros.min() == zeros.max() else None
    return Packing(
        "uint8" if matrix.bits == 8 else "uint4", depth, columns, matrix.group, element, zero
    )


def _by_group(array: Array, packing: Packing, per_group: int, dtype: type | None = None) -> Array:
    """(columns, entries) as bytes by panel and group, in which the columns come last."""
    panels, entries = math.ceil(len(array) / packing.columns), packing.groups * per_group
    missing = ((0, panels * packing.columns - len(array)), (0, entries - array.shape[1]))
    padded = np.pad(array, missing) if np.any(missing) else array
    if dtype is not None:
        padded = np.ascontiguousarray(padded).view(dtype)
    turned = np.ascontiguousarray(padded.reshape(panels, packing.columns, -1).swapaxes(1, 2))
    return turned.view(np.uint8).reshape(panels, packing.groups, -1)


def _parts(matrix: Matrix, packing: Packing, rows: slice) -> list[Array]:
    if not matrix.bits:
        return [_by_group(matrix.floats.stored(matrix.values[rows]), packing, packing.group)]
    header = [matrix.floats.stored(matrix.scales[rows])]
    header += [matrix.unsigned(matrix.zeros[rows])] if packing.zero is None else []
    codes, per_group = matrix.unsigned(matrix.values[rows]), packing.group
    if packing.element == "uint4":
        codes = np.pad(codes, ((0, 0), (0, -packing.depth % 8))) if packing.depth % 8 else codes
        words = np.ascontiguousarray(codes).view(np.uint32)
        codes = np.ascontiguousarray(words[:, ::2] | words[:, 1::2] << 4).view(np.uint8)
        per_group //= 2
    return [
        *(_by_group(part, packing, 1) for part in header),
        _by_group(codes, packing, per_group, np.uint32),
    ]


def pack_panels(setting: Setting, matrix: Matrix, width: int) -> tuple[View, Packing]:
    packing = _packing(matrix, width * setting.lanes)

    def fill(place: Array) -> None:
        for rows in row_pieces(matrix.values, packing.columns):
            panels = slice(rows.start // packing.columns, rows.stop // packing.columns)
            np.concatenate(_parts(matrix, packing, rows), axis=2, out=place[panels])

    shape = math.ceil(len(matrix.values) / packing.columns), packing.groups, packing.group_bytes
    return setting.memory.packed(matrix, shape, fill, "uint8"), packing
