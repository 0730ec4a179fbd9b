"""A fast Fourier transform in Stockham's order, which needs no reordering pass.

A task's rows are interleaved in scratch memory, so even the first stage works on whole vectors.
"""

import cmath
from collections.abc import Iterator, Sequence

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.formulas.formula import Formula
from netweld.codegen.kernels.lists import Cells
from netweld.dims import ceil_div, product
from netweld.program.signals import Fourier

Parts = Sequence[Value]

# Floats between two planes, so that they do not fall on the same sets of the cache.
_GAP = 80


def _plus(f: Function, total: Value, factor: float, value: Value) -> Value:
    factor = round(factor, 12)
    if abs(factor) == 1:
        return f.add(total, value) if factor > 0 else f.sub(total, value)
    return f.fma(value, factor, total) if factor else total


def _butterfly(f: Function, inputs: Sequence[Parts]) -> Iterator[Parts]:
    for frequency in range(len(inputs)):
        real, imaginary = inputs[0]
        for number, (a, b) in enumerate(inputs[1:], 1):
            root = cmath.exp(-2j * cmath.pi * frequency * number / len(inputs))
            real = _plus(f, _plus(f, real, root.real, a), -root.imag, b)
            imaginary = _plus(f, _plus(f, imaginary, root.real, b), root.imag, a)
        yield real, imaginary


def _times(f: Function, x: Parts, y: Parts) -> Parts:
    return f.sub(f.mul(x[0], y[0]), f.mul(x[1], y[1])), f.fma(x[0], y[1], f.mul(x[1], y[0]))


class _Planes:
    """Real and imaginary parts, twice over: each stage reads one half and writes the other."""

    def __init__(self, f: Function, kernel: Fourier) -> None:
        floats = kernel.roots.shape[1] * kernel.width + _GAP
        self.f, self.start, self.plane = f, f.scratch(4 * floats), f.size(floats)
        self.half = self.plane * 2

    def _addresses(self, place: Int) -> list[Value]:
        return [self.f.advance(self.start, place + self.plane * part) for part in range(2)]

    def load(self, place: Int, vector: bool = False) -> Parts:
        return [self.f.load(address, vector=vector) for address in self._addresses(place)]

    def store(self, place: Int, parts: Parts) -> None:
        for address, part in zip(self._addresses(place), parts, strict=True):
            self.f.store(address, part)


def _transform(f: Function, kernel: Fourier, planes: _Planes, width: Int) -> Int:
    """From the first half. Gives the start of the half that holds the result."""
    state = [f.value(n) for n in (f.size(kernel.roots.shape[1]), 1, 0)]
    for radix, repeats in kernel.stages:
        for _ in f.range(0, f.size(repeats), carry=state):
            length, stride, source = map(f.index, state)
            groups, run, target = length // radix, stride * width, planes.half - source
            for group in f.range(0, groups):
                roots = [
                    [
                        f.read(kernel.roots, Point([part, group * stride * n], None))
                        for part in (0, 1)
                    ]
                    for n in range(1, radix)
                ]
                read, written = source + group * run, target + group * run * radix
                for at, lanes in f.pieces(0, run, (f.lanes, 1)):
                    places = (read + groups * run * n + at for n in range(radix))
                    first, *others = _butterfly(f, [planes.load(p, lanes > 1) for p in places])
                    planes.store(written + at, first)
                    for n, (value, root) in enumerate(zip(others, roots, strict=True), 1):
                        planes.store(written + run * n + at, _times(f, value, root))
            state[:] = map(f.value, (groups, stride * radix, target))
    return f.index(state[2])


def emit_fourier(f: Function, kernel: Fourier) -> None:
    (*outer, bins), planes = kernel.output.shape, _Planes(f, kernel)
    rows, given = product(outer), f.size(kernel.given)
    levels = Cells.scratch(f, kernel.width, "float32")
    stores = [(kernel.output, kernel.formula), *kernel.stores]
    for (task,) in f.tasks([ceil_div(rows, kernel.width)]):
        first, last = f.chunk(task, kernel.width, rows)
        width = last - first
        for column in f.range(0, width):
            row = unravel(first + column, f.sizes(outer))
            level = [literal(0)]
            for at in f.range(0, given, carry=level):
                f.fence()
                parts = [Formula(part).at(f, Point([*row, at], None)) for part in kernel.parts]
                planes.store(at * width + column, parts)
                for part in parts if kernel.has_level else ():
                    level[0] = f.at_least(level[0], f.intrinsic("fabs", part))
            levels[column] = level[0]
        for at, lanes in f.pieces(
            given * width, f.size(kernel.roots.shape[1]) * width, (f.lanes, 1)
        ):
            planes.store(at, [f.filled(0) if lanes > 1 else literal(0)] * 2)
        start = _transform(f, kernel, planes, width)
        for column in f.range(0, width):
            row = unravel(first + column, f.sizes(outer))
            for at in f.range(0, f.size(bins)):
                point = Point([*row, at], None)
                parts = [*planes.load(start + at * width + column), levels[column]]
                for view, formula in stores:
                    f.write(view, point, Formula(formula).at(f, point, parts))
