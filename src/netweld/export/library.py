"""A program as a C caller sees it: its tensors, its script and its weights."""

from collections import Counter
from dataclasses import dataclass, replace
from math import prod

from netweld.codegen.emit import Emitter
from netweld.codegen.script.assembler import Assembler, Footprint
from netweld.dims import Constraint, product
from netweld.errors import InputError, UnsupportedError
from netweld.export.bounds import query
from netweld.limits import MAX_TENSOR_BYTES
from netweld.program.arrays import Array
from netweld.program.machine import Isa
from netweld.program.program import Guard, HostStep, Port, Program, Stage, nested
from netweld.program.script import Interface, Script, Signature
from netweld.program.view import ITEM_BYTES
from netweld.program.weights import Weights

OPEN = -1


@dataclass(frozen=True)
class Tensor:
    """It is `dtype` in the model, and `storage` in memory."""

    name: str
    dtype: str | None
    storage: str
    shape: list[int]

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.storage]

    @property
    def bytes(self) -> int | None:
        return None if OPEN in self.shape else prod(self.shape) * self.item_bytes


@dataclass(frozen=True)
class Library:
    """`kernels` is LLVM IR. There is a `footprint` if no size is open."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    script: Script
    kernels: list[str]
    weights: Array
    footprint: Footprint | None

    @property
    def is_fixed(self) -> bool:
        return all(tensor.bytes is not None for tensor in (*self.inputs, *self.outputs))


def library_of(interface: Interface, program: Program, weights: Weights, isa: Isa) -> Library:
    inputs = list(map(_tensor, interface.inputs, program.inputs))
    refuse_numpy(program)
    outputs = list(map(_tensor, interface.outputs, program.outputs))
    program = replace(program, body=[_within_limits(program.inputs), *program.body])
    emitter = Emitter(isa)
    assembler = Assembler(program, emitter, threaded=True)
    script = assembler.script(query(program.body, [port.shape or () for port in program.outputs]))
    (pack,) = weights.packs
    kernels = list(dict.fromkeys(text for texts in emitter.modules.values() for text in texts))
    return Library(inputs, outputs, script, kernels, pack.data, assembler.footprint)


def _within_limits(inputs: list[Port]) -> Stage:
    """C may pass any number as a size."""
    guards = []
    for view in filter(None, (port.view for port in inputs)):
        size = product(view.shape) * ITEM_BYTES[view.dtype]
        limits = [Constraint("at_least", each, 0) for each in view.shape]
        guards += [Guard(c, ()) for c in (*limits, Constraint("at_most", size, MAX_TENSOR_BYTES))]
    return Stage(guards)


def refuse_numpy(program: Program) -> None:
    ops = Counter(each.op for each in nested(program.body) if isinstance(each, HostStep))
    if ops:
        names = {op: op or "a value of a type without kernels" for op in ops}
        listed = ", ".join(
            f"{names[op]} ({count})" for op, count in ops.items() if op or len(ops) == 1
        )
        raise UnsupportedError(f"the model cannot be exported: these ops need NumPy: {listed}")


def _tensor(signature: Signature, port: Port) -> Tensor:
    if signature.shape is None and signature.type.startswith("tensor"):
        raise InputError(
            f"{signature.name!r} has no shape, but an export needs its rank: "
            "give an input's with --input-shape"
        )
    if port.view is None or signature.shape is None:
        kind = f"a {port.dtype} tensor" if port.dtype else "no tensor"
        raise UnsupportedError(
            f"the model cannot be exported: {signature.name!r} is {kind}, which no kernel handles"
        )
    shape = [size if isinstance(size, int) else OPEN for size in signature.shape]
    return Tensor(signature.name, port.dtype, port.view.dtype, shape)
