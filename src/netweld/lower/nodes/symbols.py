"""Which sizes a run knows at each point of a graph, and the checks that it makes on them."""

import itertools
import re
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from netweld.dims import Constraint, Dim, Size, bounds, symbol, symbol_name, symbols
from netweld.errors import ModelError
from netweld.graph.query import describe
from netweld.lower.op import Item
from netweld.lower.tensors.memory import Memory
from netweld.program.program import Assign, Guard, Measure
from netweld.program.view import View
from netweld.shapes import Shapes

# Symbols that mean nothing to a user: those of shape inference, and those made here.
_INNER = re.compile(r"(#\d+|\bunknown_\d+\b)")


class NoKernel(Exception):
    """This use of the op runs in NumPy instead."""


def need(condition: object) -> None:
    if not condition:
        raise NoKernel


class Symbols:
    """The part of a `Context` that deals with sizes. `node` is the one being lowered."""

    node: ir.Node

    def __init__(self, shapes: Shapes, memory: Memory, outer: "Symbols | None") -> None:
        self.shapes, self.memory, self.is_nested = shapes, memory, outer is not None
        self.items: list[Item] = []
        self.known_symbols: set[str] = set(outer.known_symbols if outer else ())
        # An earlier buffer is reserved before the latest size is known, so it cannot grow by it.
        self.first_own_buffer = len(memory.regions)
        self._numbers: itertools.count[int] = outer._numbers if outer else itertools.count()
        self._guards: set[Constraint] = set()

    def knows(self, sizes: Sequence[Size]) -> bool:
        return all(isinstance(size, int) or symbols(size) <= self.known_symbols for size in sizes)

    def new_symbol(self, low: int = 0) -> Dim:
        return symbol(f"#{next(self._numbers)}", low)

    def learn(self, names: Iterable[str]) -> None:
        """The last item has given these symbols values. What nodes need of them is checked."""
        new = set(names) - self.known_symbols
        self.known_symbols |= new
        self.first_own_buffer = len(self.memory.regions)
        if any(not name.startswith("#") for name in new - self.shapes.input_symbols):
            self.items += self.demands(new)

    def demands(self, concerning: set[str] | None = None) -> list[Guard]:
        return [
            Guard(demand, self._message(f"{demand}", demand, f" (for {demand.origin}), but ", ""))
            for demand in self.shapes.demands
            if demand.symbols <= self.known_symbols
            and (concerning is None or demand.symbols & concerning)
        ]

    def assign(self, values: dict[Size, Size]) -> None:
        named = {symbol_name(size) or "": value for size, value in values.items()}
        if named:
            self.items.append(Assign(named))
            self.learn(named)

    def measured(self, scalar: View, most: Size | None = None) -> Dim:
        """The first element of an integer or bool tensor, as a size that may be negative."""
        size = self.new_symbol(0 if scalar.dtype == "bool" else -(2**63))
        self.items.append(Measure(symbol_name(size) or "", scalar, most))
        self.learn(size.symbols)
        return size

    def measure(self, size: Size, scalar: View, most: Size | None = None) -> None:
        """Take a size that only the data can tell from a tensor. `most` bounds it for C callers."""
        if not self.knows([size]):
            self.equate(size, self.measured(scalar, most))

    def equate(self, size: Size, formula: Size) -> None:
        """Give a size that is not yet known its value."""
        if not self.knows([size]):
            need(symbol_name(size))
            self.require(formula, f"a size of its result would be {formula}")
            self.assign({size: formula})

    def require(self, size: Size, message: str, *, exact: bool = False) -> None:
        """Have each run check that a size is not negative or, if `exact`, that it is zero."""
        condition = Constraint("equal" if exact else "at_least", size, 0)
        if size == 0 or condition in self._guards or (not exact and bounds(size)[0] >= 0):
            return
        if isinstance(size, int) and not self.is_nested:
            raise ModelError(f"{describe(self.node)}: {_INNER.sub('?', message)}")
        self._guards.add(condition)
        parts = self._message(message, condition, " (", ")")
        self.items.append(Guard(condition, (f"{describe(self.node)}: ", *parts)))

    def require_equal(self, left: Size, right: Size) -> None:
        if left != right:
            self.require(left - right, f"{left} must equal {right}", exact=True)

    def _message(
        self, text: str, condition: Constraint, opening: str, closing: str
    ) -> tuple[str | Size, ...]:
        """Inner symbols turn into their values, and the values of the inputs' dims follow."""
        inner = self.known_symbols - self.shapes.input_symbols
        parts: list[str | Size] = [symbol(p) if p in inner else p for p in _INNER.split(text)]
        names = sorted(condition.symbols - inner)
        for number, name in enumerate(names):
            parts += [f"{', ' if number else opening}{name} is ", symbol(name)]
        return (*parts, closing if names else opening.rpartition(",")[0])
