"""What decides a kernel's code: all of its description but which buffers it works on."""

from collections.abc import Hashable
from dataclasses import fields, is_dataclass, replace
from typing import Any

from netweld.program.expression import Expr
from netweld.program.kernels import Chain, Kernel
from netweld.program.view import View


def form_of(kernel: Kernel) -> tuple[Hashable, list[int]]:
    """The form, and the buffers in the order in which it numbers them."""
    numbers: dict[int, int] = {}

    def number(buffer: int) -> int:
        return numbers.setdefault(buffer, len(numbers))

    def form(item: Any) -> Hashable:
        if isinstance(item, View):
            return replace(item, buffer=number(item.buffer))
        if isinstance(item, Expr):
            places = {term: place for place, term in enumerate(item.terms())}
            return tuple(
                (
                    term.op,
                    term.dtype,
                    form(term.view),
                    form(term.number),
                    *map(places.get, term.args),
                )
                for term in places
            )
        if isinstance(item, Chain):
            private = tuple((number(buffer), step, floats) for buffer, step, floats in item.private)
            item = replace(item, private=private)
        if is_dataclass(item):
            return type(item).__name__, *(form(getattr(item, field.name)) for field in fields(item))
        if isinstance(item, tuple):
            return tuple(map(form, item))
        # As text, because 0.0 equals -0.0.
        return repr(item) if isinstance(item, float) else item

    return form(kernel), list(numbers)
