"""Sizes as JSON data: an int, or a list of terms [coefficient, *atoms]."""

from typing import Any

from netweld.dims.dim import Dim, Size, from_terms
from netweld.dims.polynomial import Atom, Monomial, intern_atom, merge


def to_json(size: Size) -> Any:
    if not isinstance(size, Dim):
        return int(size)
    return [
        [factor, *([part.kind, *map(_encode, part.args)] for part in monomial)]
        for monomial, factor in size.terms
    ]


def from_json(data: Any) -> Size:
    if isinstance(data, int):
        return data
    terms: dict[Monomial, int] = {}
    for factor, *parts in data:
        monomial: Monomial = ()
        for part in parts:
            monomial = merge(monomial, (_decode_atom(*part),))
        terms[monomial] = factor
    return from_terms(terms)


def _encode(arg: Any) -> Any:
    if isinstance(arg, tuple):
        return list(map(_encode, arg))
    return to_json(arg) if isinstance(arg, Dim) else arg


def _decode_atom(kind: Any, *args: Any) -> Atom:
    return intern_atom(kind, args if kind == "symbol" else tuple(map(_decode, args)))


def _decode(arg: Any) -> Any:
    if not isinstance(arg, list | tuple):
        return arg
    is_float_formula = isinstance(arg[0], str)
    return tuple(map(_decode, arg)) if is_float_formula else from_json(arg)
