"""Which nodes of the original model a node came from."""

from collections.abc import Iterable
from typing import TypeAlias

import onnx_ir as ir

_KEY = "netweld.origins"

# Kept as a tree and flattened on demand, so that fusing a long chain takes linear time.
Lineage: TypeAlias = "str | tuple[Lineage, ...]"


def lineage(node: ir.Node) -> Lineage:
    recorded: Lineage | None = node.meta.get(_KEY)
    return recorded or node.name or next((v.name for v in node.outputs if v.name), node.op_type)


def set_lineage(node: ir.Node, sources: Lineage) -> None:
    node.meta[_KEY] = sources


def flatten(sources: Lineage) -> tuple[str, ...]:
    names: dict[str, None] = {}
    entered: set[int] = set()
    pending = [sources]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            names[item] = None
        elif id(item) not in entered:
            entered.add(id(item))
            pending.extend(reversed(item))
    return tuple(names)


def origins(node: ir.Node) -> tuple[str, ...]:
    """Names of the original nodes; an unnamed one goes by its first output."""
    return flatten(lineage(node))


def record_origins(node: ir.Node, sources: Iterable[ir.Node]) -> None:
    set_lineage(node, tuple(lineage(source) for source in sources))
