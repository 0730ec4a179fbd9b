"""Elementwise expressions: the body of a fused loop, and the epilogue of every other kernel."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

from netweld.dims import Size
from netweld.program.view import View


@dataclass(frozen=True, eq=False)
class Expr:
    """One value per position of a kernel's output. Shared subexpressions are computed once.

    Besides arithmetic, `op` is one of:
    - `load`: the element of `view`, which has the shape of the output;
    - `take`: the element `args[0]` places past that one;
    - `position`: how many elements into its buffer that one lies; nothing is read;
    - `constant`: `number`, which may be a size known only to a run;
    - `result`: what the kernel itself computed, the `number`-th thing if there are several;
    - `checked`: `args[0]` as an index into `number` entries; out of range, the run fails.
    """

    op: str
    dtype: str
    args: tuple["Expr", ...] = ()
    view: View | None = None
    number: float | Size = 0

    def apply(self, op: str, *others: "Operand", dtype: str | None = None) -> "Expr":
        return Expr(op, dtype or self.dtype, (self, *map(self.like, others)))

    def like(self, other: "Operand") -> "Expr":
        return other if isinstance(other, Expr) else constant(other, self.dtype)

    def cast(self, dtype: str) -> "Expr":
        return self if dtype == self.dtype else self.apply("cast", dtype=dtype)

    def compare(self, op: str, other: "Operand") -> "Expr":
        return self.apply(op, other, dtype="bool")

    def __add__(self, other: "Operand") -> "Expr":
        return self.apply("add", other)

    def __sub__(self, other: "Operand") -> "Expr":
        return self.apply("sub", other)

    def __mul__(self, other: "Operand") -> "Expr":
        return self.apply("mul", other)

    def __truediv__(self, other: "Operand") -> "Expr":
        return self.apply("div", other)

    def __mod__(self, other: "Operand") -> "Expr":
        """Of integers, by a positive one; never negative."""
        rest = self.apply("remainder", other)
        return where(rest.compare("less", 0), rest + other, rest)

    def __neg__(self) -> "Expr":
        return self.apply("neg")

    def terms(self) -> list["Expr"]:
        """Every distinct subexpression, operands first."""
        return [*self._operands, self] if self.args else [self]

    @cached_property
    def _operands(self) -> list["Expr"]:
        ordered: dict[Expr, None] = {}
        pending = [self]
        while pending:
            missing = [arg for arg in pending[-1].args if arg not in ordered]
            if missing:
                pending.extend(reversed(missing))
            else:
                ordered[pending.pop()] = None
        return list(ordered)[:-1]

    def form(self) -> Hashable:
        """Equal for expressions that compute the same in the same way."""
        places = {term: place for place, term in enumerate(self.terms())}
        # As text, because 0.0 equals -0.0.
        return tuple(
            (t.op, t.dtype, t.view, repr(t.number), *map(places.get, t.args)) for t in places
        )

    def views(self) -> list[View]:
        return [term.view for term in self.terms() if term.view is not None]

    def rewritten(self, change: Callable[["Expr"], "Expr"]) -> "Expr":
        done: dict[Expr, Expr] = {}
        for term in self.terms():
            args = tuple([done[arg] for arg in term.args])
            new = (
                term
                if args == term.args
                else Expr(term.op, term.dtype, args, term.view, term.number)
            )
            done[term] = change(new)
        return done[self]

    def unfused(self) -> "Expr":
        """With no fused multiply-add, so that it rounds as written, and alike on every ISA."""
        return self.rewritten(lambda t: replace(t, op="rounded_mul") if t.op == "mul" else t)

    def with_views(self, change: Callable[[View], View]) -> "Expr":
        return self.rewritten(lambda t: replace(t, view=change(t.view)) if t.view else t)


Operand = Expr | float | Size


def load(view: View) -> Expr:
    return Expr("load", view.dtype, view=view)


def take(view: View, offset: Expr) -> Expr:
    return Expr("take", view.dtype, (offset,), view)


def checked(index: Expr, size: Size) -> Expr:
    """A negative index counts from the end."""
    return Expr("checked", "int64", (index.cast("int64"),), number=size)


def position(view: View) -> Expr:
    """Being a view's, a position follows its axes through every reshaping of the loop."""
    return Expr("position", view.dtype, view=view)


def constant(number: float | Size, dtype: str = "float32") -> Expr:
    return Expr("constant", dtype, number=number)


def result(index: int = 0, dtype: str = "float32") -> Expr:
    return Expr("result", dtype, number=index)


def where(condition: Expr, chosen: Expr, otherwise: Operand) -> Expr:
    return Expr("where", chosen.dtype, (condition, chosen, chosen.like(otherwise)))
