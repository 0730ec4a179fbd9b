"""Turns each step's kernel description into a function and a call of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from netweld.codegen.builder.function import Address, Function
from netweld.codegen.builder.subroutines import defined
from netweld.codegen.forms import form_of
from netweld.codegen.formulas.random import emit_draw
from netweld.codegen.kernels.attention import emit_attend_few, emit_attend_many
from netweld.codegen.kernels.chain import emit_chain
from netweld.codegen.kernels.distinct import emit_distinct
from netweld.codegen.kernels.fourier import emit_fourier
from netweld.codegen.kernels.gemm import emit_gemm
from netweld.codegen.kernels.matrices import (
    emit_decoded,
    emit_limbed,
    emit_lookup,
    emit_paired,
    emit_streamed,
)
from netweld.codegen.kernels.movement import emit_map, emit_shuffle, emit_transpose
from netweld.codegen.kernels.recurrence import emit_recurrence
from netweld.codegen.kernels.reduce import emit_reduce
from netweld.codegen.kernels.regions import emit_regions
from netweld.codegen.kernels.scatter import emit_scatter
from netweld.codegen.kernels.selection import emit_compact, emit_select
from netweld.codegen.kernels.sliding import emit_sliding
from netweld.codegen.kernels.staged import emit_staged
from netweld.codegen.kernels.suppression import emit_suppress
from netweld.codegen.kernels.winograd import emit_winograd
from netweld.dims import Size
from netweld.program import attention, cells, kernels, matrices, sampling, selection, signals
from netweld.program.machine import Isa

_EMITTERS: dict[type[kernels.Kernel], Callable[[Function, Any], None]] = {
    kernels.Map: emit_map,
    kernels.Transpose: emit_transpose,
    kernels.Shuffle: emit_shuffle,
    kernels.Reduce: emit_reduce,
    kernels.Gemm: emit_gemm,
    cells.Staged: emit_staged,
    kernels.Winograd: emit_winograd,
    kernels.Sliding: emit_sliding,
    kernels.Recurrence: emit_recurrence,
    kernels.Chain: emit_chain,
    selection.Select: emit_select,
    selection.Compact: emit_compact,
    selection.Suppress: emit_suppress,
    selection.Distinct: emit_distinct,
    sampling.Scatter: emit_scatter,
    sampling.Regions: emit_regions,
    signals.Fourier: emit_fourier,
    signals.Draw: emit_draw,
    matrices.Streamed: emit_streamed,
    matrices.Decoded: emit_decoded,
    matrices.Paired: emit_paired,
    matrices.Limbed: emit_limbed,
    matrices.Lookup: emit_lookup,
    attention.AttendMany: emit_attend_many,
    attention.AttendFew: emit_attend_few,
}
_PARAMETERS = "ptr %arguments, ptr %frame, i64 %first, i64 %last, ptr %scratch"


@dataclass(frozen=True)
class Invocation:
    """`kernel` is the number of a module."""

    kernel: int
    arguments: tuple[Size | Address, ...]
    tasks: Size
    scratch: Size

    @property
    def addresses(self) -> list[Address]:
        return [argument for argument in self.arguments if isinstance(argument, Address)]


class Emitter:
    """`modules` has, by each kernel's symbol, its text and those of its subroutines."""

    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self.modules: dict[str, tuple[str, ...]] = {}
        self._emitted: dict[Hashable, tuple[Invocation, list[int]]] = {}

    def invocation(self, kernel: kernels.Kernel) -> Invocation:
        form, buffers = form_of(kernel)
        if form not in self._emitted:
            self._emitted[form] = self._emit(kernel), buffers
        call, theirs = self._emitted[form]
        ours = dict(zip(theirs, buffers, strict=True))
        arguments = (
            replace(given, buffer=ours[given.buffer]) if isinstance(given, Address) else given
            for given in call.arguments
        )
        return replace(call, arguments=tuple(arguments))

    def _emit(self, kernel: kernels.Kernel) -> Invocation:
        f = Function(self.isa)
        _EMITTERS[type(kernel)](f, kernel)
        symbol, self.modules[symbol] = defined(f, _PARAMETERS)
        number = list(self.modules).index(symbol)
        return Invocation(number, tuple(f.arguments), f.task_count, f.scratch_bytes)
