"""One compiled script, loaded and ready to be run from any number of threads."""

import os
import struct
import time
from array import array
from collections.abc import Callable
from ctypes import addressof, c_char
from dataclasses import dataclass
from typing import Any

import numpy as np

from netweld.dims import evaluate, symbols
from netweld.errors import InputError
from netweld.program import script
from netweld.program.arrays import LINE_BYTES, Array
from netweld.program.script import Holder, KernelStep, NumpyStep, Outputs, Slot, Status
from netweld.program.weights import Weights
from netweld.runtime.feeds import typed
from netweld.runtime.native import Frame, address_of, process_runtime
from netweld.runtime.numpy_steps import NumpySteps, OperatorLoader
from netweld.runtime.postponed import Stock, Supply
from netweld.runtime.results import LARGE_BYTES, block_for
from netweld.runtime.transfers import Objects, as_declared, copied, fetch, send

Observer = Callable[[KernelStep | NumpyStep, float, int], None]
# Memory for results, by its address: an array, and where in it the address is.
_Lent = dict[int, tuple[Array, int]]

# Plain integers, since every run reads them and an enum's members are slow.
_FAILED, _NEXT, _LENT, _ROOM = map(int, (Slot.FAILED, Slot.NEXT, Holder.LENT, Holder.ROOM))
_DONE, _FOR_OUTPUTS = int(Status.DONE), int(Status.PAUSED_FOR_OUTPUTS)
_BYTE, _first_byte = np.dtype(np.uint8), c_char.from_buffer


@dataclass(frozen=True)
class Artifact:
    """All that compiling makes. `runtime` and `kernels` are object code.

    The `postponed` kernels are compressed text, by their number.
    """

    interface: script.Interface
    script: script.Script
    weights: Weights
    kernels: list[bytes]
    runtime: bytes
    postponed: dict[int, bytes]


class OtherFeeds(Exception):
    """The feeds are not just this script's inputs."""


class WrongAssumptions(Exception):
    """The arguments name the assumptions that the feeds' sizes break."""


class WrongSize(Exception):
    """The sizes break a constraint."""


class Executable:
    def __init__(
        self, artifact: Artifact, threads: int, cores: int, load: OperatorLoader, supply: Supply
    ) -> None:
        self.interface, self.script = artifact.interface, artifact.script
        self.weights = artifact.weights
        self.generator = array("q", os.urandom(8) + bytes(8))
        self._threads, self._cores = threads, cores
        self._numpy = NumpySteps(self.weights.packs, load)
        self._runtime = process_runtime(artifact.runtime)
        self.stock = Stock(self.script, artifact.kernels, artifact.postponed, self.weights, supply)
        self._instructions = array("i", self.script.code)
        self._frames: list[Frame] = []
        inputs, outputs = self.script.inputs, self.script.outputs
        self._inputs = [(each.name, _plain_type(each), each.rank, each) for each in inputs]
        self._begin = struct.Struct(f"{len(Slot) - _FAILED + _slots(inputs)}q").pack_into
        self._outputs = [
            (each.slot, each.slot + _slots([each]), np.dtype(each.storage), each)
            for each in outputs
        ]

    def _new_frame(self) -> Frame:
        frame = Frame(self.script.frame, self._runtime)
        slots, tables = frame.slots, (self._instructions, self.stock.kernels, self.generator)
        for slot, table in zip((Slot.CODE, Slot.KERNELS, Slot.GENERATOR), tables, strict=True):
            slots[slot] = table.buffer_info()[0]
        for place, pack in enumerate(self.weights.packs, self.script.first_pack):
            slots[place] = address_of(pack.data)
        slots[Slot.THREADS] = self._threads
        return frame

    def run(self, feeds: dict[str, Any], observe: Observer | None) -> list[Any]:
        """The caller gets memory that no other result refers to."""
        if len(feeds) != len(self._inputs):
            raise OtherFeeds
        words = [0, 0 if observe else script.CYCLES_PER_CALL, script.TEAM_NOT_ASKED, 0]
        objects: Objects = {}
        for name, dtype, rank, transfer in self._inputs:
            if name not in feeds:
                raise OtherFeeds
            given = feeds[name]
            if type(given) is np.ndarray and given.dtype is dtype and given.ndim == rank:
                try:
                    words.append(addressof(_first_byte(given)))  # type: ignore[arg-type]
                    words += given.shape
                    continue
                except (TypeError, ValueError):
                    pass  # it is strided, read-only or empty
            words += send(transfer, typed(transfer, given), objects, f"input {name!r}")
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = self._new_frame()
        status = _DONE
        lent: _Lent = {}
        try:
            self._begin(frame.slots, 8 * _FAILED, *words)
            status = self._follow(frame, lent, objects, observe)
            return self._results(frame.slots, lent, objects)
        finally:
            if status == _DONE:
                self._frames.append(frame)
            else:
                self._frames.clear()

    def _follow(self, frame: Frame, lent: _Lent, objects: Objects, observe: Observer | None) -> int:
        """Goes from pause to pause, and gives how the run has ended."""
        runtime, slots, notes = self._runtime, frame.slots, self.script.notes
        resume, has_asked, team = runtime.run, False, None
        if observe:
            resume = _Stopwatch(self.script, frame, resume, observe)
        try:
            while status := resume(frame.address):
                if status == _FOR_OUTPUTS:
                    _lend(notes[slots[_NEXT] - 1], frame, lent)  # type: ignore[arg-type]
                elif status == Status.PAUSED_FOR_TEAM:
                    has_asked = True
                    team = runtime.borrow(self._threads, self._cores)
                    slots[Slot.TEAM] = team or script.NO_TEAM
                elif status == Status.PAUSED_FOR_NUMPY:
                    self._compute(slots, objects, observe)
                elif status == Status.PAUSED_FOR_PARTS:
                    self.stock.provide(notes[slots[_NEXT] - 1], slots)  # type: ignore[arg-type]
                elif status == Status.DONE_IN_EXCESS:
                    break
                elif status != Status.PAUSED_FOR_TIME:
                    raise _failure(status, notes.get(slots[_NEXT] - 1), slots)
        finally:
            if has_asked:
                runtime.give_back(self._threads, team)
        return int(status)

    def _compute(self, slots: "array[int]", objects: Objects, observe: Observer | None) -> None:
        step, start = self.script.notes[slots[_NEXT] - 1], time.perf_counter()
        assert isinstance(step, NumpyStep)
        self._numpy.compute(step, slots, objects)
        if observe and step.op:
            observe(step, time.perf_counter() - start, 0)

    def _results(self, slots: "array[int]", lent: _Lent, objects: Objects) -> list[Any]:
        results = []
        for first, end, storage, transfer in self._outputs:
            if transfer.storage is None:
                results.append(copied(objects[transfer.key]))
            elif place := lent.pop(slots[first], None):
                result = np.ndarray(slots[first + 1 : end].tolist(), storage, *place)
                results.append(as_declared(transfer, result))
            else:
                results.append(fetch(transfer, slots[first:end].tolist(), objects))
        return results


class _Stopwatch:
    """Resumes a run that pauses after every step, and reports each one's time."""

    def __init__(
        self, followed: script.Script, frame: Frame, run: Callable[[int], int], observe: Observer
    ) -> None:
        self._script, self._slots, self._run, self._observe = followed, frame.slots, run, observe

    def __call__(self, address: int) -> int:
        start = time.perf_counter()
        status = self._run(address)
        seconds, step = time.perf_counter() - start, self._script.notes.get(self._slots[_NEXT] - 1)
        if status == Status.PAUSED_FOR_TIME and isinstance(step, KernelStep):
            variables = self._script.variables
            sizes = {name: self._slots[variables[name]] for name in symbols(step.flops)}
            self._observe(step, seconds, evaluate(step.flops, sizes))
        return status


def _plain_type(transfer: script.Transfer) -> np.dtype[Any] | None:
    """The type of a feed that kernels can read as it is."""
    return (
        np.dtype(transfer.dtype) if transfer.dtype and transfer.dtype == transfer.storage else None
    )


def _slots(transfers: list[script.Transfer]) -> int:
    return sum(1 + (each.rank or 0) for each in transfers)


def _lend(outputs: Outputs, frame: Frame, lent: _Lent) -> None:
    slots, blocks = frame.slots, frame.blocks
    for holder, size in outputs.sizes:
        room = slots[holder + _ROOM] = slots[size]
        if room < LARGE_BYTES:
            blocks.pop(holder, None)
            memory = np.empty(room + LINE_BYTES, _BYTE)
        else:
            memory = block_for(blocks, holder, room + LINE_BYTES)
        start = addressof(_first_byte(memory))  # type: ignore[arg-type]
        skipped = -start % LINE_BYTES
        slots[holder + _LENT] = start + skipped
        lent[start + skipped] = memory, skipped


def _failure(status: int, note: script.Note | None, slots: "array[int]") -> Exception:
    if isinstance(note, script.Assumptions):
        return WrongAssumptions(*(name for name, slot in note.slots.items() if slots[slot]))
    if isinstance(note, script.Refusal):
        number = "{:,}" if status == Status.TOO_LARGE else "{}"
        parts = (
            part if isinstance(part, str) else number.format(slots[part]) for part in note.message
        )
        return (WrongSize if status == Status.WRONG_SIZE else InputError)("".join(parts))
    if isinstance(note, KernelStep):
        nodes = ", ".join(map(repr, note.origins))
        return InputError(f"an index is out of range in {note.op} (from node {nodes})")
    if status == Status.NO_MEMORY:
        return MemoryError("the system has refused to give more")
    return InputError("the sizes of this input lead to a tensor far past the limit")
