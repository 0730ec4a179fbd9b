"""Fills the templates, and links the entry points, the runtime and the kernels into one object."""

from dataclasses import replace
from typing import BinaryIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from netweld.codegen.features import able_module
from netweld.codegen.runtime import emit_runtime
from netweld.codegen.runtime.routine import Module
from netweld.codegen.target import emit_object
from netweld.export.library import Library
from netweld.export.names import c_string
from netweld.export.opening import emit_opening
from netweld.export.running import emit_running
from netweld.export.status import Error
from netweld.export.weights import weights_header
from netweld.files import Content
from netweld.process.llvm import llvm
from netweld.program.machine import SYSTEMS, Isa, generic_isa

MARK = "Written by netweld export."


def library_files(name: str, library: Library, isa: Isa) -> dict[str, Content]:
    """By file name. No text from the model reaches a template except through `c_string`."""
    header = weights_header(library.weights)
    templates = Environment(
        loader=PackageLoader("netweld.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["c_string"] = c_string
    facts = {"library": library, "isa": isa, "mark": MARK, "status": Error}
    facts |= {"system": SYSTEMS[isa.system].title, "libraries": SYSTEMS[isa.system].libraries}
    templates.globals.update(facts, name=name, NAME=name.upper())

    def filled(template: str) -> str:
        return templates.get_template(f"{template}.jinja").render()

    def write_weights(file: BinaryIO) -> None:
        file.write(header)
        file.write(library.weights.data)

    # Some of these functions run before the CPU is known to have the kernels' instructions.
    baseline = replace(generic_isa(isa.architecture), system=isa.system)
    module = Module(baseline, f'"target-cpu"="{baseline.cpu}" "target-features"=""')
    emit_runtime(module)
    emit_opening(module, name, header, library.weights.nbytes)
    emit_running(module, name, library)
    return {
        f"{name}.weights": write_weights,
        f"{name}.o": _linked([module.text(), able_module(isa), *library.kernels], name, isa),
        f"{name}.h": filled("library.h"),
        "example.c": filled("example.c"),
        "Makefile": filled("Makefile"),
    }


def _linked(texts: list[str], name: str, isa: Isa) -> bytes:
    """All else is local, so that two exports link into one program."""
    context = llvm.create_context()
    library = llvm.parse_assembly("", context)
    for text in texts:
        library.link_in(llvm.parse_assembly(text, context))
    for function in library.functions:
        if not function.is_declaration and not function.name.startswith(name):
            function.linkage = "internal"
    with library:  # it must go before its context
        return emit_object(library, isa, is_linked=True)
