"""Which memory a kernel or an op touches, found from its fields.

Every view in a field counts, at any depth of tuples and dataclasses. It is read, at any position,
unless the field is `Annotated` with a `Role`, or with a function that gives one from the owner.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from enum import Flag, auto
from functools import cache
from types import EllipsisType, NoneType
from typing import Any, TypeVar, get_args, get_type_hints

from netweld.dims import Dim
from netweld.program.dots import Dot
from netweld.program.expression import Expr
from netweld.program.view import View
from netweld.program.winograd import Scheme

Holder = TypeVar("Holder")

_PLAIN = (bool, int, float, str, Dim, NoneType, Dot, Scheme)


class Role(Flag):
    READ = 0
    # Only at the position being computed, in all but the last axis.
    LOCAL = auto()
    # Of views. What a formula loads is always read.
    WRITTEN = auto()
    # Only its shape matters.
    UNTOUCHED = auto()


@dataclass(frozen=True)
class Access:
    view: View
    local: bool
    writes: bool = False


def _is_plain(hint: object) -> bool:
    if parts := get_args(hint):
        return all(map(_is_plain, parts))
    return hint in _PLAIN or isinstance(hint, EllipsisType)


@cache
def _roles(kind: type) -> dict[str, Role | Callable[[Any], Role]]:
    """For the fields that may hold views."""
    hints = get_type_hints(kind, include_extras=True)
    return {
        name: getattr(hint, "__metadata__", [Role.READ])[0]
        for name, hint in hints.items()
        if not _is_plain(hint)
    }


def _accesses(item: Any, role: Role) -> Iterator[Access]:
    if isinstance(item, View):
        yield Access(item, Role.LOCAL in role, Role.WRITTEN in role)
    elif isinstance(item, Expr):
        local = Role.LOCAL in role
        yield from (Access(t.view, local and t.op == "load") for t in item.terms() if t.view)
    elif isinstance(item, tuple | list):
        for part in item:
            yield from _accesses(part, role)
    elif is_dataclass(item):
        kind: type = type(item)
        for name, declared in _roles(kind).items():
            own = declared if isinstance(declared, Role) else declared(item)
            if own is not Role.UNTOUCHED:
                yield from _accesses(getattr(item, name), own)


def accesses(holder: object) -> list[Access]:
    return list(_accesses(holder, Role.READ))


def with_views(holder: Holder, change: Callable[[View], View]) -> Holder:
    def changed(item: Any) -> Any:
        if isinstance(item, View):
            return change(item)
        if isinstance(item, Expr):
            return item.with_views(change)
        if isinstance(item, tuple):
            return tuple(map(changed, item))
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{n: changed(getattr(item, n)) for n in _roles(type(item))})
        return item

    moved: Holder = changed(holder)
    return moved
