"""Fills the templates, and links the entry points, the pool and the kernels into one object."""

from collections.abc import Iterable
from enum import IntEnum
from typing import BinaryIO

import llvmlite.binding as llvm
from jinja2 import Environment, PackageLoader, StrictUndefined

from netweld.codegen.features import able_module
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
    )

    def filled(template: str) -> str:
        return templates.get_template(f"{template}.jinja").render()

    def write_weights(file: BinaryIO) -> None:
        file.write(header)
        file.write(plan.weights.data)

    public = {f"{name}_{entry}" for entry in _ENTRY_POINTS}
    runtime = [filled("library.ll"), able_module(isa), pool_module(isa)]
    return {
        f"{name}.weights": write_weights,
        f"{name}.o": _linked([*runtime, *kernels], public, isa),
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
