"""What a kernel touches follows from its fields."""

from dataclasses import dataclass
from typing import Annotated

from netweld.program.expression import Expr, constant, load, take
from netweld.program.kernels import Chain, Kernel
from netweld.program.roles import Role, accesses, with_views
from netweld.program.view import View

VIEWS = [View(number, "float32", (4,), (1,)) for number in range(7)]


@dataclass(frozen=True)
class Inner:
    term: Expr


@dataclass(frozen=True)
class Novel(Kernel):
    plain: View | None
    nested: tuple[tuple[int, Inner], ...]
    second: Annotated[View, Role.WRITTEN]
    shape_only: Annotated[View, Role.UNTOUCHED]


FORMULA = load(VIEWS[1]) + take(VIEWS[2], constant(0, "int64"))
KERNEL = Novel(VIEWS[0], FORMULA, VIEWS[3], ((0, Inner(load(VIEWS[4]))),), VIEWS[5], VIEWS[6])


def touched(kernel):
    return [(access.view.buffer, access.local, access.writes) for access in accesses(kernel)]


def test_a_view_without_a_role_is_read_anywhere():
    anywhere = [(number, False, False) for number in (2, 3, 4)]
    assert touched(KERNEL) == [(0, True, True), (1, True, False), *anywhere, (5, False, True)]


def test_a_chain_touches_what_its_parts_do():
    assert touched(Chain(KERNEL.output, FORMULA, (KERNEL,), 1, 4, 4, ())) == touched(KERNEL)


def test_every_view_can_be_changed():
    moved = with_views(KERNEL, lambda view: view.sliced(0, 1, 2))
    assert {access.view.offset for access in accesses(moved)} == {1} == {moved.shape_only.offset}
