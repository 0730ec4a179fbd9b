"""DFT and STFT.

A length with only small prime factors is transformed as it is. Any other, and a symbolic one, is
a convolution with a chirp (Bluestein's algorithm), which takes transforms of a power of two.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import onnx_ir as ir

from netweld.dims import Size, maximum, minimum, product
from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, along, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.indexing import without_stride
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.schedule.indexed import Settled
from netweld.program.expression import Expr, constant, load, result, take, where
from netweld.program.signals import Fourier
from netweld.program.view import Shape, View, replaced

Stages = tuple[tuple[int, Size], ...]

# With the odd ones first, the highest bin of a real signal is exactly real.
_RADICES = (7, 5, 3, 4, 2)
_LONGEST_BITS = 30
# Rows are transformed side by side only while this many points hold them all.
_CACHED_POINTS = 1 << 16
_ZERO = constant(0)


class _Complex(NamedTuple):
    real: Expr
    imaginary: Expr

    @property
    def is_real(self) -> bool:
        return self.imaginary.op == "constant" and self.imaginary.number == 0

    def times(self, other: "_Complex") -> "_Complex":
        (a, b), (c, d) = self, other
        return _Complex(a * c - b * d, a * d + b * c)

    def scaled(self, factor: Expr) -> "_Complex":
        return _Complex(self.real * factor, _ZERO if self.is_real else self.imaginary * factor)

    def never_real(self, level: Expr) -> "_Complex":
        """Unless `level` is 0. The change is far below the rounding error of such a sum."""
        is_real = self.imaginary.compare("equal", 0)
        return _Complex(self.real, where(is_real, level * 2.0**-32, self.imaginary))

    def conjugate(self) -> "_Complex":
        return self if self.is_real else _Complex(self.real, -self.imaginary)


# Gives a row's first inputs, for a shape that ends in their number.
Inputs = Callable[[Shape], _Complex]
_BIN = _Complex(result(0), result(1))


def _planes(view: View) -> list[View]:
    """The real part and, if there is one, the imaginary part, which the last axis holds."""
    count, last = view.shape[-1], view.rank - 1
    need(count in (1, 2))
    return [view.sliced(last, n, 1).permuted(range(last)) for n in range(1 + (count == 2))]


def _loaded(view: View, read: Callable[[View], Expr] = load) -> _Complex:
    real, *imaginary = map(read, _planes(view))
    return _Complex(real, imaginary[0] if imaginary else _ZERO)


def _first(view: View, shape: Shape) -> _Complex:
    """The start of each row of a complex tensor, which may be one row for all."""
    count = view.sliced(view.rank - 2, 0, shape[-1])
    return _loaded(count, lambda plane: load(plane.broadcast_to(shape)))


def _roots(context: Context, count: Size, order: Size, power: Callable[[Expr], Expr]) -> View:
    """Powers of exp(-2 pi i / order), as (part, index)."""

    def entry(part: Expr, at: Expr) -> Expr:
        # Reduced as integers, so that the angle is small and keeps its digits.
        steps = power(at)
        steps = where(steps.compare("greater", order // 2), steps - order, steps)
        angle = steps.cast("float32") / order * (-2 * math.pi)
        return where(part.compare("equal", 0), angle.apply("cos"), angle.apply("sin"))

    return context.table((2, count), entry)


def _small_factors(length: Size) -> Stages | None:
    stages = []
    for radix in _RADICES:
        count = 0
        while isinstance(length, int) and length and length % radix == 0:
            length, count = length // radix, count + 1
        stages.append((radix, count))
    return tuple(stages) if length == 1 else None


def _power_of_two(least: Size) -> tuple[Size, Stages]:
    bits = [minimum((least - 1) // 2**bit, 1) for bit in range(_LONGEST_BITS)]
    fours = sum(bits[1::2])
    length = 1 + sum(bit * 2**number for number, bit in enumerate(bits))
    return length, ((4, fours), (2, sum(bits) - 2 * fours))


def _transform(
    context: Context,
    plan: tuple[Size, Stages],
    inputs: _Complex,
    given: Size,
    output: View,
    outputs: _Complex,
) -> None:
    (length, stages), stores = plan, list(zip(_planes(output), outputs, strict=False))
    rows, roots = product(output.shape[:-2]), _roots(context, length, length, lambda at: at)
    width = maximum(minimum(minimum(_CACHED_POINTS // length, context.lanes), rows), 1)
    parts = (inputs.real, inputs.imaginary)
    kernel = Fourier(*stores[0], parts, given, stages, roots, width, tuple(stores[1:]))
    context.emit(kernel.output, result(), work=Settled(kernel, "fft", rows * length * 16))


def _by_chirp(
    context: Context,
    length: Size,
    inputs: Inputs,
    given: Size,
    output: View,
    finish: Callable[[_Complex, Expr], _Complex],
) -> None:
    context.require(2 ** (_LONGEST_BITS - 1) - length, "its length is too large")
    plan, rows = _power_of_two(maximum(2 * length - 1, 1)), output.shape[:-2]
    points, period = plan[0], maximum(2 * length, 1)
    chirp = _roots(context, length, period, lambda at: at * at % period).permuted([1, 0])
    at = context.position((points,), 0)
    distance = at.apply("min", -at + points)
    near = distance.apply("min", length - 1)
    mirrored = _loaded(chirp, lambda plane: take(without_stride(plane, 0, (points,)), near))
    taps = _Complex(*(where(distance.compare("less", length), part, 0) for part in mirrored))
    response, spectra = (context.memory.allocate("float32", (*s, points, 2)) for s in ((), rows))
    _transform(context, plan, taps.conjugate(), points, response, _BIN)
    shape = (*rows, given)
    filtered = _BIN.times(_first(response, (*rows, points))).conjugate()
    signal = inputs(shape)
    _transform(context, plan, signal.times(_first(chirp, shape)), given, spectra, filtered)
    bins = _BIN.conjugate().scaled(constant(1) / points).times(_first(chirp, output.shape[:-1]))
    if signal.is_real:
        # The lowest and the middle bin are real, and the chirp would leave noise in them.
        doubled = context.position(output.shape[:-1], len(rows)) * 2
        is_real = doubled.compare("equal", 0).apply("or", doubled.compare("equal", length))
        bins = _Complex(bins.real, where(is_real, _ZERO, bins.imaginary))
    _transform(context, plan, _loaded(spectra), points, output, finish(bins, result(2) / points))


def _fourier(
    context: Context, length: Size, inputs: Inputs, given: Size, output: View, inverse: bool = False
) -> None:
    """The output is (*rows, bin, part)."""
    context.require(length - 1, "its length is not positive")

    def start(shape: Shape) -> _Complex:
        return inputs(shape).conjugate() if inverse else inputs(shape)

    def finish(bins: _Complex, level: Expr) -> _Complex:
        # Exporters spell a phase as atan(imaginary / real), which is NaN for 0 and -pi for -1.
        # Vocoders work only as other runtimes leave rounding noise, except at a power of two.
        if context.last_bit_counts and not (isinstance(length, int) and length.bit_count() == 1):
            bins = bins.never_real(level)
        return bins.conjugate().scaled(constant(1) / length) if inverse else bins

    if stages := _small_factors(length):
        first = start((*output.shape[:-2], given))
        _transform(context, (length, stages), first, given, output, finish(_BIN, result(2)))
    else:
        _by_chirp(context, length, start, given, output, finish)


def _whole_spectrum(context: Context, half: View, shape: Shape) -> _Complex:
    """Of a real signal, whose upper bins mirror the lower ones."""
    axis, bins = len(shape) - 1, half.shape[-2]
    context.require(bins - 1, "its input is empty")
    at = context.position(shape, axis)
    lower = at.apply("min", -at + shape[-1])
    offset = lower.apply("min", bins - 1) * half.strides[axis]
    parts = _loaded(half, lambda plane: take(without_stride(plane, axis, shape), offset))
    real, imaginary = (where(lower.compare("less", bins), part, 0) for part in parts)
    return _Complex(real, where(lower.compare("less", at), -imaginary, imaginary))


def _single(sizes: Sequence[Size] | None, default: Size) -> Size:
    need(sizes is None or len(sizes) == 1)
    return sizes[0] if sizes else default


def transformed_axis(context: Context, node: ir.Node, rank: int) -> int:
    listed = context.integers(2) or [attribute(node, "axis", 1 if context.opset < 20 else -2)]
    axis = normal_axes(listed, rank)[0]
    need(axis < rank - 1)
    return axis


@lowers("DFT", unless="along an axis that depends on data")
def lower_fourier(context: Context, node: ir.Node) -> None:
    source = context.plain(context.floats())
    axis, inverse = transformed_axis(context, node, source.rank), attribute(node, "inverse", 0)
    output = context.memory.allocate("float32", context.output_shape)
    order = [*(a for a in range(source.rank - 1) if a != axis), axis, source.rank - 1]
    rows, size = source.permuted(order), source.shape[axis]
    for stated, own in zip(output.permuted(order).shape[:-2], rows.shape, strict=False):
        context.require_equal(stated, own)
    if inverse and attribute(node, "onesided", 0):
        length = given = output.shape[axis]
        inputs: Inputs = partial(_whole_spectrum, context, rows)
    else:
        length = _single(context.sizes(1), size)
        given, inputs = minimum(length, size), partial(_first, rows)
    context.require(length - output.shape[axis], "its output is longer than its length")
    _fourier(context, length, inputs, given, output.permuted(order), bool(inverse))
    context.define(output)


def frames_of(context: Context, node: ir.Node) -> tuple[Size, Size]:
    """Their length, and the step between them."""
    window = input_at(node, 2)
    need(window or input_at(node, 3))
    length = _single(context.shape(window) if window else context.sizes(3), 0)
    step = _single(context.sizes(1), 0)
    context.require(step - 1, "its frame_step is not positive")
    return length, step


@lowers("STFT")
def lower_short_time(context: Context, node: ir.Node) -> None:
    signal, shape = context.plain(context.floats()), context.output_shape
    signal = signal.with_axis(2) if signal.rank == 2 else signal
    need(signal.rank == 3)
    signal = context.taken_as(signal, replaced(signal.shape, 0, shape[0]))
    length, step = frames_of(context, node)
    context.require(signal.shape[1] - (shape[1] - 1) * step - length, "its signal is too short")
    context.require(length - shape[2], "its output is longer than its frames")
    frames = signal.sliced(1, 0, length).with_axis(1, shape[1], step * signal.strides[1])
    window = context.plain(context.floats(2)) if input_at(node, 2) else None

    def inputs(shape: Shape) -> _Complex:
        samples = _first(frames, shape)
        return samples.scaled(load(along(window, 2, shape))) if window else samples

    output = context.memory.allocate("float32", shape)
    _fourier(context, length, inputs, length, output)
    context.define(output)
