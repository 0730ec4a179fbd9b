"""Sequences and optionals."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from netweld import dims
from netweld.dims import Size
from netweld.shapes.facts import Fact, Items, common_shape
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown
from netweld.shapes.rules.elementwise import dtype_attribute
from netweld.shapes.rules.joining import check_lengths, joined_shape, split_parts

_MOST_LISTED = 256


def _sequence(tensors: Sequence[Fact], dtype: ir.DataType | None) -> Fact:
    shape = common_shape(tensor.shape for tensor in tensors)
    listed = tuple(tensors) if len(tensors) <= _MOST_LISTED else None
    return Fact(items=Items(dtype, shape, len(tensors), listed))


def _items(site: Site) -> Items:
    return site.fact().items or Items()


def _position(site: Site, index: int, default: int, highest: int) -> int | None:
    """The position among listed tensors, if it is known."""
    given, count = site.optional(index), len(_items(site).listed or ())
    position = default if given is None else given.single
    if not isinstance(position, int):
        return None
    site.check(-count <= position <= highest, f"position {position} is outside {count} tensors")
    return position + count if position < 0 else position


@rule("SequenceEmpty")
def empty(site: Site) -> Fact:
    return _sequence([], dtype_attribute(site, "dtype") or ir.DataType.FLOAT)


@rule("SequenceConstruct")
def construct(site: Site) -> Fact:
    return _sequence(site.facts(), site.fact().dtype)


@rule("SequenceInsert")
def insert(site: Site) -> Fact:
    items, tensor = _items(site), site.fact(1)
    listed = items.listed
    if listed is not None and (at := _position(site, 2, len(listed), len(listed))) is not None:
        return _sequence([*listed[:at], tensor, *listed[at:]], tensor.dtype)
    shape = tensor.shape if items.length == 0 else common_shape([items.shape, tensor.shape])
    return Fact(
        items=Items(tensor.dtype, shape, None if items.length is None else items.length + 1)
    )


@rule("SequenceErase")
def erase(site: Site) -> Fact:
    items = _items(site)
    listed = items.listed
    if listed is not None and (at := _position(site, 1, -1, len(listed) - 1)) is not None:
        return _sequence([*listed[:at], *listed[at + 1 :]], items.dtype)
    length = None if items.length is None else items.length - 1
    return Fact(items=replace(items, length=length, listed=None))


@rule("SequenceAt")
def at(site: Site) -> Fact:
    items = _items(site)
    listed = items.listed
    if listed is not None and (position := _position(site, 1, 0, len(listed) - 1)) is not None:
        return listed[position]
    return site.tensor(items.shape, dtype=items.dtype)


@rule("SequenceLength")
def length(site: Site) -> Fact:
    return site.tensor((), [_items(site).length])


@rule("SplitToSequence")
def split_to_sequence(site: Site) -> Fact:
    data, given = site.fact(), site.optional(1)
    if data.shape is None:
        return Fact(items=Items(data.dtype))
    shape = data.shape
    axis = site.axis(site.attribute("axis", 0), len(shape))
    total = shape[axis]

    def alike(part: Sequence[Size | None], count: Size | None) -> Fact:
        return Fact(items=Items(data.dtype, (*shape[:axis], *part, *shape[axis + 1 :]), count))

    if not site.attribute("keepdims", 1) and (given is None or not given.shape):
        # Given a scalar split, ONNX Runtime still drops the axis and the specification does not.
        drops = given is None or (site.scope.for_compiler and given.single == 1)
        return alike([], total) if drops else Fact(items=Items(data.dtype))
    if given is not None and given.shape != ():
        lengths = given.values
        if lengths is None:
            return alike([None], given.shape[0] if given.shape else None)
        check_lengths(site, total, lengths)
        return _sequence(split_parts(site, axis, lengths), data.dtype)
    chunk = 1 if given is None else given.single
    if chunk is None:
        return alike([None], None)
    site.require_at_least(chunk, 1, "the length of its parts")
    count = dims.ceil_div(total, chunk)
    if not isinstance(count, int) or not 0 < count <= _MOST_LISTED:
        return alike([chunk if total % chunk == 0 else None], count)
    parts = [*[chunk] * (count - 1), total - chunk * (count - 1)]
    return _sequence(split_parts(site, axis, parts), data.dtype)


@rule("ConcatFromSequence")
def concat_from_sequence(site: Site) -> Fact:
    items, stacks = _items(site), site.attribute("new_axis", 0)
    if items.shape is None:
        return Fact(items.dtype)
    axis = site.axis(site.attribute("axis"), len(items.shape) + bool(stacks))
    head, tail = items.shape[:axis], items.shape[axis + (not stacks) :]
    if items.listed:
        shapes = [tensor.shape or () for tensor in items.listed]
        if stacks:
            shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
        return site.tensor(joined_shape(site, shapes, axis), dtype=items.dtype)
    each = 1 if stacks else items.shape[axis]
    total = None if each is None or items.length is None else each * items.length
    return site.tensor((*head, total, *tail), dtype=items.dtype)


@rule("Optional")
def optional(site: Site) -> Fact:
    return Fact(content=site.optional(0) or Fact())


@rule("OptionalGetElement")
def optional_content(site: Site) -> Fact:
    return site.fact().content or site.fact()


@rule("OptionalHasElement")
def optional_is_set(site: Site) -> Fact:
    raise Unknown(rank=0)
