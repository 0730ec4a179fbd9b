"""Ops that rearrange or repeat elements without choosing among them."""

import numpy as np

from netweld.dims import Dim, Size
from netweld.shapes.facts import Fact, PartialShape, Shape, static
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown


def _same_elements(site: Site, shape: PartialShape | list[Size | None] | list[Size]) -> Fact:
    data = site.fact()
    return site.tensor(shape, data.elements if site.tracks(shape, data) else None)


@rule("Reshape")
def reshape(site: Site) -> Fact:
    source = site.fact().shape
    target = site.sizes(1, "shape")
    if target is None:
        site.fail("its target shape is missing")
    site.check(target.count(-1) <= 1, f"its target {list(target)} has more than one -1")
    sizes = [_target_size(site, target, axis, source) for axis in range(len(target))]
    if source is None:
        return site.tensor(sizes)
    total = site.count(source)
    open_axes = [axis for axis, size in enumerate(sizes) if size is None]
    if not open_axes:
        count = site.count(size for size in sizes if size is not None)
        site.unify(total, count, "the numbers of elements before and after")
    elif -1 in target:
        shape = [
            site.fresh() if n is None and entry != -1 else n
            for n, entry in zip(sizes, target, strict=True)
        ]
        shape[target.index(-1)] = _remaining(site, source, [n for n in shape if n is not None])
        return _same_elements(site, shape)
    elif len(open_axes) == 1:
        # The one unknown entry has no choice, unless the others leave the tensor empty.
        others = [size for size in sizes if size is not None]
        if all(site.known.at_least(size, 1) for size in others):
            sizes[open_axes[0]] = _remaining(site, source, others)
    return _same_elements(site, sizes)


def _target_size(site: Site, target: PartialShape, axis: int, source: Shape | None) -> Size | None:
    """The size that a target's entry asks for; None if it is, or may be, -1."""
    entry = target[axis]
    if isinstance(entry, Dim):
        is_size = -1 in target or site.known.at_least(entry, 0) or site.assume("at_least", entry, 0)
        return entry if is_size else None
    if entry is None or entry == -1:
        return None
    site.check(entry >= 0, f"its target {list(target)} has a negative size")
    if entry or site.attribute("allowzero", 0):
        return entry
    if source is None:
        return None
    site.check(axis < len(source), f"the 0 in its target {list(target)} has no dim to copy")
    return source[axis]


def _remaining(site: Site, source: Shape, given: list[Size]) -> Size:
    """What -1 stands for. Equal factors cancel first, so that an empty batch is no obstacle."""
    left, divisors = list(source), []
    for size in given:
        if size in left:
            left.remove(size)
        else:
            divisors.append(size)
    site.check(0 not in divisors, "a -1 beside a 0 in its target has no single solution")
    size = site.divide(site.count(left), site.count(divisors), "the number of elements left for -1")
    site.known.note_size(size)
    return size


@rule("Flatten")
def flatten(site: Site) -> Fact:
    shape = site.fact().shape
    if shape is None:
        raise Unknown(rank=2)
    axis = site.attribute("axis", 1)
    if axis != len(shape):
        axis = site.axis(axis, len(shape))
    return _same_elements(site, [site.count(shape[:axis]), site.count(shape[axis:])])


@rule("Squeeze")
def squeeze(site: Site) -> Fact:
    shape = site.shape()
    listed = site.sizes(1, "axes")
    if not listed:
        if listed is not None and any(not site.known.unequal(size, 1) for size in shape):
            raise Unknown  # runtimes differ on whether no axes means all or none
        if not all(site.known.equal(size, 1) or site.known.unequal(size, 1) for size in shape):
            raise Unknown
        return _same_elements(site, [size for size in shape if site.known.unequal(size, 1)])
    numbers = static(listed)
    if numbers is None:
        raise Unknown(len(shape) - len(listed) if len(listed) <= len(shape) else None)
    axes = {site.axis(axis, len(shape)) for axis in numbers}
    for axis in sorted(axes):
        site.unify(shape[axis], 1, f"the size of squeezed axis {axis} and 1")
    return _same_elements(site, [size for axis, size in enumerate(shape) if axis not in axes])


@rule("Unsqueeze")
def unsqueeze(site: Site) -> Fact:
    shape = site.shape()
    rank = len(shape) + len(site.sizes(1, "axes") or ())
    axes = site.axes(1, rank, rank=rank) or ()
    kept = iter(shape)
    return _same_elements(site, [1 if axis in axes else next(kept) for axis in range(rank)])


@rule("Transpose")
def transpose(site: Site) -> Fact:
    data, given = site.fact(), site.attribute("perm")
    shape = site.shape(rank=len(given)) if given else site.shape()
    order = list(given or reversed(range(len(shape))))
    site.check(sorted(order) == list(range(len(shape))), f"its perm {order} is no permutation")
    result = [shape[axis] for axis in order]
    return site.tensor(
        result, data.array().transpose(order).flat if site.tracks(result, data) else None
    )


@rule("Expand")
def expand(site: Site) -> Fact:
    data, target = site.fact(), site.sizes(1) or ()
    asked = tuple(1 if size is None else size for size in target)
    for size in asked:
        site.require_at_least(size, 0, "each size in its target")
    shape = site.broadcast_shapes([site.shape(), asked])
    if None in target:
        # Only a size of 1 can change.
        entries = zip(shape, [1] * (len(shape) - len(target)) + [*target], strict=True)
        return site.tensor(
            None if entry is None and not site.known.unequal(size, 1) else size
            for size, entry in entries
        )
    if not site.tracks(shape, data):
        return site.tensor(shape)
    return site.tensor(shape, np.broadcast_to(data.array(), static(shape) or ()).flat)


@rule("Tile")
def tile(site: Site) -> Fact:
    data = site.fact()
    rank = None if data.shape is None else len(data.shape)
    if site.opset < 6:
        raise Unknown(rank)
    repeats = site.sizes(1, rank=rank) or ()
    pairs = zip(site.shape(rank=len(repeats)), repeats, strict=True)
    shape = [None if times is None else size * times for size, times in pairs]
    counts = static(repeats)
    site.check(min(counts or [0]) >= 0, f"its repeats {list(repeats)} are negative")
    if counts is None or 0 in shape or not site.tracks(shape, data):
        return site.tensor(shape)
    return site.tensor(shape, np.tile(data.array(), counts).flat)


def _block_size(site: Site) -> int:
    block: int = site.attribute("blocksize")
    site.check(block > 0, f"its blocksize is {block}")
    return block


@rule("DepthToSpace")
def depth_to_space(site: Site) -> Fact:
    batch, channels, height, width = site.shape(rank=4)
    block = _block_size(site)
    depth = site.divide(channels, block * block, "the number of channels")
    return site.tensor((batch, depth, height * block, width * block))


@rule("SpaceToDepth")
def space_to_depth(site: Site) -> Fact:
    batch, channels, *spatial = site.shape(rank=4)
    block = _block_size(site)
    smaller = [site.divide(size, block, "each spatial size") for size in spatial]
    return site.tensor((batch, channels * block * block, *smaller))
