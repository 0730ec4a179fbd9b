"""Writes instructions, and hands out slots. Constants are folded, and equal work is done once."""

import operator
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce

from netweld.dims import Constraint, Dim, FloatFormula, Size
from netweld.dims.polynomial import Atom
from netweld.errors import UnsupportedError
from netweld.program.script import INSTRUCTION_WORDS, Note, Opcode, Slot, Status

LARGEST = 2**63 - 1

_FOLDS: dict[Opcode, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.SUBTRACT: operator.sub,
    Opcode.MULTIPLY: operator.mul,
    Opcode.DIVIDE: lambda numerator, divisor: numerator // divisor if divisor else 0,
    Opcode.MIN: min,
    Opcode.MAX: max,
}
_NEUTRAL = {Opcode.ADD: 0, Opcode.SUBTRACT: 0, Opcode.MULTIPLY: 1, Opcode.DIVIDE: 1}
_COMMUTATIVE = (Opcode.ADD, Opcode.MULTIPLY, Opcode.MIN, Opcode.MAX)


class Writer:
    """A slot that `compute` or `size` gives keeps its value. A variable's slot may change."""

    def __init__(self) -> None:
        self.code = array("i")
        self.frame = array("q", [0] * len(Slot))
        self.notes: dict[int, Note] = {}
        self.variables: dict[str, int] = {}
        self.constants: dict[int, int] = {}
        self._slots_of_constants: dict[int, int] = {}
        # What has surely been done whenever a run comes this far.
        self._done: dict[tuple[int, ...], int] = {}
        self._sizes: dict[Dim | Atom, int] = {}
        self._read: set[str] = set()
        self.always_runs = True

    @property
    def position(self) -> int:
        return len(self.code) // INSTRUCTION_WORDS

    def emit(self, opcode: Opcode, *operands: int, note: Note | None = None) -> None:
        if note is not None:
            self.notes[self.position] = note
        self.code.extend([opcode, *operands, 0, 0, 0][:INSTRUCTION_WORDS])

    def slots(self, count: int = 1) -> int:
        self.frame.extend([0] * count)
        return len(self.frame) - count

    def constant(self, number: int) -> int:
        if not -LARGEST - 1 <= number <= LARGEST:
            if self.always_runs:
                raise UnsupportedError(f"a size would be {number:,}, which is too large")
            self.emit(Opcode.STOP, Status.TOO_LARGE)
            number = 0
        if number not in self._slots_of_constants:
            slot = self._slots_of_constants[number] = self.slots()
            self.frame[slot] = self.constants[slot] = number
        return self._slots_of_constants[number]

    def copy(self, slot: int) -> int:
        """The value that a changing slot has now."""
        self.emit(Opcode.MOVE, copy := self.slots(), slot)
        return copy

    def record(self, slots: list[int]) -> int:
        """New slots in a row, with the values of these."""
        first = self.slots(len(slots))
        for place, slot in enumerate(slots, first):
            if slot in self.constants:
                self.frame[place] = self.constants[slot]
            else:
                self.emit(Opcode.MOVE, place, slot)
        return first

    def compute(self, opcode: Opcode, left: int, right: int = 0) -> int:
        if opcode in _COMMUTATIVE:
            left, right = sorted((left, right), key=lambda slot: (slot in self.constants, slot))
        if opcode in _FOLDS and (number := self.constants.get(right)) is not None:
            if left in self.constants:
                return self.constant(_FOLDS[opcode](self.constants[left], number))
            if number == _NEUTRAL.get(opcode):
                return left
        key = opcode, left, right
        if key not in self._done:
            self._done[key] = self.slots()
            self.emit(opcode, self._done[key], left, right)
        return self._done[key]

    def combine(self, opcode: Opcode, slots: Iterable[int]) -> int:
        return reduce(lambda left, right: self.compute(opcode, left, right), slots)

    def check(self, slot: int, most: int, status: Status, note: Note) -> None:
        """Stops the run unless the slot is from 0 to the number `most`."""
        key = Opcode.CHECK, slot, most
        if key not in self._done and not 0 <= self.constants.get(slot, -1) <= most:
            self._done[key] = slot
            self.emit(Opcode.CHECK, slot, self.constant(most), status, note=note)

    def variable(self, name: str) -> int:
        """The slot of a symbol that is about to be given a value."""
        self.forget([name])
        if name not in self.variables:
            self.variables[name] = self.slots()
        return self.variables[name]

    def forget(self, names: Iterable[str]) -> None:
        """These symbols change, and with them every size that has one."""
        if stale := self._read.intersection(names):
            self._sizes = {k: slot for k, slot in self._sizes.items() if not k.symbols & stale}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What follows does not rely on what is written inside."""
        outside = dict(self._done), dict(self._sizes)
        yield
        self._done, self._sizes = outside

    @contextmanager
    def skippable(self, condition: int) -> Iterator[None]:
        """What is written inside runs only if the slot is not 0."""
        jump = len(self.code)
        self.emit(Opcode.JUMP, condition)
        outside, self.always_runs = self.always_runs, False
        with self.scope():
            yield
        self.always_runs = outside
        self.code[jump + 2] = self.position

    def size(self, size: Size) -> int:
        if isinstance(size, int):
            return self.constant(size)
        if size not in self._sizes:
            terms = [
                self.combine(Opcode.MULTIPLY, [*map(self._atom, monomial), self.constant(factor)])
                for monomial, factor in size.terms
            ]
            self._sizes[size] = self.combine(Opcode.ADD, terms)
        return self._sizes[size]

    def _atom(self, atom: Atom) -> int:
        if atom not in self._sizes:
            self._sizes[atom] = self._evaluate(atom)
        return self._sizes[atom]

    def _evaluate(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            self._read.add(atom.args[0])
            return self.copy(self.variables[atom.args[0]])
        if atom.kind == "float32":
            return self.compute(Opcode.TO_INTEGER, self._float(atom.args[0]))
        operands = list(map(self.size, atom.args))
        if atom.kind == "broadcast":
            none_empty = self.combine(Opcode.MIN, [*operands, self.constant(1)])
            return self.compute(Opcode.MULTIPLY, self.combine(Opcode.MAX, operands), none_empty)
        opcode = {"floor": Opcode.DIVIDE, "min": Opcode.MIN, "max": Opcode.MAX}[atom.kind]
        return self.combine(opcode, operands)

    def _float(self, formula: FloatFormula) -> int:
        if isinstance(formula, tuple):
            opcode = Opcode[f"FLOAT_{formula[0].upper()}"]
            return self.compute(opcode, *map(self._float, formula[1:]))
        if isinstance(formula, float):
            return self.constant(int.from_bytes(struct.pack("<f", formula), "little"))
        return self.compute(Opcode.TO_FLOAT, self.size(formula))

    def violation(self, constraint: Constraint) -> int:
        """A slot that is 0 if the constraint holds, and else 1."""
        left, right = constraint.left, constraint.right
        if constraint.relation in ("at_least", "at_most"):
            excess = right - left if constraint.relation == "at_least" else left - right
            return self.is_positive(self.size(excess))
        # It holds if any of these is 0.
        gaps = {
            "equal": [left - right],
            "stretches": [left - right, left - 1],
            "broadcasts": [left - right, left - 1, right - 1],
        }.get(constraint.relation) or [left % right - rest for rest in constraint.remainders]
        return self.combine(Opcode.MIN, [self.is_nonzero(self.size(gap)) for gap in gaps])

    def is_positive(self, slot: int) -> int:
        at_most_one = self.compute(Opcode.MIN, slot, self.constant(1))
        return self.compute(Opcode.MAX, at_most_one, self.constant(0))

    def is_nonzero(self, slot: int) -> int:
        return self.compute(Opcode.DIVIDE, slot, slot)
