"""Dim names that are formulas of other names, as `past_length + length` is in a decoder's mask."""

import ast
import operator
from collections.abc import Callable, Mapping

from netweld import dims
from netweld.dims import Size

_LONGEST = 200
_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.floordiv,
}
_FUNCTIONS = {"min": dims.minimum, "max": dims.maximum}


def formulas(named: Mapping[str, Size]) -> dict[str, Size]:
    """From each dim name's size, the symbols that are formulas of the others."""
    found = {}
    for name, size in named.items():
        symbol = dims.symbol_name(size)
        if symbol and not name.isidentifier() and len(name) <= _LONGEST:
            try:
                formula = _size(ast.parse(name.strip(), mode="eval").body, named)
            except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
                continue  # a name like any other
            if dims.symbols(formula):
                found[symbol] = formula
    return found


def _size(tree: ast.expr, named: Mapping[str, Size]) -> Size:
    match tree:
        case ast.Constant(int(number)):
            return int(number)
        case ast.Name(name):
            return named[name]
        case ast.UnaryOp(ast.USub(), operand):
            return 0 - _size(operand, named)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_size(left, named), _size(right, named))
        case ast.Call(ast.Name("floor"), [operand]):
            return _size(operand, named)
        case ast.Call(ast.Name("ceil" | "ceiling"), [ast.BinOp(left, ast.Div(), right)]):
            return dims.ceil_div(_size(left, named), _size(right, named))
        case ast.Call(ast.Name(name), [left, right]):
            return _FUNCTIONS[name.lower()](_size(left, named), _size(right, named))
    raise ValueError("not a formula of sizes")
