"""Structured LLVM IR as text: loops, conditions and integer arithmetic.

No LLVM optimization pass runs on the result, because they cost more time than all the rest. So
this builder does the two that matter itself: it folds constants, and it emits each pure
instruction once, in the outermost scope where its operands exist.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from netweld.codegen.values import Condition, Index, Int, Value, literal


@dataclass
class _Scope:
    label: str
    conditional: bool = False
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self._scopes = [_Scope("entry")]
        self._names = 0
        self.declarations: dict[str, None] = {}

    def body(self) -> str:
        return "\n".join(["entry:", *self._scopes[0].lines])

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def statement(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def emit(self, text: str, dtype: str, lanes: int = 0, depth: int | None = None) -> Value:
        depth = len(self._scopes) - 1 if depth is None else depth
        value = Value(f"%{self._name()}", dtype, lanes, depth)
        self._scopes[depth].lines.append(f"{value.ref} = {text}")
        return value

    def pure(
        self, text: str, dtype: str, lanes: int, operands: Iterable[Value], guarded: bool = False
    ) -> Value:
        """An instruction without effects. A `guarded` one stays inside the conditions round it."""
        depth = max((operand.depth for operand in operands), default=0)
        for level in range(depth, len(self._scopes)):
            scope = self._scopes[level]
            if text in scope.known:
                return scope.known[text]
            if guarded and scope.conditional:
                depth = level
        value = self._scopes[depth].known[text] = self.emit(text, dtype, lanes, depth)
        return value

    def fence(self) -> None:
        """From here on, no load leaves the current scope."""
        self._scopes[-1].conditional = True

    def index(self, value: Value) -> Index:
        return Index(self, ((value, 1),))

    def value(self, number: Int) -> Value:
        if isinstance(number, int):
            return literal(number, "int64")
        total = None
        for value, factor in sorted(number.terms, key=lambda term: term[0].depth):
            term = value if factor == 1 else self._binary("mul", value, literal(factor, "int64"))
            total = term if total is None else self._binary("add", total, term)
        assert total is not None
        return self._binary("add", total, self.value(number.constant)) if number.constant else total

    def _binary(self, op: str, left: Value, right: Value) -> Value:
        return self.pure(f"{op} {left}, {right.ref}", left.dtype, left.lanes, (left, right))

    def integer(self, op: str, left: Int, right: Int) -> Index:
        return self.index(self._binary(op, self.value(left), self.value(right)))

    def _compare(self, predicate: str, left: Int, right: Int) -> Value:
        a, b = self.value(left), self.value(right)
        return self.pure(f"icmp {predicate} {a}, {b.ref}", "bool", 0, (a, b))

    def less(self, left: Int, right: Int) -> Condition:
        gap = right - left
        return gap > 0 if isinstance(gap, int) else self._compare("slt", left, right)

    def differs(self, left: Int, right: Int) -> Condition:
        gap = right - left
        return gap != 0 if isinstance(gap, int) else self._compare("ne", left, right)

    def within(self, number: Int, size: Int) -> Condition:
        """0 <= number < size"""
        if isinstance(number, int) and (number < 0 or isinstance(size, int)):
            return number >= 0 and self.less(number, size)
        return self._compare("ult", number, size)

    def every(self, conditions: Iterable[Condition]) -> Condition:
        total: Condition = True
        for condition in conditions:
            if condition is False:
                return False
            if isinstance(condition, Value):
                total = self._binary("and", total, condition) if total is not True else condition  # type: ignore[arg-type]
        return total

    def negated(self, condition: Condition) -> Condition:
        if isinstance(condition, bool):
            return not condition
        return self._binary("xor", condition, literal(True, "bool"))

    def pick(self, condition: Condition, chosen: Value, otherwise: Value) -> Value:
        if isinstance(condition, bool):
            return chosen if condition else otherwise
        text = f"select {condition}, {chosen}, {otherwise}"
        return self.pure(text, chosen.dtype, chosen.lanes, (condition, chosen, otherwise))

    def choose(self, condition: Condition, chosen: Int, otherwise: Int) -> Int:
        if isinstance(condition, bool):
            return chosen if condition else otherwise
        return self.index(self.pick(condition, self.value(chosen), self.value(otherwise)))

    def minimum(self, left: Int, right: Int) -> Int:
        return self.choose(self.less(left, right), left, right)

    def maximum(self, left: Int, right: Int) -> Int:
        return self.choose(self.less(left, right), right, left)

    def range(
        self, start: Int, stop: Int, step: int = 1, carry: list[Value] | None = None
    ) -> Iterator[Int]:
        """A loop, whose body is the Python loop's. The body updates `carry` in place."""
        length = stop - start
        if isinstance(length, int) and length <= step:
            if length > 0:
                yield start
            return
        carry = [] if carry is None else carry
        runs = self.less(start, stop)
        initial = [self.value(start), *carry]
        outer, head, after = self._scopes[-1], self._name(), self._name()
        depth = len(self._scopes)
        counter, *phis = (Value(f"%{self._name()}", v.dtype, v.lanes, depth) for v in initial)
        carry[:] = phis
        inner = _Scope(head)
        self._scopes.append(inner)
        yield self.index(counter)
        following = self.emit(f"add nsw {counter}, {step}", "int64")
        again = self.emit(f"icmp slt {following}, {self.value(stop).ref}", "bool")
        self._scopes.pop()
        final = [following, *carry]
        entry = f"br {runs}, label %{head}, label %{after}"
        outer.lines += [entry if isinstance(runs, Value) else f"br label %{head}", f"{head}:"]
        merges = [
            f"phi {first.type} [{first.ref}, %{outer.label}], [{last.ref}, %{inner.label}]"
            for first, last in zip(initial, final, strict=True)
        ]
        outer.lines += [f"{p.ref} = {m}" for p, m in zip([counter, *phis], merges, strict=True)]
        outer.lines += [*inner.lines, f"br {again}, label %{head}, label %{after}", f"{after}:"]
        outer.label = after
        carry[:] = [
            self.emit(merge, last.dtype, last.lanes)
            if isinstance(runs, Value)
            else Value(last.ref, last.dtype, last.lanes, depth - 1)
            for merge, last in zip(merges[1:], final[1:], strict=True)
        ]

    def ranges(
        self, bounds: Sequence[tuple[Int, Int]], carry: list[Value] | None = None
    ) -> Iterator[tuple[Int, ...]]:
        """Nested loops, the first outermost."""
        if not bounds:
            yield ()
            return
        for first in self.range(*bounds[0], carry=carry):
            for rest in self.ranges(bounds[1:], carry):
                yield (first, *rest)

    def pieces(
        self, start: Int, stop: Int, sizes: Sequence[int], carry: list[Value] | None = None
    ) -> Iterator[tuple[Int, int]]:
        """Cover a range with as many pieces of each size as fit: (start, size)."""
        for size in sizes:
            end = start + (stop - start) // size * size
            for first in self.range(start, end, size, carry):
                yield first, size
            start = end

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        if condition is True:
            yield
            return
        outer, head, after = self._scopes[-1], self._name(), self._name()
        self._scopes.append(_Scope(head, conditional=True))
        yield
        inner = self._scopes.pop()
        if condition is not False:
            outer.lines += [f"br {condition}, label %{head}, label %{after}", f"{head}:"]
            outer.lines += [*inner.lines, f"br label %{after}", f"{after}:"]
            outer.label = after


def unravel(number: Int, sizes: Sequence[Int]) -> list[Int]:
    """Row-major coordinates of a position that lies inside the grid."""
    coordinates: list[Int] = []
    for axis in reversed(range(len(sizes))):
        if sizes[axis] == 1:
            coordinates.append(0)
        elif all(size == 1 for size in sizes[:axis]):
            coordinates.append(number)
        else:
            coordinates.append(number % sizes[axis])
            number //= sizes[axis]
    return coordinates[::-1]
