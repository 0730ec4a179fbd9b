"""Brings a product of integers to the operands that the CPU's multiply instruction takes.

The result wanted is the sum of `(source - zero) * weight`. All the corrections are made in int32,
which wraps round, so they are exact whenever the result fits.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from netweld.graph.query import Array
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.setting import Setting
from netweld.lower.tensors.layouts import memory_order
from netweld.program.dots import PMADDUBSW, SPLIT, SPLIT_CHANNELS, Dot
from netweld.program.expression import Expr, constant, load, result
from netweld.program.kernels import UNROLLED_TAPS, Window
from netweld.program.machine import Isa
from netweld.program.quantized import NO_ZERO, centred, known
from netweld.program.view import ITEM_BYTES, View
from netweld.program.winograd import Scheme

# With a zero point further from the lowest code than this, most sources would have to be split.
_HIGHEST_SPLIT_ZERO = 32


@dataclass(frozen=True)
class Direct:
    """A product, after the loop that converts its source and the sums of its windows."""

    job: Product
    conversion: tuple[View, Expr] | None = None
    window_sums: Product | None = None


def _never_saturates(weights: Array) -> bool:
    """Whether 255 times each pair of neighbours in (outputs, inputs, *taps) fits 16 bits."""
    first, second = weights[:, :-1:2].astype(np.int16), weights[:, 1::2]
    fits = weights.min() >= -128 and weights.max() <= 127
    return bool(fits and np.abs(first + second).max(initial=0) <= 128)


def dot_for(isa: Isa, dtype: str, zero: Expr, weights: Array | None) -> Dot:
    """For codes of this type, and (outputs, inputs, *taps) if neighbouring inputs make a step."""
    words, dot = replace(isa.words, weight="int8"), isa.bytes
    if dot is None or dtype == "int16":
        return words
    if not dot.saturates:
        return dot
    if weights is None:
        return words
    fixed = known(zero)
    if fixed is not None and fixed - np.iinfo(dtype).min <= _HIGHEST_SPLIT_ZERO:
        return SPLIT
    # Most layers fail at their first filters.
    return dot if all(map(_never_saturates, (weights[:8], weights))) else words


def recoded(codes: Expr, zero: Expr, dtype: str) -> tuple[Expr, Expr]:
    """The same numbers as codes of another type, and their zero point."""
    if dtype == codes.dtype:
        return codes, zero
    if dtype == "int16":
        return centred(codes, zero.with_views(lambda view: _like(view, codes)), dtype), NO_ZERO
    shift = int(np.iinfo(codes.dtype).min) - int(np.iinfo(dtype).min)
    moved = zero - shift if (fixed := known(zero)) is None else constant(fixed - shift, "int32")
    return centred(codes, constant(shift, "int32"), dtype), moved


def _like(scalar: View, formula: Expr) -> View:
    return scalar.broadcast_to(formula.views()[0].shape)


def _converted(setting: Setting, job: Product, zero: Expr) -> Direct:
    source, dtype = job.source, job.dot.source
    takes_prologue = job.is_pointwise and source.shape[0] == 1 and job.dot != SPLIT
    if source.dtype == dtype and (takes_prologue or job.prologue is None):
        return Direct(job)
    formula, zero = recoded(job.prologue or load(source), zero, dtype)
    if takes_prologue:
        return Direct(
            replace(job, source=replace(source, dtype=dtype), prologue=formula, zero=zero)
        )
    copy = setting.memory.allocate(dtype, source.shape, memory_order(source), source.rank - 1)
    return Direct(replace(job, source=copy, prologue=None, zero=zero), (copy, formula))


def _taps_as_channels(job: Product, filters: Filters) -> Product:
    """Without blocks, a step takes neighbours in memory: the taps of a row, or of its channels."""
    source, array, (*windows, last) = job.source, filters.array, job.windows
    channels, across = array.shape[2], replace(last, size=1)
    if source.strides[-2] != 1:
        array = np.moveaxis(array, 2, -1).reshape(*array.shape[:2], *array.shape[3:-1], -1)
        source = replace(source, shape=(*source.shape[:-1], array.shape[-1]))
    else:
        planes = source.permuted([0, source.rank - 1, *range(1, source.rank - 1)])
        source, windows = planes.with_axis(source.rank, last.size), [Window(channels), *windows]

        def with_planes(view: View) -> View:
            return view.with_axis(1)

        formula = job.formula.with_views(with_planes)
        job = replace(job, output=with_planes(job.output), formula=formula)
    starts = source.sliced(source.rank - 2, 0, source.shape[-2] - (last.size - 1))
    return replace(
        job,
        source=replace(starts, strides=(*source.strides[:-1], 1)),
        weights=Filters(np.moveaxis(array, -1, 2), (filters.key, "rows", len(windows))),
        windows=(*windows, across),
        # Neighbouring pixels share sources, which LLVM then keeps in registers.
        dot=replace(job.dot, temporaries=job.dot.temporaries + 1),
    )


def _per_filter(setting: Setting, numbers: Array, like: View) -> Expr:
    """(groups, outputs) as a load at each position of the output."""
    filled = np.pad(numbers.astype(np.int32), [(0, 0), (0, -numbers.shape[1] % setting.lanes)])
    view = setting.memory.constant(filled, "int32")
    strides = (view.strides[0], *[0] * (like.rank - 2), setting.lanes)
    return load(View(view.buffer, "int32", like.shape, strides, 0, like.rank - 1, setting.lanes))


def _less_zero(total: Expr, zero: Expr, sums: Array, per_filter: Callable[[Array], Expr]) -> Expr:
    if (fixed := known(zero)) is None:
        factor = per_filter(sums)
        return total - factor * zero.with_views(lambda view: _like(view, factor))
    return total + per_filter(sums * -int(fixed)) if fixed else total


def _in_bytes(setting: Setting, job: Product, filters: Filters, zero: Expr) -> Direct:
    """A filter that does not fit int8 is moved until it does. The window's sum repays that."""
    array, output = filters.array, job.output
    axes = tuple(range(2, array.ndim))

    def per_filter(numbers: Array) -> Expr:
        return _per_filter(setting, numbers, output)

    total, window_sums = result(0, "int32"), None
    if array.dtype != np.int8 and (array.min() < -128 or array.max() > 127):
        moved = np.maximum(array.max(axes) - 127, 0) + np.minimum(array.min(axes) + 128, 0)
        stored = (array - np.expand_dims(moved, axes)).astype(np.int8)
        sums = setting.memory.allocate("int32", (*output.shape[:-1], 1))
        ones = np.ones((len(array), 1, *array.shape[2:]), np.int8)
        weights = Filters(ones, ("ones", ones.shape))
        window_sums = replace(job, weights=weights, output=sums, formula=result(0, "int32"))
        if job.dot == SPLIT:
            window_sums = replace(window_sums, dot=PMADDUBSW)
        total += per_filter(moved) * load(sums.broadcast_to(output.shape))
        job = replace(job, weights=Filters(stored, (filters.key, "moved")))
    if known(zero) != 0:
        total = _less_zero(total, zero, array.sum(axes, np.int64), per_filter)
    formula = job.formula.rewritten(lambda term: total if term.op == "result" else term)
    job = replace(job, formula=formula)
    return Direct(job, None, window_sums)


def _in_units(setting: Setting, job: Product) -> Product:
    assert isinstance(job.weights, Filters)
    array = job.weights.array
    if spare := -array.shape[2] % SPLIT_CHANNELS:
        array = np.pad(array, [(0, spare * (axis == 2)) for axis in range(array.ndim)])
    least = np.minimum(array.min((0, 1)), -array.max((0, 1)).astype(np.int16))
    return replace(
        job,
        source=replace(job.source, shape=(*job.source.shape[:-1], array.shape[2])),
        weights=Filters(array, (job.weights.key, "units")),
        limits=setting.memory.constant(np.moveaxis(least, 0, -1).reshape(-1), "int8"),
    )


def direct_form(setting: Setting, job: Product) -> Direct:
    assert isinstance(job.weights, Filters) and job.zero is not None
    source, array, zero = job.source, job.weights.array, job.zero
    by_taps = source.blocked is None and job.taps > 1
    weights = None if by_taps else array.reshape(-1, *array.shape[2:])
    job = replace(job, dot=dot_for(setting.machine.isa, source.dtype, zero, weights))
    converted = _converted(setting, job, zero)
    job = converted.job
    if by_taps:
        assert isinstance(job.weights, Filters)
        job = _taps_as_channels(job, job.weights)
    assert isinstance(job.weights, Filters) and job.zero is not None
    direct = _in_bytes(setting, job, job.weights, job.zero)
    job = _in_units(setting, direct.job) if job.dot == SPLIT else direct.job
    return Direct(job, converted.conversion, direct.window_sums)


def depthwise_dot(isa: Isa, source: View, weights: Array, window: Window) -> Dot | None:
    """The instruction, if one takes neighbouring columns for (groups, outputs, 1, *taps)."""
    dot = isa.bytes
    if dot is None or dot.saturates or weights.shape[2] != 1 or not weights.size:
        return None
    is_compact = source.strides[-1] == isa.lanes and ITEM_BYTES[source.dtype] == 1
    is_dense = 1 < window.size <= UNROLLED_TAPS and window.dilation <= 2
    return (
        dot if is_compact and is_dense and weights.min() >= -128 and weights.max() < 128 else None
    )


def depthwise_steps(setting: Setting, filters: Filters, window: Window, dot: Dot) -> View:
    """The weights of a `Sliding` kernel with this instruction."""
    lanes, channels, margin = setting.lanes, len(filters.array), dot.depth - 1
    rows = filters.array.reshape(channels, -1, window.size)
    spread = np.zeros(
        (-(-channels // lanes) * lanes, rows.shape[1], window.span + 2 * margin), "int8"
    )
    spread[:channels, :, margin : margin + window.span : window.dilation] = rows
    steps = spread[..., np.add.outer(window.offsets(dot.depth), range(dot.depth)) + margin]
    by_block = steps.reshape(-1, lanes, *steps.shape[1:]).transpose(0, 2, 3, 1, 4)
    return setting.memory.constant(by_block, "int8")


def largest_sum(weights: Array) -> int:
    """The most that (outputs, ...) makes of numbers from 0 to 1, of either sign."""
    rows = weights.reshape(len(weights), -1)
    return int((np.abs(rows, dtype=np.int16).sum(1) + np.abs(rows.sum(1))).max()) // 2


def widened(filters: Filters, schemes: tuple[Scheme, Scheme]) -> tuple[Hashable, int]:
    """A name for the transformed weights, and the bytes by which they pass the 8-bit ones."""
    size, (down, across) = filters.array.size, schemes
    count = size // (down.window * across.window) * down.products * across.products
    return (filters.key, schemes), count * ITEM_BYTES["int16"] - size


def usable_schemes(setting: Setting, filters: Filters) -> Callable[[tuple[Scheme, Scheme]], bool]:
    """The transformed weights must fit 16 bits and the budget, and sums the bits that are left."""
    array = filters.array
    largest = max(-int(array.min()), int(array.max()))
    total = 255 * largest_sum(array.reshape(-1, *array.shape[2:]))

    def is_usable(schemes: tuple[Scheme, Scheme]) -> bool:
        growth = math.prod(max(np.abs(m).sum(1).max() for m in s.weights()) for s in schemes)
        multiple = math.prod(scheme.multiple for scheme in schemes)
        is_exact = bool(growth * largest < 2**15) and total * (multiple & -multiple) < 2**31
        return is_exact and setting.memory.widening.allows(*widened(filters, schemes))

    return is_usable
