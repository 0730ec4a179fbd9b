"""The native runtime, which sessions and exports share: it runs a script, on a team of threads."""

from functools import cache

from netweld.codegen.runtime.holders import emit_holders
from netweld.codegen.runtime.routine import Module
from netweld.codegen.runtime.team import emit_team
from netweld.codegen.runtime.walker import emit_walker
from netweld.program.machine import Isa


def emit_runtime(module: Module) -> None:
    emit_team(module)
    emit_holders(module)
    emit_walker(module)


@cache
def runtime_module(isa: Isa) -> str:
    module = Module(isa)
    emit_runtime(module)
    return module.text()
