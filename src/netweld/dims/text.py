"""Formulas as Python expressions."""

from typing import Any

from netweld.dims.polynomial import Atom, Formula, Monomial, as_atom, terms_of

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def render(size: Formula) -> str:
    text = ""
    for monomial, factor in sorted(terms_of(size), key=lambda term: term[1] < 0):
        if text:
            text += f" {'-' if factor < 0 else '+'} {_term(monomial, abs(factor))}"
        else:
            text = _term(monomial, factor)
    return text or "0"


def _term(monomial: Monomial, factor: int) -> str:
    if factor == 1 and len(monomial) == 1:
        return _atom(monomial[0])
    parts = [f"({_atom(part)})" if part.kind == "floor" else _atom(part) for part in monomial]
    if parts and abs(factor) == 1:
        return ("-" if factor < 0 else "") + " * ".join(parts)
    return " * ".join([str(factor), *parts])


def _operand(size: Formula) -> str:
    part = as_atom(size)
    is_tight = isinstance(size, int) or (part and part.kind not in ("floor", "broadcast"))
    return render(size) if is_tight else f"({render(size)})"


def _atom(part: Atom) -> str:
    if part.kind == "symbol":
        return str(part.args[0])
    if part.kind == "float32":
        return f"int(float32({_float(part.args[0])}))"
    if part.kind == "floor":
        return " // ".join(map(_operand, part.args))
    operands = ", ".join(map(render, part.args))
    if part.kind == "broadcast":
        return f"max({operands}) * min({operands}, 1)"
    return f"{part.kind}({operands})"


def _float(formula: Formula | float | tuple[Any, ...], *, nested: bool = False) -> str:
    if isinstance(formula, float):
        return f"{formula:.8g}"
    if not isinstance(formula, tuple):
        return _operand(formula)
    operation, *operands = formula
    if operation not in _INFIX:
        return f"{operation}({_float(operands[0])})"
    text = f" {_INFIX[operation]} ".join(_float(operand, nested=True) for operand in operands)
    return f"({text})" if nested else text
