"""A compiled model as the native runtime reads it, with notes for whoever called the runtime.

The state of a run is a **frame** of 64-bit **slots**. An instruction is four 32-bit numbers: an
opcode and three operands, which name slots unless it says otherwise.
"""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import TypeAlias

from netweld.dims import Size

INSTRUCTION_WORDS = 4
# Any other value of `Slot.TEAM` is a team's address.
TEAM_NOT_ASKED, NO_TEAM = 0, 1
# Python sees Ctrl-C only between native calls, so a run far longer than usual takes several.
CYCLES_PER_CALL = 10**9


class Opcode(IntEnum):
    """Up to `LOAD`, the first operand gets the result. Integers stop the run if they overflow."""

    MOVE = 0
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # rounds down, and gives 0 for a divisor of 0
    MIN = auto()
    MAX = auto()
    TO_FLOAT = auto()
    FLOAT_ADD = auto()
    FLOAT_SUB = auto()
    FLOAT_MUL = auto()
    FLOAT_DIV = auto()
    FLOAT_SQRT = auto()
    FLOAT_FLOOR = auto()
    FLOAT_CEIL = auto()
    FLOAT_ROUND = auto()
    TO_INTEGER = auto()  # 0 unless finite
    LOAD = auto()  # (result, address, the number of bytes itself); one byte has no sign
    CHECK = auto()  # (number, most, a status itself): stops unless 0 <= number <= most
    STOP = auto()  # (a status itself)
    JUMP = auto()  # (condition, an instruction's number itself): jumps if the condition is 0
    RESERVE = auto()  # (holder, bytes, bytes to keep)
    SWAP = auto()  # (holder, holder)
    CALL = auto()  # (call)
    FINISH = auto()


class Status(IntEnum):
    """Why the runtime has returned. After a pause, the next call goes on from there."""

    DONE = 0
    DONE_IN_EXCESS = auto()  # run after run has needed far less memory than the frame holds
    PAUSED_FOR_OUTPUTS = auto()
    PAUSED_FOR_TEAM = auto()
    PAUSED_FOR_NUMPY = auto()
    PAUSED_FOR_TIME = auto()
    PAUSED_FOR_PARTS = auto()
    WRONG_ASSUMPTION = auto()
    WRONG_SIZE = auto()
    WRONG_INDEX = auto()
    TOO_LARGE = auto()
    NO_MEMORY = auto()


class Slot(IntEnum):
    """The start of every frame. The inputs follow, so that one write begins a run."""

    CODE = 0
    KERNELS = auto()  # the address of a table of their addresses
    THREADS = auto()
    FIRST_HOLDER = auto()
    HOLDERS = auto()
    RUNS_IN_EXCESS = auto()
    SCRATCH = auto()
    SCRATCH_STRIDE = auto()
    GENERATOR = auto()  # the address of two words: a seed, and the number of draws
    FAILED = auto()  # set by a kernel that meets a bad index
    CYCLES_PER_CALL = auto()
    TEAM = auto()
    NEXT = auto()  # the number of the instruction to go on with


class Holder(IntEnum):
    """The slots of a piece of memory that grows as needed, and is kept from run to run.

    It uses the `ROOM` bytes that the caller has `LENT` it where they suffice, and else its `OWN`.
    """

    ADDRESS = 0
    OWN = auto()
    CAPACITY = auto()
    USED = auto()
    LENT = auto()
    ROOM = auto()


class Call(IntEnum):
    """The slots of a call of a kernel."""

    KERNEL = 0
    TASKS = auto()
    CYCLES = auto()
    ARGUMENTS = auto()


@dataclass(frozen=True)
class Operator:
    """A serialized ONNX node, for NumPy. One that `is_constant` is computed only once."""

    node: bytes
    opsets: dict[str, int]
    label: str
    is_constant: bool = False


@dataclass(frozen=True)
class Transfer:
    """A dense tensor whose address is in `slot`, followed by its `rank` sizes.

    Kernels read it as `storage`. If they cannot, it is the Python object kept under `key`.
    """

    name: str
    dtype: str | None
    storage: str | None
    rank: int | None
    slot: int
    key: int = -1
    is_constant: bool = False


@dataclass(frozen=True)
class Refusal:
    """The numbers among the parts of the message are slots."""

    message: tuple[str | int, ...]


@dataclass(frozen=True)
class Assumptions:
    """Each with a slot that is 0 if it holds."""

    slots: dict[str, int]


@dataclass(frozen=True)
class Outputs:
    """The holders about to be filled with results, each with the slot of its size."""

    sizes: list[tuple[int, int]]


@dataclass(frozen=True)
class Need:
    """A step's kernel and postponed constants. Its slot `lacks` is 1 until the frame has them."""

    wanted: int
    lacks: int
    kernel: int
    constants: list[int]


@dataclass(frozen=True)
class Needs:
    """Of the steps of a stage. Those whose slot `wanted` is not 0 are about to run."""

    steps: list[Need]


@dataclass(frozen=True)
class KernelStep:
    op: str
    algorithm: str
    origins: tuple[str, ...]
    flops: Size


@dataclass(frozen=True)
class NumpyStep:
    op: str
    origins: tuple[str, ...]
    operator: Operator
    inputs: list[Transfer]
    outputs: list[Transfer | None]


Note: TypeAlias = Refusal | Assumptions | Outputs | Needs | KernelStep | NumpyStep


@dataclass(frozen=True)
class Script:
    """`frame` is how every frame starts out. `notes` go by the number of their instruction.

    The addresses of the packs of weights go in the slots from `first_pack` on. `variables` has
    the slot of each symbol. `query` is where a run begins that only finds the outputs' shapes.
    """

    code: bytes
    frame: bytes
    kernels: list[str]
    inputs: list[Transfer]
    outputs: list[Transfer]
    first_pack: int
    first_holder: int
    variables: dict[str, int]
    notes: dict[int, Note]
    query: int | None = None


@dataclass(frozen=True)
class Signature:
    """An input or output as callers are told of it."""

    name: str
    type: str
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class Interface:
    """What a session says about its model. `namesakes` are (input, axis) that share a name."""

    inputs: list[Signature]
    outputs: list[Signature]
    overridable: list[Signature]
    namesakes: list[list[tuple[str, int]]]
    op_counts: dict[str, int]
    numpy_ops: dict[str, int]
