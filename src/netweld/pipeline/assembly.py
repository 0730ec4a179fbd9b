"""From a program to a session's script and object code, with compiling begun early."""

from collections.abc import Callable
from typing import Self

from netweld.codegen.emit import Emitter
from netweld.codegen.runtime import runtime_module
from netweld.codegen.script.assembler import Assembler, Ready
from netweld.pipeline.compilers import Compilers
from netweld.pipeline.postponed import zipped
from netweld.program.machine import Machine, generic_isa
from netweld.program.program import Program, Step
from netweld.program.script import Interface
from netweld.program.weights import Weights
from netweld.runtime.executable import Artifact

_NODES_FOR_A_HELPER = 64


class Assembly:
    """Kernels that are not `needed` here stay text, until a run has a size that picks them."""

    def __init__(self, machine: Machine, nodes: int = 0) -> None:
        self._machine, self._emitter = machine, Emitter(machine.isa)
        self._compilers = Compilers(machine.isa, machine.threads)
        # It starts while the model is optimized, when its core would be idle.
        self._compilers.hire(int(nodes >= _NODES_FOR_A_HELPER))
        generic = generic_isa(machine.isa.architecture)
        self._runtime = runtime_module(generic)
        self._compilers.add(self._runtime, generic)
        self._needed: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._compilers.__exit__()

    def needs(self, step: Step) -> None:
        number = self._emitter.invocation(step.kernel).kernel
        if number not in self._needed:
            self._needed.add(number)
            for text in list(self._emitter.modules.values())[number]:
                self._compilers.add(text)

    def finish(
        self,
        interface: Interface,
        program: Program,
        weights: Weights,
        progress: Callable[[str], None],
    ) -> Artifact:
        machine, ready = self._machine, Ready(self._needed, len(weights.packs))
        assembler = Assembler(program, self._emitter, threaded=machine.threads > 1, ready=ready)
        script = assembler.script()
        modules = enumerate(self._emitter.modules.values())
        later = {n: zipped(texts) for n, texts in modules if n not in self._needed}
        objects = self._compilers.finish(progress)
        runtime, compiled = objects.pop(self._runtime), list(objects.values())
        return Artifact(interface, script, weights, compiled, runtime, later)
