"""Fills the templates, and links the entry points, the pool and the kernels into one object."""

from collections.abc import Iterable
from enum import IntEnum
from typing import BinaryIO

import llvmlite.binding as llvm
from jinja2 import Environment, PackageLoader, StrictUndefined

from netweld.codegen.pool import pool_module
from netweld.codegen.target import emit_object, parse
from netweld.export.names import c_string
from netweld.export.plan import MAX_THREADS, Plan
from netweld.export.weights import weights_header
from netweld.files import Content
from netweld.program import checksum, program
from netweld.program.machine import Isa

MARK = "Written by netweld export."
_ENTRY_POINTS = ("open", "run", "close")


class Status(IntEnum):
    """Programs are compiled against these numbers."""

    OK = 0
    ERROR_ARGUMENT = 1
    ERROR_CPU = 2
    ERROR_MEMORY = 3
    ERROR_FILE = 4
    ERROR_NOT_WEIGHTS = 5
    ERROR_WRONG_WEIGHTS = 6
    ERROR_DAMAGED_WEIGHTS = 7
    ERROR_INDEX = 8


def _bits(*numbers: int) -> int:
    return sum(1 << number for number in numbers)


# By leaf, the bits that CPUID must set in EBX (from 32 up) and ECX; then the register state that
# the system must save. They are the levels x86-64-v3 and x86-64-v4.
_BASIC = {1: _bits(0, 9, 12, 13, 19, 20, 22, 23, 26, 27, 28, 29), 0x80000001: _bits(0, 5)}
_X86_NEEDS = {
    "avx2": (_BASIC | {7: _bits(3, 5, 8) << 32}, _bits(1, 2)),
    "avx512": (_BASIC | {7: _bits(3, 5, 8, 16, 17, 28, 30, 31) << 32}, _bits(1, 2, 5, 6, 7)),
}


def library_files(name: str, plan: Plan, kernels: Iterable[str], isa: Isa) -> dict[str, Content]:
    """By file name. No text from the model reaches a template except through `c_string`."""
    header = weights_header(plan.weights)
    templates = Environment(
        loader=PackageLoader("netweld.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["c_string"] = c_string
    templates.globals.update(
        name=name,
        NAME=name.upper(),
        plan=plan,
        isa=isa,
        mark=MARK,
        status=Status,
        header=header,
        bases=program,
        multiplier=checksum.MULTIPLIER,
        max_threads=MAX_THREADS,
        x86_needs=_X86_NEEDS.get(isa.name),
    )

    def filled(template: str) -> str:
        return templates.get_template(f"{template}.jinja").render()

    def write_weights(file: BinaryIO) -> None:
        file.write(header)
        file.write(plan.weights.data)

    public = {f"{name}_{entry}" for entry in _ENTRY_POINTS}
    return {
        f"{name}.weights": write_weights,
        f"{name}.o": _linked([filled("library.ll"), pool_module(isa), *kernels], public, isa),
        f"{name}.h": filled("library.h"),
        "example.c": filled("example.c"),
        "Makefile": filled("Makefile"),
    }


def _linked(texts: list[str], public: set[str], isa: Isa) -> bytes:
    """All else is local, so that two exports link into one program."""
    context, blank = llvm.create_context(), parse("", isa)
    library = llvm.parse_assembly("", context)
    for text in texts:
        library.link_in(llvm.parse_assembly(text, context))
    library.triple, library.data_layout = blank.triple, blank.data_layout
    for function in library.functions:
        if not function.is_declaration and function.name not in public:
            function.linkage = "internal"
    with library:  # it must go before its context
        return emit_object(library, isa)
