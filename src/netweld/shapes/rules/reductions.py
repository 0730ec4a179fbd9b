"""Reductions over axes."""

from functools import reduce

import numpy as np

from netweld.shapes.facts import INTEGER_RANGES, Element, Fact, Shape, static
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown
from netweld.shapes.rules.arithmetic import compute

# The op that joins two elements, and the result for none.
_FOLDS = {
    "ReduceSum": ("Add", 0),
    "ReduceProd": ("Mul", 1),
    "ReduceMin": ("Min", None),
    "ReduceMax": ("Max", None),
}


def _reduced(site: Site, shape: Shape, axes: set[int]) -> Shape:
    if site.attribute("keepdims", 1):
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@rule(
    *_FOLDS,
    *("ReduceMean", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"),
)
def reduction(site: Site) -> Fact:
    data, keeps = site.fact(), site.attribute("keepdims", 1)
    rank = len(data.shape) if keeps and data.shape is not None else None
    listed = site.sizes(1, "axes", rank=rank)
    if not listed and site.attribute("noop_with_empty_axes", 0):
        return site.tensor(data.shape)
    if not listed and not keeps and data.shape is None:
        return site.tensor(())
    shape, numbers = site.shape(), static(listed or ())
    if numbers is None:
        raise Unknown(rank)
    if not shape and numbers:  # ONNX Runtime lets a scalar have an axis
        return site.tensor(())
    axes = {site.axis(axis, len(shape)) for axis in numbers} or set(range(len(shape)))
    result = _reduced(site, shape, axes)
    if site.node.op_type not in _FOLDS or 0 in result or not site.tracks(result, data):
        return site.tensor(result)
    moved = np.moveaxis(data.array(), sorted(axes), range(-len(axes), 0))
    rows = [
        moved[(*index, ...)].ravel() for index in np.ndindex(moved.shape[: len(shape) - len(axes)])
    ]
    return site.tensor(result, (_fold(site, list(row)) for row in rows))


def _fold(site: Site, items: list[Element]) -> Element:
    op_type, empty = _FOLDS[site.node.op_type]
    is_integer = site.fact().dtype in INTEGER_RANGES
    if not items:
        return empty if is_integer else None
    if not is_integer and len(items) > 2 and empty is not None:
        return None  # the order of a float sum is the runtime's choice
    return reduce(lambda left, right: compute(site, op_type, left, right), items)


@rule("ArgMax", "ArgMin")
def arg_extremum(site: Site) -> Fact:
    shape = site.shape()
    axis = site.axis(site.attribute("axis", 0), len(shape) or 1)
    return site.tensor(_reduced(site, shape, {axis}))


@rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(site: Site) -> Fact:
    shape = site.shape(min_rank=2)
    return site.tensor((*shape[:2], *(1 for _ in shape[2:])))
