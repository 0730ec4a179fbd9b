"""The exported functions that run a model: each fills a frame, and calls the runtime on it."""

from collections.abc import Iterator
from contextlib import contextmanager

from netweld.codegen.builder.values import Condition, Int, Value, literal
from netweld.codegen.runtime.routine import NULL, Module, Routine, address_of
from netweld.codegen.runtime.systems import system
from netweld.export.library import Library, Tensor
from netweld.export.opening import Model, take_team
from netweld.export.status import Error
from netweld.limits import MAX_TENSOR_BYTES
from netweld.program.script import CYCLES_PER_CALL, NO_TEAM, Holder, Slot, Status

_PAUSES = Status.PAUSED_FOR_OUTPUTS, Status.PAUSED_FOR_TIME
_ERRORS = {
    Status.DONE: Error.OK,
    Status.DONE_IN_EXCESS: Error.OK,
    Status.WRONG_INDEX: Error.ERROR_INDEX,
    Status.NO_MEMORY: Error.ERROR_MEMORY,
}


def _emit_take_frame(module: Module, library: Library) -> None:
    script = library.script
    entries = ", ".join(str(address_of(symbol)) for symbol in script.kernels)
    table = f"@kernels = private constant [{len(script.kernels)} x ptr] [{entries}]"
    declarations = [f"declare void @{symbol}(ptr, ptr, i64, i64, ptr)" for symbol in script.kernels]
    kernels = module.define("kernels", "\n".join([table, *declarations]))
    with module.routine("take_frame", "pointer", returns="pointer") as (r, (model,)):
        spare = r.result("pointer", "trade_frame", model, NULL)
        r.give_if(r.unequal(spare, NULL), spare)
        frame = system(r).allocate(len(script.frame))
        r.give_if(r.equal(frame, NULL), NULL)
        r.call("memcpy", frame, module.constant("frame", script.frame), len(script.frame))
        r.put(frame, Slot.CODE, module.constant("code", script.code))
        r.put(frame, Slot.KERNELS, kernels)
        r.put(frame, Slot.THREADS, r.word(model, Model.THREADS))
        r.put(frame, Slot.GENERATOR, r.at(model, Model.SEED))
        r.put(frame, Slot.CYCLES_PER_CALL, CYCLES_PER_CALL)
        r.put(frame, script.first_pack, r.pointer(model, Model.WEIGHTS))
        r.give(frame)


def _emit_follow(module: Module) -> None:
    """Runs a frame to its end from an instruction, on the model's threads if they are free."""
    with module.routine("follow", "pointer", "pointer", "int64", returns="int64") as (r, given):
        model, frame, start = given
        r.put(frame, Slot.NEXT, start)
        r.put(frame, Slot.FAILED, 0)
        r.put(frame, Slot.TEAM, NO_TEAM)
        team = take_team(r, model)
        with r.when(r.unequal(team, NULL)):
            r.put(frame, Slot.TEAM, team)
        status = [r.value(0)]
        with r.repeat(status) as leave:
            status[0] = r.result("int64", "netweld_run", frame)
            leave(r.every([r.unequal(status[0], pause) for pause in _PAUSES]))
        with r.when(r.unequal(team, NULL)):
            r.put(model, Model.TEAM, team, "release")
        r.give(status[0])


class _Run:
    """The body of one exported function."""

    def __init__(self, r: Routine, library: Library, model: Value) -> None:
        self.r, self.library, self.script, self.model = r, library, library.script, model
        self.refuse(r.equal(model, NULL))

    def refuse(self, condition: Condition) -> None:
        self.r.give_if(condition, Error.ERROR_ARGUMENT)

    def entries(self, table: Value, needed: list[Condition]) -> list[Value]:
        """A table of pointers, of which those that are not needed may be null."""
        r = self.r
        if needed:
            self.refuse(r.equal(table, NULL))
        pointers = [r.pointer(table, number) for number in range(len(needed))]
        for pointer, is_needed in zip(pointers, needed, strict=True):
            self.refuse(r.every([is_needed, r.equal(pointer, NULL)]))
        return pointers

    def shape_entries(self, table: Value, tensors: list[Tensor]) -> list[Value]:
        return self.entries(table, [bool(tensor.shape) for tensor in tensors])

    def input_shapes(self, table: Value) -> list[list[Int]]:
        tensors = self.library.inputs
        return [
            [self.r.word(shape, axis) for axis in range(len(tensor.shape))]
            for shape, tensor in zip(self.shape_entries(table, tensors), tensors, strict=True)
        ]

    @contextmanager
    def framed(self, shapes: list[list[Int]]) -> Iterator[Value]:
        r = self.r
        self.frame = r.result("pointer", "take_frame", self.model)
        r.give_if(r.equal(self.frame, NULL), Error.ERROR_MEMORY)
        for transfer, shape in zip(self.script.inputs, shapes, strict=True):
            for slot, size in enumerate(shape, transfer.slot + 1):
                r.put(self.frame, slot, size)
        yield self.frame
        with r.when(r.equal(self.status, Status.DONE_IN_EXCESS)):
            r.call("free_frame", self.frame)
            r.call("free_spare_frames", self.model)
            r.give(self.error[0])
        r.call("free_frame", r.result("pointer", "trade_frame", self.model, self.frame))
        r.give(self.error[0])

    def follow(self, start: int) -> Value:
        """Gives whether the run has succeeded."""
        r = self.r
        self.status = r.result("int64", "follow", self.model, self.frame, start)
        error = literal(Error.ERROR_SHAPE, "int32")
        for status, meaning in _ERRORS.items():
            error = r.pick(r.equal(self.status, status), literal(meaning, "int32"), error)
        self.error = [error]
        return r.compare("eq", error, Error.OK)

    def report_shapes(self, shapes: list[Value]) -> None:
        for transfer, shape in zip(self.script.outputs, shapes, strict=True):
            for axis in range(transfer.rank or 0):
                self.r.put(shape, axis, self.r.word(self.frame, transfer.slot + 1 + axis))

    def compute(
        self, tables: list[Value], shapes: list[list[Int]], rooms: list[Int], reports: list[Value]
    ) -> None:
        r, script = self.r, self.script
        filled = [r.every([r.less(0, size) for size in shape]) for shape in shapes]
        inputs = self.entries(tables[0], filled)
        outputs = self.entries(tables[1], [r.differs(room, 0) for room in rooms])
        with self.framed(shapes) as frame:
            weights = r.pointer(self.model, Model.WEIGHTS)
            for transfer, data, has_elements in zip(script.inputs, inputs, filled, strict=True):
                r.put(frame, transfer.slot, r.pick(has_elements, data, weights))
            for number, (output, room) in enumerate(zip(outputs, rooms, strict=True)):
                holder = script.first_holder + number * len(Holder)
                r.put(frame, holder + Holder.LENT, r.pick(r.differs(room, 0), output, NULL))
                r.put(frame, holder + Holder.ROOM, room)
            succeeded = self.follow(0)
            with r.when(succeeded, self.error):
                self._deliver(outputs, rooms)
                if reports:
                    self.report_shapes(reports)

    def _deliver(self, outputs: list[Value], rooms: list[Int]) -> None:
        """Copies the results that no kernel has written in place, such as an input passed on."""
        r, places = self.r, zip(outputs, rooms, strict=True)
        for transfer, tensor in zip(self.script.outputs, self.library.outputs, strict=True):
            (output, room), size = next(places), r.value(tensor.item_bytes)
            for axis in range(len(tensor.shape)):
                size = r.op("mul", size, r.value(r.word(self.frame, transfer.slot + 1 + axis)))
            result, fits = (
                r.pointer(self.frame, transfer.slot),
                r.compare("sle", size, r.value(room)),
            )
            with r.when(r.every([fits, r.unequal(result, output)])):
                r.call("memcpy", output, result, size)
            self.error[0] = r.pick(fits, self.error[0], literal(Error.ERROR_SPACE, "int32"))


def emit_running(module: Module, name: str, library: Library) -> None:
    _emit_take_frame(module, library)
    _emit_follow(module)
    if library.is_fixed:
        with module.routine(f"{name}_run", *["pointer"] * 3, returns="int32") as (r, given):
            shapes: list[list[Int]] = [[*tensor.shape] for tensor in library.inputs]
            rooms: list[Int] = [tensor.bytes or 0 for tensor in library.outputs]
            _Run(r, library, given[0]).compute(given[1:], shapes, rooms, [])
        return
    with module.routine(f"{name}_run_shaped", *["pointer"] * 6, returns="int32") as (r, given):
        model, inputs, input_shapes, outputs, output_bytes, output_shapes = given
        run = _Run(r, library, model)
        run.refuse(r.equal(output_bytes, NULL))
        rooms = [
            r.index(r.intrinsic("umin", r.value(r.word(output_bytes, number)), MAX_TENSOR_BYTES))
            for number in range(len(library.outputs))
        ]
        reports = run.shape_entries(output_shapes, library.outputs)
        run.compute([inputs, outputs], run.input_shapes(input_shapes), rooms, reports)
    with module.routine(f"{name}_output_shapes", *["pointer"] * 3, returns="int32") as (r, given):
        run = _Run(r, library, given[0])
        reports = run.shape_entries(given[2], library.outputs)
        with run.framed(run.input_shapes(given[1])), r.when(run.follow(library.script.query or 0)):
            run.report_shapes(reports)
