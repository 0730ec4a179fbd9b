"""Turns the statements of a program into instructions."""

from collections.abc import Container
from dataclasses import dataclass
from functools import singledispatchmethod

from netweld.codegen.builder.function import Address
from netweld.codegen.emit import Emitter, Invocation
from netweld.codegen.script.arena import in_whole_lines, plan_arena
from netweld.codegen.script.writer import Writer
from netweld.dims import Size, evaluate, symbol_name, symbols
from netweld.errors import UnsupportedError
from netweld.limits import MAX_TENSOR_BYTES
from netweld.program import program as statements
from netweld.program.arrays import LINE_BYTES
from netweld.program.program import Guard, Port, Program, Reserve, Stage, Statement, Step, nested
from netweld.program.script import (
    Assumptions,
    Holder,
    KernelStep,
    Need,
    Needs,
    NumpyStep,
    Opcode,
    Outputs,
    Refusal,
    Script,
    Slot,
    Status,
    Transfer,
)
from netweld.program.view import ITEM_BYTES, Shape, View

_MAX_TASKS = 2**31 - 1
_TYPICAL_LENGTH = 256


@dataclass(frozen=True)
class Footprint:
    """The bytes of an arena and of one thread's scratch memory, where no size is open."""

    arena: int
    scratch: int


@dataclass(frozen=True)
class Ready:
    """The kernels, and the number of packs, that are there from the start. A run asks for more."""

    kernels: Container[int]
    packs: int


class Assembler:
    def __init__(
        self, program: Program, emitter: Emitter, *, threaded: bool, ready: Ready | None = None
    ) -> None:
        self.program, self.emitter, self.threaded, self.ready = program, emitter, threaded, ready
        self.writer = writer = Writer()
        self.footprint: Footprint | None = Footprint(0, 0)
        self._brought: dict[int, int] = {}
        self._inputs = list(map(self._arrival, program.inputs))
        self._first_pack = writer.slots(self._count("weights"))
        # The arena's holder comes last.
        holders = max(self._count("holder"), len(program.outputs)) + 1
        self._first_holder = writer.slots(holders * len(Holder))
        self._arena = self._holder(holders - 1)
        writer.frame[Slot.FIRST_HOLDER], writer.frame[Slot.HOLDERS] = self._first_holder, holders
        self._results = writer.slots(sum(1 + len(port.shape or ()) for port in program.outputs))

    def _count(self, home: str) -> int:
        return max((b.number for b in self.program.buffers if b.home == home), default=0) + 1

    def _holder(self, number: int) -> int:
        return self._first_holder + number * len(Holder)

    def script(self, query: tuple[list[Statement], list[Shape]] | None = None) -> Script:
        """A `query` is a second way through, which gives other shapes and no results."""
        writer, start = self.writer, None
        with writer.scope():
            self.block(self.program.body)
            outputs = self._finish([port.shape or () for port in self.program.outputs], whole=True)
        if query:
            start = writer.position
            self.block(query[0])
            self._finish(query[1], whole=False)
        return Script(
            writer.code.tobytes(),
            writer.frame.tobytes(),
            list(self.emitter.modules),
            self._inputs,
            outputs,
            self._first_pack,
            self._first_holder,
            {name: int(slot) for name, slot in writer.variables.items()},
            writer.notes,
            start,
        )

    def _finish(self, shapes: list[Shape], *, whole: bool) -> list[Transfer]:
        """The outputs lie in a row, for one read."""
        writer, slot, transfers = self.writer, self._results, []
        for port, shape in zip(self.program.outputs, shapes, strict=True):
            transfers.append(self._transfer(port, slot))
            address = self._address(port.view) if port.view and whole else writer.constant(0)
            for source in (address, *map(writer.size, shape)):
                writer.emit(Opcode.MOVE, slot, source)
                slot += 1
        writer.emit(Opcode.FINISH)
        return transfers

    def _transfer(self, port: Port, slot: int) -> Transfer:
        buffer, rank = self.program.buffers[port.buffer], port.shape
        return Transfer(
            port.name,
            port.dtype,
            port.view.dtype if port.view else None,
            None if rank is None else len(rank),
            slot,
            buffer.number,
            buffer.home == "weights",
        )

    def _arrival(self, port: Port) -> Transfer:
        slot = self._brought[port.buffer] = self.writer.slots(1 + len(port.shape or ()))
        for place, size in enumerate(port.shape or (), slot + 1):
            self.writer.variables[symbol_name(size) or ""] = place
        return self._transfer(port, slot)

    def _departure(self, port: Port) -> Transfer:
        writer = self.writer
        address = self._address(port.view) if port.view else writer.constant(0)
        return self._transfer(port, writer.record([address, *map(writer.size, port.shape or ())]))

    def _locate(self, address: Address, places: dict[int, int]) -> tuple[int, int]:
        """The slot of a base address, and the slot of an offset from it."""
        writer, buffer = self.writer, self.program.buffers[address.buffer]
        offset = writer.size(buffer.start + address.offset)
        if buffer.home == "arena":
            return self._arena, writer.compute(Opcode.ADD, places[buffer.number], offset)
        if buffer.home == "brought":
            return self._brought[address.buffer], offset
        if buffer.home == "generator":
            return Slot.GENERATOR, offset
        if buffer.home == "weights":
            return self._first_pack + buffer.number, offset
        return self._holder(buffer.number), offset

    def _address(self, view: View) -> int:
        base, offset = self._locate(Address(view.buffer, view.offset * ITEM_BYTES[view.dtype]), {})
        self.writer.emit(Opcode.ADD, address := self.writer.slots(), base, offset)
        return address

    def _bytes(self, slot: int) -> int:
        limit = f" bytes; the limit is {MAX_TENSOR_BYTES:,}"
        self._limit(slot, MAX_TENSOR_BYTES, "a tensor would take ", slot, limit)
        return slot

    def _limit(self, slot: int, most: int, *message: str | int) -> None:
        """What no run could pass is refused now."""
        number = self.writer.constants.get(slot, 0)
        if number > most and self.writer.always_runs:
            raise UnsupportedError("".join(f"{number:,}" if p == slot else f"{p}" for p in message))
        self.writer.check(slot, most, Status.TOO_LARGE, Refusal(message))

    def block(self, block: list[Statement]) -> None:
        for statement in block:
            self._statement(statement)

    @singledispatchmethod
    def _statement(self, statement: object) -> None:
        raise NotImplementedError(type(statement))

    @_statement.register
    def _assign(self, assign: statements.Assign) -> None:
        values = {name: self.writer.size(size) for name, size in assign.values.items()}
        for name, slot in values.items():
            self.writer.emit(Opcode.MOVE, self.writer.variable(name), slot)

    @_statement.register
    def _measure(self, measure: statements.Measure) -> None:
        address, size = self._address(measure.view), ITEM_BYTES[measure.view.dtype]
        self.writer.emit(Opcode.LOAD, self.writer.variable(measure.symbol), address, size)

    @_statement.register
    def _assume(self, assume: statements.Assume) -> None:
        writer = self.writer
        slots = {str(each): writer.violation(each) for each in assume.constraints}
        total = writer.combine(Opcode.MAX, [writer.constant(0), *slots.values()])
        writer.check(total, 0, Status.WRONG_ASSUMPTION, Assumptions(slots))

    @_statement.register
    def _swap(self, swap: statements.Swap) -> None:
        numbers = (self.program.buffers[buffer].number for buffer in (swap.first, swap.second))
        self.writer.emit(Opcode.SWAP, *map(self._holder, numbers))

    @_statement.register
    def _host_step(self, step: statements.HostStep) -> None:
        inputs = list(map(self._departure, step.inputs))
        outputs = [self._arrival(port) if port else None for port in step.outputs]
        note = NumpyStep(step.op, step.origins, step.operator, inputs, outputs)
        self.writer.emit(Opcode.STOP, Status.PAUSED_FOR_NUMPY, note=note)

    @_statement.register(statements.Branch)
    def _branch(self, branch: statements.Branch[Statement]) -> None:
        writer = self.writer
        holds = writer.is_nonzero(writer.size(branch.condition))
        fails = writer.compute(Opcode.SUBTRACT, writer.constant(1), holds)
        for condition, block in ((holds, branch.chosen), (fails, branch.otherwise)):
            with writer.skippable(condition):
                self.block(block)
            writer.forget(_changed(block))

    @_statement.register(statements.Loop)
    def _loop(self, loop: statements.Loop[Statement]) -> None:
        writer, changed = self.writer, _changed(loop.body)
        writer.forget(changed)
        top = writer.position
        with writer.skippable(writer.size(loop.condition)):
            self.block(loop.body)
            writer.emit(Opcode.JUMP, writer.constant(0), top)
        writer.forget(changed)

    @_statement.register
    def _stage(self, stage: Stage) -> None:
        for guard in stage.guards:
            self._guard(guard)
        self._reserve(stage.reserves)
        calls = [(step, self.emitter.invocation(step.kernel)) for step in stage.steps]
        if calls:
            places = self._lay_out([call for _, call in calls])
            if self.ready:
                self._ask_for_parts(calls, self.ready)
            for step, call in calls:
                self._call(step, call, places)

    def _ask_for_parts(self, calls: list[tuple[Step, Invocation]], ready: Ready) -> None:
        writer, needs = self.writer, []
        for step, call in calls:
            buffers = (self.program.buffers[address.buffer] for address in call.addresses)
            packs = {buffer.number for buffer in buffers if buffer.home == "weights"}
            constants = sorted(number - ready.packs for number in packs if number >= ready.packs)
            if constants or call.kernel not in ready.kernels:
                lacks, runs = writer.record([writer.constant(1)]), writer.size(step.chosen)
                wanted = writer.compute(Opcode.MULTIPLY, writer.is_nonzero(runs), lacks)
                needs.append(Need(wanted, lacks, call.kernel, constants))
        if needs:
            with writer.skippable(writer.combine(Opcode.MAX, (each.wanted for each in needs))):
                writer.emit(Opcode.STOP, Status.PAUSED_FOR_PARTS, note=Needs(needs))

    def _guard(self, guard: Guard) -> None:
        writer = self.writer
        message = tuple(p if isinstance(p, str) else writer.size(p) for p in guard.message)
        writer.check(writer.violation(guard.condition), 0, Status.WRONG_SIZE, Refusal(message))

    def _reserve(self, reserves: list[Reserve]) -> None:
        writer = self.writer
        numbers = [self.program.buffers[reserve.buffer].number for reserve in reserves]
        sizes = [self._bytes(writer.size(reserve.size)) for reserve in reserves]
        outputs = [
            (self._holder(number), size)
            for number, size in zip(numbers, sizes, strict=True)
            if number < len(self.program.outputs)
        ]
        if outputs:
            writer.emit(Opcode.STOP, Status.PAUSED_FOR_OUTPUTS, note=Outputs(outputs))
        for reserve, number, size in zip(reserves, numbers, sizes, strict=True):
            writer.emit(Opcode.RESERVE, self._holder(number), size, writer.size(reserve.kept))

    def _lay_out(self, calls: list[Invocation]) -> dict[int, int]:
        """Reserves the arena, with scratch memory after it. Gives the slots of the offsets."""
        writer, buffers = self.writer, self.program.buffers
        touched = [[buffers[a.buffer] for a in call.addresses] for call in calls]
        uses = [[b.number for b in step if b.home == "arena"] for step in touched]
        roots = {number: buffers[number] for step in uses for number in step}
        places, end = plan_arena(
            writer,
            uses,
            {number: self._bytes(writer.size(root.size)) for number, root in roots.items()},
            {number: self._typical(root.size) for number, root in roots.items()},
            {n: root.block_step or root.size for n, root in roots.items() if self.threaded},
        )
        needs = dict.fromkeys([LINE_BYTES, *(call.scratch for call in calls)])
        scratch = writer.combine(Opcode.MAX, [self._bytes(writer.size(size)) for size in needs])
        # An idle line between two threads' scratch memory keeps their prefetchers apart.
        idle = writer.constant(LINE_BYTES)
        stride = writer.compute(Opcode.ADD, in_whole_lines(writer, scratch), idle)
        last = writer.compute(Opcode.SUBTRACT, self._bytes(end), idle)
        total = writer.compute(
            Opcode.ADD, last, writer.compute(Opcode.MULTIPLY, stride, Slot.THREADS)
        )
        writer.emit(Opcode.RESERVE, self._arena, total, writer.constant(0))
        writer.emit(Opcode.ADD, Slot.SCRATCH, self._arena, end)
        writer.emit(Opcode.MOVE, Slot.SCRATCH_STRIDE, stride)
        self._widen_footprint(writer.constants.get(end), writer.constants.get(stride))
        return places

    def _widen_footprint(self, arena: int | None, scratch: int | None) -> None:
        if (before := self.footprint) is None or arena is None or scratch is None:
            self.footprint = None
        else:
            self.footprint = Footprint(max(before.arena, arena), max(before.scratch, scratch))

    def _typical(self, size: Size) -> int:
        lengths = dict.fromkeys(symbols(size), _TYPICAL_LENGTH)
        return max(evaluate(size, lengths | self.program.expected), 1)

    def _call(self, step: Step, call: Invocation, places: dict[int, int]) -> None:
        writer = self.writer
        tasks = writer.compute(Opcode.MAX, writer.size(call.tasks), writer.constant(0))
        too_large = f"{step.op} from {', '.join(map(repr, step.origins[:1]))} is too large to run"
        self._limit(tasks, _MAX_TASKS, too_large)
        tasks = writer.compute(Opcode.MULTIPLY, tasks, writer.is_nonzero(writer.size(step.chosen)))
        words = [writer.constant(call.kernel), tasks, writer.size(step.cycles)]
        for argument in call.arguments:
            if isinstance(argument, Address):
                base, offset = self._locate(argument, places)
                words += [writer.constant(base), offset]
            else:
                words.append(writer.size(argument))
        note = KernelStep(step.op, step.algorithm, step.origins, step.flops)
        writer.emit(Opcode.CALL, writer.record(words), note=note)


def _changed(block: list[Statement]) -> set[str]:
    """The symbols that are given a value again and again, or only on some runs."""
    return {
        name
        for statement in nested(block)
        if isinstance(statement, statements.Assign)
        for name in statement.values
    }
