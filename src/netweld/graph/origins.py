"""Which nodes of the original model a node came from."""

from collections.abc import Iterable

import onnx_ir as ir

_KEY = "netweld.origins"


def origins(node: ir.Node) -> tuple[str, ...]:
    """Names of the original nodes; an unnamed one goes by its first output."""
    recorded: tuple[str, ...] | None = node.meta.get(_KEY)
    return recorded or (node.name or node.outputs[0].name or node.op_type,)


def record_origins(node: ir.Node, sources: Iterable[ir.Node]) -> None:
    node.meta[_KEY] = tuple(dict.fromkeys(name for source in sources for name in origins(source)))
