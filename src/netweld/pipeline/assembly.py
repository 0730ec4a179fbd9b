"""From a program to a session's script and object code, with compiling begun early."""

import zlib
from collections.abc import Callable
from typing import Self

from netweld.codegen.emit import Emitter
from netweld.codegen.runtime import runtime_module
from netweld.codegen.script.assembler import Assembler, Ready
from netweld.codegen.target import compile_object
from netweld.pipeline.cache import kernels
from netweld.pipeline.compilers import Compilers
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
        self._needed: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._compilers.__exit__()

    def needs(self, step: Step) -> None:
        number = self._emitter.invocation(step.kernel).kernel
        if number not in self._needed:
            self._needed.add(number)
            self._compilers.add(list(self._emitter.modules.values())[number])

    def finish(
        self,
        interface: Interface,
        program: Program,
        weights: Weights,
        progress: Callable[[str], None],
    ) -> Artifact:
        machine, ready = self._machine, Ready(self._needed, len(weights.packs))
        assembler = Assembler(program, self._emitter, threaded=machine.threads > 1, ready=ready)
        script, runtime = assembler.script(), _runtime(machine)
        texts = dict(enumerate(self._emitter.modules.values()))
        later = {n: zlib.compress(t.encode(), 1) for n, t in texts.items() if n not in self._needed}
        objects = self._compilers.finish(progress)
        compiled = [objects[text] for number, text in texts.items() if number not in later]
        return Artifact(interface, script, weights, compiled, runtime, later)


def _runtime(machine: Machine) -> bytes:
    isa = generic_isa(machine.isa.architecture)
    text = runtime_module(isa)
    if (code := kernels.load(text, isa)) is None:
        kernels.save(text, isa, code := compile_object(text, isa))
    return code
