"""Ops that pick or replace elements by index, and those whose result depends on the data."""

import numpy as np
import onnx_ir as ir

from netweld.dims import Size
from netweld.shapes.facts import Fact, static
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown


def _check_indices(site: Site, size: Size) -> None:
    """Every index that is known must lie inside the axis."""
    indices = [index for index in site.fact(1).values or () if isinstance(index, int)]
    if indices:
        needed = max(max(indices) + 1, -min(indices))
        site.require_at_least(size, needed, "for its indices, the size of the axis")


@rule("Gather")
def gather(site: Site) -> Fact:
    data, shape = site.fact(), site.shape(min_rank=1)
    axis = site.axis(site.attribute("axis", 0), len(shape))
    _check_indices(site, shape[axis])
    result = (*shape[:axis], *site.shape(1), *shape[axis + 1 :])
    indices = site.fact(1).values
    if indices is None or not site.tracks(result, data):
        return site.tensor(result)
    array = data.array().take(
        np.array([n if isinstance(n, int) else 0 for n in indices], int), axis
    )
    is_unknown = np.array([not isinstance(index, int) for index in indices], bool)
    np.moveaxis(array, axis, 0)[is_unknown] = None
    return site.tensor(result, array.flat)


@rule("GatherElements")
def gather_elements(site: Site) -> Fact:
    data, indices = site.fact(), site.fact(1)
    shape = site.shape(1) if data.shape is None else site.shape(1, rank=len(data.shape))
    axis = site.axis(site.attribute("axis", 0), len(shape))
    for index, (size, taken) in enumerate(zip(data.shape or (), shape, strict=False)):
        if index == axis:
            _check_indices(site, size)
        else:
            site.require_at_least(size, taken, f"the size of axis {index}")
    positions = static(indices.values)
    if len(shape) > 1 or positions is None or data.elements is None:
        return site.tensor(shape)
    return site.tensor(shape, [data.elements[position] for position in positions])


@rule("GatherND")
def gather_nd(site: Site) -> Fact:
    shape, (*outer, depth) = site.shape(min_rank=1), site.shape(1, min_rank=1)
    batch = site.attribute("batch_dims", 0)
    if not isinstance(depth, int):
        raise Unknown
    site.check(0 <= batch <= len(outer), f"its batch_dims of {batch} do not fit its indices")
    site.check(batch + depth <= len(shape), f"it indexes {batch + depth} axes of {len(shape)}")
    return site.tensor((*outer, *shape[batch + depth :]))


@rule("ScatterND")
def scatter_nd(site: Site) -> Fact:
    return site.tensor(site.fact().shape)


@rule("Scatter", "ScatterElements")
def scatter_elements(site: Site) -> Fact:
    shape = site.shape()
    site.axis(site.attribute("axis", 0), len(shape))
    return site.tensor(shape)


@rule("NonZero")
def non_zero(site: Site) -> Fact:
    data = site.fact()
    if not data.shape:  # for a scalar, ONNX Runtime gives one row and the specification none
        raise Unknown(rank=2)
    if data.elements is not None and all(isinstance(n, int | float) for n in data.elements):
        found = np.argwhere(data.array() != 0).T
        return site.tensor(found.shape, found.ravel().tolist())
    return site.tensor((len(data.shape), site.fresh(("NonZero", data))))


@rule("Compress")
def compress(site: Site) -> Fact:
    axis = site.attribute("axis")
    if axis is None:
        return site.tensor([None])
    shape = site.shape()
    axis = site.axis(axis, len(shape))
    return site.tensor((*shape[:axis], None, *shape[axis + 1 :]))


@rule("Unique")
def unique(site: Site) -> list[Fact]:
    shape, axis, distinct = site.fact().shape, site.attribute("axis"), site.fresh()
    if axis is None:
        values, total = site.tensor([distinct]), None if shape is None else site.count(shape)
    elif shape is None:
        values, total = site.tensor(None), None
    else:
        axis = site.axis(axis, len(shape))
        values, total = site.tensor((*shape[:axis], distinct, *shape[axis + 1 :])), shape[axis]
    return [values, *(site.tensor([n], output=1) for n in (distinct, total, distinct))]


@rule("TopK")
def top_k(site: Site) -> list[Fact]:
    shape = site.shape()
    axis = site.axis(site.attribute("axis", -1), len(shape))
    given = site.optional(1)
    count = site.attribute("k") if given is None else given.single
    if count is None:
        count = site.fresh(("TopK", given))
    site.require_at_least(shape[axis], count, f"the size of axis {axis}")
    return [site.tensor((*shape[:axis], count, *shape[axis + 1 :]), output=n) for n in range(2)]


@rule("NonMaxSuppression")
def non_max_suppression(site: Site) -> Fact:
    return site.tensor((None, 3), dtype=ir.DataType.INT64)
