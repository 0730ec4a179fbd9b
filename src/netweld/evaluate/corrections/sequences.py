"""Sequences, which are lists, and optionals, which are their content or None."""

from typing import Any

import numpy as np

from netweld.evaluate.corrections.shaping import pieces
from netweld.evaluate.registry import Op, integers, normal_axis, replaces, require
from netweld.graph.query import Array


@replaces("Identity", "Optional")
def identity(op: Op, x: Any = None) -> tuple[Any]:
    return (x,)


@replaces("OptionalHasElement")
def optional_has_element(op: Op, x: Any = None) -> bool:
    return x is not None


@replaces("OptionalGetElement")
def optional_get_element(op: Op, x: Any) -> Any:
    require(x is not None, "the optional is empty")
    return x


@replaces("SplitToSequence")
def split_to_sequence(op: Op, x: Array, lengths: Array | None = None) -> list[Array]:
    axis = normal_axis(op["axis"], x.ndim)
    if lengths is not None and lengths.ndim:
        return pieces(x, integers(lengths), axis)
    size, each = x.shape[axis], 1 if lengths is None else lengths.item()
    require(each > 0, "the length of a piece is not positive")
    parts = np.split(x, range(each, size, each), axis) if size else []
    # Like ONNX Runtime, drop the axis even where the length of 1 is given.
    return [part.squeeze(axis) for part in parts] if each == 1 and not op["keepdims"] else parts


@replaces("SequenceInsert")
def sequence_insert(
    op: Op, sequence: list[Array], x: Array, position: Array | None = None
) -> list[Array]:
    at = len(sequence) if position is None else position.item()
    require(abs(at) <= len(sequence), f"position {at} is out of range")
    return [*sequence[:at], x, *sequence[at:]]


def _place(sequence: list[Array], position: Array | None) -> int:
    at, count = -1 if position is None else int(position.item()), len(sequence)
    require(-count <= at < count, f"position {at} is outside {count} tensors")
    return at % count


@replaces("SequenceAt")
def sequence_at(op: Op, sequence: list[Array], position: Array) -> Array:
    return sequence[_place(sequence, position)]


@replaces("SequenceErase")
def sequence_erase(op: Op, sequence: list[Array], position: Array | None = None) -> list[Array]:
    at = _place(sequence, position)
    return [*sequence[:at], *sequence[at + 1 :]]
