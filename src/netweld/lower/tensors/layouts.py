"""Strides: how tensors are laid out, and which changes of shape need no copy."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from netweld.dims import Evaluator, Size, ceil_div, product, symbols
from netweld.program.view import Shape, View, block_stride, replaced

# Any large value of the symbols puts strides in their order.
_LARGE = 4096


def _magnitude(size: Size) -> int:
    return size if isinstance(size, int) else Evaluator(dict.fromkeys(symbols(size), _LARGE))(size)


def lay_out(
    dtype: str,
    shape: Shape,
    order: Sequence[int] | None = None,
    blocked: int | None = None,
    block: int = 1,
) -> tuple[View, Size]:
    """A view for a buffer yet to be named, and its number of elements. `order` is outermost first.

    Blocks are outermost, even outside the batch: then a range of channels is one piece of memory,
    and the pixels of all images are one run.
    """
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if axis != blocked:
            strides[axis], step = step, step * shape[axis]
    if blocked is None:
        return View(-1, dtype, shape, tuple(strides)), step
    in_blocks = replaced(tuple(s * block for s in strides), blocked, block_stride(step, block))
    view = View(-1, dtype, shape, in_blocks, 0, blocked, block)
    return view, view.strides[blocked] * ceil_div(shape[blocked], block)


def moving_axes(view: View) -> list[int]:
    return [axis for axis, size in enumerate(view.shape) if size != 1]


def memory_order(view: View) -> list[int]:
    """The axes from the longest stride to the shortest; those of size 1 keep their place."""
    moving = moving_axes(view)
    by_stride = iter(sorted(moving, key=lambda axis: -abs(_magnitude(view.strides[axis]))))
    return [next(by_stride) if axis in moving else axis for axis in range(view.rank)]


def vector_axis(view: View) -> int | None:
    """The axis along which a vector is one load."""
    if view.blocked is not None:
        return view.blocked
    return next((axis for axis in moving_axes(view) if view.strides[axis] == 1), None)


def suits(view: View, axis: int | None) -> bool:
    """Whether vectors along this axis need no gather or scatter."""
    if axis is None or view.shape[axis] == 1:
        return True
    return view.is_contiguous_along(axis) or view.strides[axis] == 0


def same_strides(first: View, second: View) -> bool:
    return all(
        first.strides[axis] == second.strides[axis]
        and (first.blocked == axis) == (second.blocked == axis)
        for axis in moving_axes(first)
    )


def same_elements(first: View, second: View) -> bool:
    places = [(view.buffer, view.offset, view.shape) for view in (first, second)]
    return places[0] == places[1] and same_strides(first, second)


def is_dense(view: View) -> bool:
    return same_strides(view, lay_out(view.dtype, view.shape)[0])


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of axes with equal products, axes of size 1 left out."""
    olds, news = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    runs = []
    while olds and news:
        ends = {product(new[a] for a in news[:n]): n for n in range(len(news), 0, -1)}
        totals = (product(old[a] for a in olds[:n]) for n in range(1, len(olds) + 1))
        # The caller knows that the totals are equal, even where the formulas do not show it.
        taken, given = next(
            ((n, ends[total]) for n, total in enumerate(totals, 1) if total in ends),
            (len(olds), len(news)),
        )
        runs.append((olds[:taken], news[:given]))
        olds, news = olds[taken:], news[given:]
    return None if olds or news else runs


def reshaped(view: View, shape: Shape) -> View | None:
    """The same elements in row-major order under another shape, if strides can say that."""
    if shape == view.shape:
        return view
    runs = _matching_runs(view.shape, shape)
    if runs is None:
        dense = lay_out(view.dtype, shape)[0]
        return replace(dense, buffer=view.buffer, offset=view.offset) if is_dense(view) else None
    strides: list[Size] = [0] * len(shape)
    blocked = None
    for olds, news in runs:
        if view.blocked == olds[-1]:
            # Blocks survive where they stay whole: such axes are reshaped as counts of blocks.
            ends = (view.shape[olds[-1]], shape[news[-1]])
            if len(olds) + len(news) > 2 and any(size % view.block != 0 for size in ends):
                return None
            blocked = news[-1]
            counted = replace(view, shape=view.extents(olds[-1], view.block), blocked=None)
            step = counted.merged_stride(olds)
        else:
            step = view.merged_stride(olds)
        if step is None:
            return None
        for axis in reversed(news):
            strides[axis] = step
            step *= shape[axis] // view.block if axis == blocked else shape[axis]
    return replace(view, shape=shape, strides=tuple(strides), blocked=blocked)


def translation(source: View, target: View) -> Callable[[View], View | None] | None:
    """For two views of the same elements: what turns views indexed like one into the other's."""
    if same_elements(source, target):
        return lambda view: view
    if product(source.shape) != product(target.shape):
        return None
    source_order, target_order = memory_order(source), memory_order(target)
    sorted_shape = target.permuted(target_order).shape
    undo = [target_order.index(axis) for axis in range(target.rank)]

    def translate(view: View) -> View | None:
        moved = reshaped(view.permuted(source_order), sorted_shape)
        return moved and moved.permuted(undo)

    translated = translate(source)
    return translate if translated and same_elements(translated, target) else None


def merged_axes(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """These axes in runs that every view can take as one, without those of size 1."""
    runs: list[list[int]] = []
    for axis in axes:
        if views[0].shape[axis] == 1:
            continue
        if runs and all(view.merged_stride([*runs[-1], axis]) is not None for view in views):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def regrouped(view: View, runs: Sequence[Sequence[int]]) -> View:
    """The view with one axis per run; an empty run makes an axis of size 1."""
    return replace(
        view,
        shape=tuple(product(view.shape[axis] for axis in run) for run in runs),
        strides=tuple(view.strides[run[-1]] if run else 0 for run in runs),
        blocked=next((n for n, run in enumerate(runs) if view.blocked in run), None),
    )


def channels_last(view: View) -> View:
    return view.permuted([0, *range(2, view.rank), 1])
