"""Runs instructions on the native runtime, without a model."""

from array import array

from netweld.codegen.runtime import runtime_module
from netweld.codegen.script.writer import Writer
from netweld.codegen.target import compile_object
from netweld.program.script import Opcode, Slot, Status
from netweld.runtime.host import runnable_isa
from netweld.runtime.native import Frame, process_runtime


def writer_with(names):
    writer = Writer()
    for name in names:
        writer.variable(name)
    return writer


def follow(writer, sizes):
    """The slots after a run with these values of the symbols, or None if it overflows."""
    isa = runnable_isa("generic")
    runtime = process_runtime(compile_object(runtime_module(isa), isa))
    code = writer.code + array("i", [Opcode.FINISH, 0, 0, 0])
    frame = Frame(writer.frame.tobytes(), runtime)
    frame.slots[Slot.CODE] = code.buffer_info()[0]
    for name, size in sizes.items():
        frame.slots[writer.variables[name]] = size
    status = runtime.run(frame.address)
    assert status in (Status.DONE, Status.TOO_LARGE)
    return frame.slots if status == Status.DONE else None
