"""The table of expansions. A function's parameters are its op's inputs and attributes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from netweld.errors import ModelError, UnsupportedError
from netweld.expand.body import Body, Operand, Optional, Value

MICROSOFT = "com.microsoft"
OPSET = 24

Function = Callable[..., Value | Sequence[Optional]]
_F = TypeVar("_F", bound=Function)


@dataclass(frozen=True)
class Call:
    """One use of an op. `wanted` says, for each output, whether it has a name."""

    op_type: str
    name: str
    operands: Sequence[Operand | None]
    attributes: Mapping[str, Any]
    wanted: Sequence[bool]


@dataclass(frozen=True)
class Expansion:
    function: Function
    opset: int = OPSET
    """Of the nodes that it writes."""
    before: int | None = None
    """The opset from which the name belongs to an op of ONNX's own."""

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    def __call__(self, call: Call) -> Body:
        """Raises `Undetermined` if too little is known of the operands."""
        body, subject = (
            Body(call.name, self.opset, call.operands, call.wanted),
            f"{call.op_type} node {call.name!r}",
        )
        try:
            self._check_attributes(call.attributes)
            results = self.function(body, *self._arguments(body.inputs), **call.attributes)
            _set_outputs(body, [results] if isinstance(results, Value) else results, call.wanted)
        except UnsupportedError as error:
            raise UnsupportedError(f"{subject} cannot be run: {error}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"{subject} is malformed: {error}") from error
        return body

    def _arguments(self, inputs: Sequence[Optional]) -> list[Optional]:
        formals = [p for p in self._parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        given = [*inputs, *[None] * (len(formals) - len(inputs))]
        for formal, value in zip(formals, given, strict=False):
            if value is None and formal.annotation is Value:
                raise ValueError(f"its input {formal.name!r} is missing")
        if any(p.kind == p.VAR_POSITIONAL for p in self._parameters):
            return given
        for index, value in enumerate(given[len(formals) :], len(formals)):
            if value is not None:
                raise UnsupportedError(f"its input {index} is not supported")
        return given[: len(formals)]

    def _check_attributes(self, attributes: Mapping[str, Any]) -> None:
        """One that the function does not know may change the answer, so it is never ignored."""
        formals = {p.name: p for p in self._parameters if p.kind == p.KEYWORD_ONLY}
        for name, formal in formals.items():
            if formal.default is formal.empty and name not in attributes:
                raise ValueError(f"its attribute {name!r} is missing")
        if not any(p.kind == p.VAR_KEYWORD for p in self._parameters):
            for name in sorted(attributes.keys() - formals.keys()):
                raise UnsupportedError(f"its attribute {name!r} is not supported")


def _set_outputs(body: Body, results: Sequence[Optional], wanted: Sequence[bool]) -> None:
    """Each is computed by a node of the body, and stands for only one output."""
    for index, is_wanted in enumerate(wanted):
        result = results[index] if is_wanted and index < len(results) else None
        if is_wanted and result is None:
            raise UnsupportedError(f"its output {index} is not supported")
        if result is not None and (result.producer() is None or result in body.outputs):
            result = body.Identity(result)
        body.outputs.append(result)


EXPANSIONS: dict[tuple[str, str], Expansion] = {}


def expansion(
    *op_types: str, domain: str = MICROSOFT, opset: int = OPSET, before: int | None = None
) -> Callable[[_F], _F]:
    """Register `function(body, *inputs, **attributes)`, which returns the output or outputs."""

    def register(function: _F) -> _F:
        for op_type in op_types:
            EXPANSIONS[domain, op_type] = Expansion(function, opset, before)
        return function

    return register


def expansion_of(domain: str, op_type: str, opset: int) -> Expansion | None:
    found = EXPANSIONS.get(("" if domain == "ai.onnx" else domain, op_type))
    return None if found is None or (found.before and opset >= found.before) else found
