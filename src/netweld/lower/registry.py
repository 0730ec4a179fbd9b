"""The lowering of each op, by name."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from netweld.lower.context import Context

Lower = Callable[[Context, ir.Node], None]


@dataclass(frozen=True)
class Lowering:
    """`limits` says, for the manual, which uses of the op still run in NumPy."""

    lower: Lower
    limits: str


LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str, unless: str = "") -> Callable[[Lower], Lower]:
    """Register a function that defines the node's outputs, or raises `NoKernel`."""

    def register(function: Lower) -> Lower:
        LOWERINGS.update(dict.fromkeys(op_types, Lowering(function, unless)))
        return function

    return register
