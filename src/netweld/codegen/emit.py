"""Turns each step's kernel description into a function and a call of it."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from netweld.codegen.forms import form_of
from netweld.codegen.function import Function
from netweld.codegen.kernels.attention import emit_attend_few, emit_attend_many
from netweld.codegen.kernels.chain import emit_chain
from netweld.codegen.kernels.fourier import emit_fourier
from netweld.codegen.kernels.gemm import emit_gemm
from netweld.codegen.kernels.movement import emit_map, emit_shuffle, emit_transpose
from netweld.codegen.kernels.recurrence import emit_recurrence
from netweld.codegen.kernels.reduce import emit_reduce
from netweld.codegen.kernels.regions import emit_regions
from netweld.codegen.kernels.scatter import emit_scatter
from netweld.codegen.kernels.selection import emit_compact, emit_distinct, emit_select
from netweld.codegen.kernels.sliding import emit_sliding
from netweld.codegen.kernels.suppression import emit_suppress
from netweld.codegen.kernels.winograd import emit_winograd
from netweld.codegen.random import emit_draw
from netweld.program import attention, kernels, sampling, selection, signals
from netweld.program.machine import Isa
from netweld.program.program import Address, Call, Program

_EMITTERS: dict[type[kernels.Kernel], Callable[[Function, Any], None]] = {
    kernels.Map: emit_map,
    kernels.Transpose: emit_transpose,
    kernels.Shuffle: emit_shuffle,
    kernels.Reduce: emit_reduce,
    kernels.Gemm: emit_gemm,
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
    attention.AttendMany: emit_attend_many,
    attention.AttendFew: emit_attend_few,
}
_PARAMETERS = "ptr %arguments, ptr %bases, i64 %first, i64 %last, ptr %scratch"


def emit_kernel(kernel: kernels.Kernel, isa: Isa) -> tuple[Call, str]:
    """The call and the module's text. Equal code gets an equal name, whatever layer it is for."""
    f = Function(isa)
    _EMITTERS[type(kernel)](f, kernel)
    body = f.body()
    symbol = "netweld_" + hashlib.sha256(f"{isa}{body}".encode()).hexdigest()[:24]
    definition = f"define void @{symbol}({_PARAMETERS}) nounwind {{\n{body}\nret void\n}}"
    call = Call(symbol, tuple(f.arguments), f.task_count, f.scratch_bytes)
    return call, "\n".join([*f.declarations, definition])


def emit_program(program: Program, isa: Isa) -> dict[str, str]:
    """Replace every kernel by its call, and return the modules' texts by symbol."""
    modules = {}
    emitted: dict[Hashable, tuple[Call, list[int]]] = {}
    for stage in program.stages():
        for step in stage.steps:
            assert isinstance(step.work, kernels.Kernel)
            form, buffers = form_of(step.work)
            if form not in emitted:
                call, text = emit_kernel(step.work, isa)
                emitted[form], modules[call.symbol] = (call, buffers), text
            call, theirs = emitted[form]
            ours = dict(zip(theirs, buffers, strict=True))
            arguments = (
                replace(given, buffer=ours[given.buffer]) if isinstance(given, Address) else given
                for given in call.arguments
            )
            step.work = replace(call, arguments=tuple(arguments))
    return modules
