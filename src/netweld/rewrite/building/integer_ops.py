"""Spells a size's formula as ONNX ops on int64."""

from netweld.dims import Dim, bounds
from netweld.dims.dim import from_terms
from netweld.dims.polynomial import Atom
from netweld.rewrite.engine.facts import Sizes

Step = tuple[str, Sizes]


def last_step(size: Dim, opset: int) -> Step | None:
    """The op that gives the size, and its operands; None for a symbol or where no op is exact."""
    if len(size.terms) > 1:
        monomial, factor = min(reversed(size.terms), key=lambda term: term[1] > 0)
        term = from_terms({monomial: abs(factor)})
        return ("Add", (size - term, term)) if factor > 0 else ("Sub", (size + term, term))
    ((monomial, factor),) = size.terms
    if factor != 1:
        return "Mul", (from_terms({monomial: 1}), factor)
    if len(monomial) > 1:
        return "Mul", (from_terms({monomial[:-1]: 1}), from_terms({monomial[-1:]: 1}))
    return _atom_step(monomial[0], opset)


def _atom_step(part: Atom, opset: int) -> Step | None:
    # Div truncates, which is the floor only where nothing is negative.
    if (
        part.kind == "floor"
        and bounds(part.args[0])[0] >= 0
        and 0 < bounds(part.args[1])[0] < 2**31
    ):
        return "Div", part.args
    if part.kind in ("min", "max") and opset >= 12:
        return part.kind.title(), part.args
    return None
