"""The lowering of each op, by name."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from netweld.lower.nodes.context import Context

Lower = Callable[[Context, ir.Node], None]


@dataclass(frozen=True)
class Lowering:
    """`limits` says, for the manual, which uses of the op still run in NumPy.

    One that `counts` finds the size of its results itself, as it makes them.
    """

    lower: Lower
    limits: str
    counts: bool


LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str, unless: str = "", counts: bool = False) -> Callable[[Lower], Lower]:
    """Register a function that defines the node's outputs, or raises `NoKernel`."""

    def register(function: Lower) -> Lower:
        LOWERINGS.update(dict.fromkeys(op_types, Lowering(function, unless, counts)))
        return function

    return register
