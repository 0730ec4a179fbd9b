"""An artifact, made ready to run. What only some runs need is imported when one does."""

from functools import partial

from netweld.pipeline import postponed
from netweld.process.imports import import_onnx_ir
from netweld.program.machine import Machine
from netweld.program.script import Operator
from netweld.runtime import cores
from netweld.runtime.executable import Artifact, Executable
from netweld.runtime.numpy_steps import HostFunction


def executable_of(artifact: Artifact, machine: Machine) -> Executable:
    supply = partial(postponed.supply, machine)
    return Executable(artifact, machine.threads, cores.usable_cores(), _load_operator, supply)


def _load_operator(operator: Operator) -> HostFunction:
    import_onnx_ir()
    import onnx

    from netweld import evaluate

    return evaluate.Operator(onnx.NodeProto.FromString(operator.node), operator.opsets).run
