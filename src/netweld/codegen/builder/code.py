"""Structured LLVM IR as text: loops, conditions and integer arithmetic.

No LLVM optimization pass runs on the result, because they cost more time than all the rest. So
this builder does the two that matter itself: it folds constants, and it emits each pure
instruction once, in the outermost scope where its operands exist.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from netweld.codegen.builder.values import Condition, Index, Int, Value, literal


@dataclass
class _Scope:
    label: str
    conditional: bool = False
    lines: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self._scopes = [_Scope("entry")]
        self._names = 0
        # The pure instructions of the open scopes, by their text.
        self._known: dict[str, Value] = {}
        self.declarations: dict[str, None] = {}
        # The modules of the subroutines that it calls.
        self.called: dict[str, None] = {}

    def body(self) -> str:
        return "\n".join(["entry:", *self._scopes[0].lines])

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def statement(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def emit(self, text: str, dtype: str, lanes: int = 0, depth: int | None = None) -> Value:
        depth = len(self._scopes) - 1 if depth is None else depth
        self._names += 1
        ref = f"%v{self._names}"
        self._scopes[depth].lines.append(f"{ref} = {text}")
        return Value(ref, dtype, lanes, depth)

    def pure(
        self, text: str, dtype: str, lanes: int, operands: Iterable[Value], guarded: bool = False
    ) -> Value:
        """An instruction without effects. A `guarded` one stays inside the conditions round it."""
        if known := self._known.get(text):
            return known
        depth = 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        if guarded:
            levels = range(depth, len(self._scopes))
            depth = max((n for n in levels if self._scopes[n].conditional), default=depth)
        value = self._known[text] = self.emit(text, dtype, lanes, depth)
        self._scopes[depth].known.append(text)
        return value

    def _leave_scope(self) -> _Scope:
        scope = self._scopes.pop()
        for text in scope.known:
            del self._known[text]
        return scope

    def fence(self) -> None:
        """From here on, no load leaves the current scope."""
        self._scopes[-1].conditional = True

    def index(self, value: Value) -> Index:
        return Index(self, ((value, 1),))

    def value(self, number: Int) -> Value:
        if isinstance(number, int):
            return Value(f"{number:d}", "int64")
        total, terms = None, number.terms
        for value, factor in sorted(terms, key=lambda term: term[0].depth) if terms[1:] else terms:
            term = value if factor == 1 else self._binary("mul", value, self.value(factor))
            total = term if total is None else self._binary("add", total, term)
        assert total is not None
        return self._binary("add", total, self.value(number.constant)) if number.constant else total

    def _binary(self, op: str, left: Value, right: Value) -> Value:
        text = f"{op} {left.type} {left.ref}, {right.ref}"
        return self.pure(text, left.dtype, left.lanes, (left, right))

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
        self._leave_scope()
        final = [following, *carry]
        entry = f"br {runs}, label %{head}, label %{after}"
        outer.lines += [entry if isinstance(runs, Value) else f"br label %{head}", f"{head}:"]
        merges = [_phi(a, outer, b, inner) for a, b in zip(initial, final, strict=True)]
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
    def when(self, condition: Condition, carry: list[Value] | None = None) -> Iterator[None]:
        """What the body puts in `carry` stays there only if the condition holds."""
        if condition is True:
            yield
            return
        carry = [] if carry is None else carry
        outer, head, after, before = self._scopes[-1], self._name(), self._name(), list(carry)
        self._scopes.append(_Scope(head, conditional=True))
        yield
        inner = self._leave_scope()
        if condition is False:
            carry[:] = before
            return
        outer.lines += [f"br {condition}, label %{head}, label %{after}", f"{head}:"]
        outer.lines += [*inner.lines, f"br label %{after}", f"{after}:"]
        carry[:] = [
            self.emit(_phi(old, outer, new, inner), new.dtype, new.lanes)
            for old, new in zip(before, carry, strict=True)
        ]
        outer.label = after

    @contextmanager
    def repeat(self, carry: list[Value] | None = None) -> Iterator[Callable[[Condition], None]]:
        """An endless loop. It gives a function that leaves it if a condition holds.

        The body updates `carry` in place, which afterwards is as it was on leaving.
        """
        carry = [] if carry is None else carry
        outer, head, after = self._scopes[-1], self._name(), self._name()
        initial, depth = list(carry), len(self._scopes)
        carry[:] = phis = [Value(f"%{self._name()}", v.dtype, v.lanes, depth) for v in initial]
        exits: list[tuple[str, list[Value]]] = []

        def leave(condition: Condition) -> None:
            test = literal(condition, "bool") if isinstance(condition, bool) else condition
            exits.append((self._scopes[-1].label, list(carry)))
            rest = self._name()
            self.end_block(f"br {test}, label %{after}, label %{rest}", rest)

        self._scopes.append(_Scope(head, conditional=True))
        yield leave
        inner = self._leave_scope()
        outer.lines += [f"br label %{head}", f"{head}:"]
        for phi, first, last in zip(phis, initial, carry, strict=True):
            outer.lines.append(f"{phi.ref} = {_phi(first, outer, last, inner)}")
        outer.lines += inner.lines
        self.end_block(f"br label %{head}", after)
        for number, phi in enumerate(phis):
            sources = ", ".join(f"[{values[number].ref}, %{label}]" for label, values in exits)
            carry[number] = self.emit(f"phi {phi.type} {sources}", phi.dtype, phi.lanes)

    def cases(self, selector: Value, numbers: Iterable[int]) -> Iterator[int]:
        """A switch, whose arms are the Python loop's passes. No arm runs for another number."""
        after, arms = self._name(), {number: self._name() for number in numbers}
        lines = []
        for number, head in arms.items():
            self._scopes.append(_Scope(head, conditional=True))
            yield number
            lines += [f"{head}:", *self._leave_scope().lines, f"br label %{after}"]
        table = " ".join(f"{selector.type} {n:d}, label %{head}" for n, head in arms.items())
        self.end_block("\n".join([f"switch {selector}, label %{after} [{table}]", *lines]), after)

    def end_block(self, terminator: str, following: str | None = None) -> None:
        scope = self._scopes[-1]
        scope.label = following or self._name()
        scope.lines += [terminator, f"{scope.label}:"]


def _phi(first: Value, came_from: _Scope, second: Value, or_from: _Scope) -> str:
    return f"phi {first.type} [{first.ref}, %{came_from.label}], [{second.ref}, %{or_from.label}]"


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
