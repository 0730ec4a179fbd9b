"""Code that kernels have in common, as functions that are written and compiled once.

Whatever is known when compiling tells one subroutine from another, so a size that need not be
constant is better passed as a `variable`.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from functools import lru_cache
from typing import Any, Concatenate, ParamSpec

from netweld.codegen.builder.values import Index, Int, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.program.machine import Isa

Arguments = ParamSpec("Arguments")

# LLVM does not align the stack for spills, and one that crosses a page stalls the core.
_ATTRIBUTES = "nounwind alignstack(64)"


@dataclass(frozen=True)
class _Parameter:
    dtype: str
    lanes: int = 0
    is_index: bool = False


def defined(f: VectorCode, parameters: str) -> tuple[str, tuple[str, ...]]:
    """The function's symbol, and its module followed by those it calls. Its text names it."""
    rest = f"({parameters}) {_ATTRIBUTES} {{\n{f.body()}\nret void\n}}"
    symbol = "netweld_" + hashlib.sha256(f"{f.isa}{rest}".encode()).hexdigest()[:24]
    return symbol, ("\n".join([*f.declarations, f"define void @{symbol}{rest}"]), *f.called)


def variable(f: VectorCode, number: Int) -> Index:
    return f.index(f.value(number))


def call(
    f: VectorCode,
    emit: Callable[Concatenate[VectorCode, Arguments], None],
    *arguments: Arguments.args,
    **named: Arguments.kwargs,
) -> None:
    """As `emit(f, *arguments)`. Values and indices, also in tuples and dataclasses, are passed."""
    assert not named
    passed: list[Value] = []

    def parameter(given: Value | Index) -> _Parameter:
        passed.append(value := f.value(given) if isinstance(given, Index) else given)
        return _Parameter(value.dtype, value.lanes, isinstance(given, Index))

    symbol, modules = _subroutine(emit, f.isa, _mapped(arguments, parameter))
    f.called.update(dict.fromkeys(modules))
    f.statement(f.call_text("void", symbol, passed))


@lru_cache(maxsize=1024)
def _subroutine(
    emit: Callable[..., None], isa: Isa, arguments: tuple[object, ...]
) -> tuple[str, tuple[str, ...]]:
    f, parameters = VectorCode(isa), list[Value]()

    def received(each: _Parameter) -> Value | Index:
        parameters.append(value := Value(f"%p{len(parameters)}", each.dtype, each.lanes))
        return f.index(value) if each.is_index else value

    emit(f, *_mapped(arguments, received))
    return defined(f, ", ".join(map(str, parameters)))


def _mapped(item: Any, change: Callable[[Any], object]) -> Any:
    if isinstance(item, Value | Index | _Parameter):
        return change(item)
    if isinstance(item, tuple | list):
        return tuple([_mapped(part, change) for part in item])
    if is_dataclass(item) and not isinstance(item, type):
        parts = ((name, getattr(item, name)) for name in item.__dataclass_fields__)
        changed = {name: new for name, old in parts if (new := _mapped(old, change)) is not old}
        return replace(item, **changed) if changed else item
    return item
