"""`netweld_run`: follows a frame's script until it ends, fails, or pauses for its caller."""

from collections.abc import Callable
from functools import partial

from netweld.codegen.builder.values import Index, Int, Value
from netweld.codegen.runtime.routine import Module, Routine
from netweld.program.script import (
    INSTRUCTION_WORDS,
    NO_TEAM,
    TEAM_NOT_ASKED,
    Call,
    Holder,
    Opcode,
    Slot,
    Status,
)

# Less work than this does not repay handing it to another core.
CYCLES_PER_THREAD = 6000
# So that a loop without any work in it pauses too.
_CYCLES_PER_JUMP = 100


class _Instruction:
    """The one being followed. `state` has the number of the next, and the cycles left."""

    def __init__(self, r: Routine, frame: Value, code: Value, state: Value, number: Index) -> None:
        self.r, self.frame, self.state, self.number = r, frame, state, number
        self.opcode, *self.operands = (
            r.index(r.convert("zext", r.load(address, "int32", vector=False), "int64"))
            for word in range(INSTRUCTION_WORDS)
            for address in [r.advance(code, number * INSTRUCTION_WORDS + word, "int32")]
        )

    def read(self, operand: int) -> Index:
        return self.r.word(self.frame, self.operands[operand])

    def record(self, operand: int) -> Value:
        return self.r.at(self.frame, self.operands[operand])

    def write(self, result: Int | Value) -> None:
        self.r.put(self.frame, self.operands[0], result)

    def stop(self, status: Int, *, again: bool = False) -> None:
        following = self.number if again else self.r.word(self.state)
        self.r.put(self.frame, Slot.NEXT, following)
        self.r.give(status)

    def stop_if(self, condition: Value | bool, status: Int, *, again: bool = False) -> None:
        with self.r.when(condition):
            self.stop(status, again=again)

    def spend(self, cycles: Int) -> None:
        left = self.r.word(self.state, 1) - cycles
        self.r.put(self.state, 1, left)
        self.stop_if(self.r.less(left, 1), Status.PAUSED_FOR_TIME)


def _move(r: Routine, i: _Instruction) -> None:
    """An argument that is as it was stays in the other cores' caches."""
    new = i.read(1)
    with r.when(r.unequal(i.read(0), new)):
        i.write(new)


def _checked(operation: str, r: Routine, i: _Instruction) -> None:
    operands = [r.value(i.read(1)), r.value(i.read(2))]
    pair = r.emit(
        r.call_text("{i64, i1}", f"llvm.{operation}.with.overflow.i64", operands), "int64"
    )
    i.stop_if(r.emit(f"extractvalue {{i64, i1}} {pair.ref}, 1", "bool"), Status.TOO_LARGE)
    i.write(r.emit(f"extractvalue {{i64, i1}} {pair.ref}, 0", "int64"))


def _divide(r: Routine, i: _Instruction) -> None:
    numerator, divisor = i.read(1), i.read(2)
    traps = r.every([r.equal(numerator, -(2**63)), r.equal(divisor, -1)])
    i.stop_if(traps, Status.TOO_LARGE)
    by_zero = r.equal(divisor, 0)
    safe = r.value(r.choose(by_zero, 1, divisor))
    quotient = r.index(r.emit(f"sdiv {r.value(numerator)}, {safe.ref}", "int64"))
    rest = numerator - quotient * r.index(safe)
    rounded_up = r.every([r.unequal(rest, 0), r.less(r.integer("xor", rest, divisor), 0)])
    i.write(r.choose(by_zero, 0, r.choose(rounded_up, quotient - 1, quotient)))


def _float(r: Routine, i: _Instruction, operand: int) -> Value:
    return r.load(i.record(operand), vector=False)


def _float_operation(instruction: str, r: Routine, i: _Instruction) -> None:
    r.store(i.record(0), r.op(instruction, _float(r, i, 1), _float(r, i, 2)))


def _float_function(name: str, r: Routine, i: _Instruction) -> None:
    r.store(i.record(0), r.intrinsic(name, _float(r, i, 1)))


def _to_integer(r: Routine, i: _Instruction) -> None:
    number = _float(r, i, 1)
    is_finite = r.compare("olt", r.intrinsic("fabs", number), float("inf"))
    i.write(r.pick(is_finite, r.result("int64", "llvm.fptosi.sat.i64.f32", number), r.value(0)))


def _load(r: Routine, i: _Instruction) -> None:
    address = r.pointer(i.frame, i.operands[1])
    for size in r.cases(r.value(i.operands[2]), (1, 4, 8)):
        number = r.load(address, {1: "uint8", 4: "int32", 8: "int64"}[size], vector=False)
        i.write(
            number if size == 8 else r.convert("zext" if size == 1 else "sext", number, "int64")
        )


def _check(r: Routine, i: _Instruction) -> None:
    i.stop_if(r.compare("ugt", r.value(i.read(0)), r.value(i.read(1))), i.operands[2])


def _jump(r: Routine, i: _Instruction) -> None:
    with r.when(r.equal(i.read(0), 0)):
        r.put(i.state, 0, i.operands[1])
        with r.when(r.less(i.operands[1], i.number)):
            i.spend(_CYCLES_PER_JUMP)


def _reserve(r: Routine, i: _Instruction) -> None:
    reserved = r.result("bool", "reserve", i.record(0), i.read(1), i.read(2))
    i.stop_if(r.negated(reserved), Status.NO_MEMORY)


def _swap(r: Routine, i: _Instruction) -> None:
    for word in Holder:
        first, second = r.word(i.record(0), word), r.word(i.record(1), word)
        r.put(i.record(0), word, second)
        r.put(i.record(1), word, first)


def _call(r: Routine, i: _Instruction) -> None:
    call, frame = i.record(0), i.frame
    tasks, cycles = r.word(call, Call.TASKS), r.word(call, Call.CYCLES)
    with r.when(r.less(0, tasks)):
        kernel = r.pointer(r.pointer(frame, Slot.KERNELS), r.word(call, Call.KERNEL))
        arguments, scratch = r.at(call, Call.ARGUMENTS), r.pointer(frame, Slot.SCRATCH)
        width = r.minimum(tasks, r.maximum(cycles, 0) // CYCLES_PER_THREAD)
        team = r.choose(r.less(1, width), r.word(frame, Slot.TEAM), NO_TEAM)
        i.stop_if(r.equal(team, TEAM_NOT_ASKED), Status.PAUSED_FOR_TEAM, again=True)
        with r.when(r.equal(team, NO_TEAM)):
            r.put(scratch, 0, -1)
            r.call(kernel, arguments, frame, 0, tasks, scratch)
        with r.when(r.unequal(team, NO_TEAM)):
            step = kernel, arguments, frame, scratch, r.word(frame, Slot.SCRATCH_STRIDE)
            r.call("share", r.pointer(frame, Slot.TEAM), width, tasks, *step)
        i.stop_if(r.unequal(r.word(frame, Slot.FAILED), 0), Status.WRONG_INDEX)
        i.spend(r.maximum(cycles, 0))


_ACTIONS: dict[int, Callable[[Routine, _Instruction], None]] = {
    Opcode.MOVE: _move,
    Opcode.ADD: partial(_checked, "sadd"),
    Opcode.SUBTRACT: partial(_checked, "ssub"),
    Opcode.MULTIPLY: partial(_checked, "smul"),
    Opcode.DIVIDE: _divide,
    Opcode.MIN: lambda r, i: i.write(r.minimum(i.read(1), i.read(2))),
    Opcode.MAX: lambda r, i: i.write(r.maximum(i.read(1), i.read(2))),
    Opcode.TO_FLOAT: lambda r, i: r.store(
        i.record(0), r.convert("sitofp", r.value(i.read(1)), "float32")
    ),
    Opcode.FLOAT_ADD: partial(_float_operation, "fadd"),
    Opcode.FLOAT_SUB: partial(_float_operation, "fsub"),
    Opcode.FLOAT_MUL: partial(_float_operation, "fmul"),
    Opcode.FLOAT_DIV: partial(_float_operation, "fdiv"),
    Opcode.FLOAT_SQRT: partial(_float_function, "sqrt"),
    Opcode.FLOAT_FLOOR: partial(_float_function, "floor"),
    Opcode.FLOAT_CEIL: partial(_float_function, "ceil"),
    Opcode.FLOAT_ROUND: partial(_float_function, "rint"),
    Opcode.TO_INTEGER: _to_integer,
    Opcode.LOAD: _load,
    Opcode.CHECK: _check,
    Opcode.STOP: lambda r, i: i.stop(i.operands[0]),
    Opcode.JUMP: _jump,
    Opcode.RESERVE: _reserve,
    Opcode.SWAP: _swap,
    Opcode.CALL: _call,
    Opcode.FINISH: lambda r, i: r.give(r.result("int64", "finish", i.frame)),
}


def emit_walker(module: Module) -> None:
    with module.routine("netweld_run", "pointer", returns="int64") as (r, (frame,)):
        code, state = r.pointer(frame, Slot.CODE), r.words_on_stack(2)
        r.put(state, 0, r.word(frame, Slot.NEXT))
        r.put(state, 1, r.word(frame, Slot.CYCLES_PER_CALL))
        with r.repeat():
            number = r.word(state)
            r.put(state, 0, number + 1)
            instruction = _Instruction(r, frame, code, state, number)
            for opcode in r.cases(r.value(instruction.opcode), _ACTIONS):
                _ACTIONS[opcode](r, instruction)
