"""`compile`: from the cache if it can be, which imports nothing of ONNX; otherwise afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netweld.program.machine import Machine
from netweld.program.program import Operator
from netweld.runtime import host
from netweld.runtime.executable import Artifact, Executable, HostFunction
from netweld.runtime.session import Session, Variant

InputShapes = Mapping[str, Sequence[int | str | None]]


def _load_operator(operator: Operator) -> HostFunction:
    from netweld.pipeline.generate import load_operator

    return load_operator(operator)


@dataclass(frozen=True)
class Recipe:
    source: Any
    threads: int | None
    input_shapes: InputShapes | None
    isa: str | None
    winograd: bool

    def build(self, variant: Variant) -> Executable:
        threads = host.thread_count(self.threads)
        machine = host.host_machine(host.runnable_isa(self.isa), threads)
        return Executable(
            self._generate(machine, variant), threads, host.usable_cores(), _load_operator
        )

    def _generate(self, machine: Machine, variant: Variant) -> Artifact:
        from netweld import formats
        from netweld.pipeline.generate import assemble, generate

        generated = generate(
            formats.load(self.source), machine, self.input_shapes, self.winograd, variant
        )
        return assemble(generated, machine.isa, None)


def compile_model(model, threads, input_shapes, isa, winograd) -> Session:
    return Session(Recipe(model, threads, input_shapes, isa, winograd))
