"""The whole program: stages of native calls, with whatever needs Python between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from netweld.dims import Constraint, Size
from netweld.program.kernels import Kernel
from netweld.program.view import Shape, View

# A call finds its memory through a table of base addresses. A stage's own arrays follow these.
STATUS_BASE, WEIGHTS_BASE, ARENA_BASE, FIRST_ARRAY_BASE = range(4)

# Scratch memory starts with a word that names what it holds, reset to -1 before each step.
SCRATCH_HEADER_BYTES = 64


@dataclass(frozen=True)
class Buffer:
    """`home` is `weights`, `arena`, or `array` for what outlives one native call.

    A buffer with a `parent` is the part of it from `start` on; for weights, `start` is the place
    among them. Sizes are in bytes. `block_step` is the stride of its blocks, if it has any.
    """

    size: Size
    home: str
    parent: int | None = None
    start: Size = 0
    block_step: Size = 0


@dataclass(frozen=True)
class Address:
    buffer: int
    offset: Size


@dataclass(frozen=True)
class Call:
    """A generated kernel with its arguments."""

    symbol: str
    arguments: tuple[Size | Address, ...]
    tasks: Size
    scratch: Size


@dataclass
class Step:
    """Code generation turns the `Kernel` into a `Call`. It is skipped where `chosen` is 0."""

    op: str
    algorithm: str
    origins: tuple[str, ...]
    flops: Size
    cycles: Size
    work: Kernel | Call
    chosen: Size = 1


@dataclass(frozen=True)
class Port:
    """A value as Python sees it. Without a view, it is whatever object the buffer holds."""

    name: str
    dtype: str | None
    shape: Shape | None
    buffer: int
    view: View | None


@dataclass(frozen=True)
class Table:
    """A small tensor that a function of `tables.py` computes from sizes."""

    function: str
    arguments: tuple[Size | float | str, ...]


@dataclass(frozen=True)
class Operator:
    """A serialized ONNX node, for the reference evaluator."""

    node: bytes
    opsets: dict[str, int]


@dataclass
class Block:
    stages: list["Stage"]
    results: list[Port]


@dataclass(frozen=True)
class Branch:
    chosen: Block
    otherwise: Block


@dataclass
class HostStep:
    """Work done in Python. Symbols first seen in its outputs' shapes take their values there."""

    op: str
    label: str
    origins: tuple[str, ...]
    work: Table | Operator | Branch
    inputs: list[Port]
    outputs: list[Port | None]
    at_binding: bool = False


@dataclass(frozen=True)
class Guard:
    """`size` must be zero or, unless `exact`, positive; `message` says what is wrong otherwise."""

    size: Size
    exact: bool
    message: str


@dataclass
class Stage:
    """What is `prepared` once per set of sizes; then one native call and one host step."""

    prepared: list[Guard | HostStep] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    host: HostStep | None = None
    allocates: list[int] = field(default_factory=list)
    releases: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Signature:
    """An input or output as callers are told of it."""

    name: str
    type: str
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class Batch:
    """Every input and output starts with `symbol`, and a run takes `most` samples at a time."""

    symbol: str
    most: Size


@dataclass
class Program:
    """Runs on inputs that meet `constraints`, and is right where `assumptions` hold too."""

    inputs: list[Port]
    body: Block
    buffers: list[Buffer]
    constraints: list[Constraint]
    assumptions: list[Constraint]
    op_counts: dict[str, int]
    numpy_ops: dict[str, int]
    input_signatures: list[Signature] = field(default_factory=list)
    output_signatures: list[Signature] = field(default_factory=list)
    overridable: list[Signature] = field(default_factory=list)
    batch: Batch | None = None

    def stages(self) -> Iterator[Stage]:
        """Every stage, those inside branches too."""
        pending = [self.body]
        while pending:
            for stage in pending.pop().stages:
                yield stage
                if stage.host and isinstance(stage.host.work, Branch):
                    pending += (stage.host.work.chosen, stage.host.work.otherwise)
