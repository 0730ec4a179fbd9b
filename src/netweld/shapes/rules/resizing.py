"""Resize and the other ops that resample an image."""

import math
from fractions import Fraction

import onnx_ir as ir

from netweld import dims
from netweld.dims import Size
from netweld.shapes.facts import Element, Fact, PartialShape, Real, Shape, static
from netweld.shapes.nodes import elements
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown


def _given(site: Site, index: int) -> Fact | None:
    """An input, unless it is left out or empty."""
    fact = site.optional(index)
    return None if fact is None or 0 in (fact.shape or ()) else fact


@rule("Resize", "Upsample")
def resize(site: Site) -> Fact:
    shape = site.shape()
    axes = site.axes(4, len(shape)) or tuple(range(len(shape)))
    chosen = tuple(shape[axis] for axis in axes)
    scales = _given(site, 2 if site.node.op_type == "Resize" and site.opset >= 11 else 1)
    if _given(site, 3):
        sizes = _from_sizes(site, chosen, site.sizes(3, rank=len(shape)) or ())
    else:
        factors = site.attribute("scales") if scales is None else scales.elements
        if factors is None:
            site.check(scales or site.opset < 7, "it has neither scales nor sizes")
            raise Unknown(len(shape))
        site.check(len(factors) == len(axes), f"it has {len(factors)} scales for {len(axes)} axes")
        sizes = tuple(_scaled(site, *pair) for pair in zip(chosen, factors, strict=True))
        if site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
            sizes = _uncropped(site, sizes)
    result: list[Size | None] = list(shape)
    for axis, size, old in zip(axes, sizes, chosen, strict=True):
        result[axis] = size
        if size is not None and site.known.at_least(size, 1):
            site.require_at_least(old, 1, f"the size of resized axis {axis}")
    return site.tensor(result)


def _uncropped(site: Site, sizes: PartialShape) -> PartialShape:
    """The specification scales the cropped region, and ONNX Runtime the whole axis."""
    region = site.optional(1)
    corners = region.elements if region else None
    if corners is None or len(corners) != 2 * len(sizes):
        return (None,) * len(sizes)
    return tuple(n if corners[i :: len(sizes)] == (0, 1) else None for i, n in enumerate(sizes))


def _scaled(site: Site, size: Size, scale: Element) -> Size | None:
    if isinstance(scale, float):
        site.check(0 < scale < math.inf, f"its scale {scale} is not a positive number")
        if scale == 1:
            return size
        if isinstance(size, int):
            rounded = dims.truncate_float32(("mul", size, scale))
            return site.disputed(rounded, math.floor(size * Fraction(scale)))
    single = ir.DataType.FLOAT
    product = elements.float_operation(
        "mul", single, elements.cast(site.known, size, single), scale
    )
    return elements.truncate(site.known, product) if isinstance(product, Real) else None


def _from_sizes(site: Site, old: Shape, sizes: PartialShape) -> PartialShape:
    site.check(len(sizes) == len(old), f"it has {len(sizes)} sizes for {len(old)} axes")
    policy = site.attribute("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return sizes
    site.check(policy in ("not_larger", "not_smaller"), f"its policy {policy!r} is unknown")
    before, asked = static(old), static(sizes)
    if not before or asked is None or 0 in before:
        return (None,) * len(sizes)
    pick = min if policy == "not_larger" else max
    scale = pick(map(Fraction, asked, before))
    single = ("div", scale.numerator, scale.denominator)
    return tuple(
        site.disputed(
            dims.truncate_float32(("add", ("mul", single, size), 0.5)),
            math.floor(scale * size + Fraction(1, 2)),
        )
        for size in before
    )


@rule("GridSample")
def grid_sample(site: Site) -> Fact:
    shape = site.shape(min_rank=3)
    grid = site.shape(1, rank=len(shape))
    site.unify(grid[-1], len(shape) - 2, "the grid's last size and the number of spatial axes")
    return site.tensor((site.unify(shape[0], grid[0], "the batch sizes"), shape[1], *grid[1:-1]))


@rule("AffineGrid")
def affine_grid(site: Site) -> Fact:
    size = site.sizes(1) or ()
    site.check(len(size) in (4, 5), f"its size has {len(size)} entries, but needs 4 or 5")
    return site.tensor((size[0], *size[2:], len(size) - 2))


@rule("RoiAlign")
def roi_align(site: Site) -> Fact:
    regions = site.unify(site.shape(1, rank=2)[0], site.shape(2, rank=1)[0], "the region counts")
    pooled = site.attribute("output_height", 1), site.attribute("output_width", 1)
    return site.tensor((regions, site.shape(rank=4)[1], *pooled))


@rule("MaxRoiPool")
def max_roi_pool(site: Site) -> Fact:
    pooled = site.attribute("pooled_shape")
    site.check(len(pooled) == 2, "its pooled_shape must have 2 entries")
    return site.tensor((site.shape(1, rank=2)[0], site.shape(rank=4)[1], *pooled))
