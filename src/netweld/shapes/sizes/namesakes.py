"""Input dims that share a name. Runtimes let them differ wherever no op needs them equal."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

import onnx_ir as ir

from netweld.graph.edit import set_dims
from netweld.graph.query import captured_values, is_op, subgraphs
from netweld.shapes.sizes.symbols import real_name

# An input's name, and an axis.
Axis = tuple[str, int]


def _by_name(graph: ir.Graph) -> dict[str, list[Axis]]:
    found = defaultdict(list)
    for value in graph.inputs:
        is_tensor = not isinstance(value.type, ir.SequenceType | ir.OptionalType)
        for axis, dim in enumerate(value.shape or () if is_tensor else ()):
            if name := real_name(dim):
                found[name].append((value.name or "", axis))
    return found


def namesakes(graph: ir.Graph) -> list[list[Axis]]:
    return [axes for axes in _by_name(graph).values() if len(axes) > 1]


def set_apart(graph: ir.Graph, axes: Iterable[Axis]) -> None:
    """Gives these axes, which have one name, a new one."""
    inputs, taken, new = {value.name: value for value in graph.inputs}, _by_name(graph), None
    for name, axis in axes:
        dims: list[int | str | None] = [
            dim if isinstance(dim, int) else dim.value for dim in inputs[name].shape or ()
        ]
        stem = f"{dims[axis]}_in_{name}"
        new = new or next(n for k in count() if (n := f"{stem}{'_' * k}") not in taken)
        dims[axis] = new
        set_dims(inputs[name], dims)


def strangers(graph: ir.Graph) -> list[list[Axis]]:
    """Where one branch reads some namesakes and the other the rest, as in a merged decoder, the
    second's. No run reads both kinds, so nothing is lost by taking them to differ."""
    if len(graph) != 1 or not is_op(graph[0], "If"):
        return []
    first, second = (
        {value.name for node in branch for value in (*node.inputs, *captured_values(node)) if value}
        for branch in subgraphs(graph[0])
    )
    return [
        theirs
        for axes in namesakes(graph)
        if not any(name in first and name in second for name, _ in axes)
        if 0 < len(theirs := [axis for axis in axes if axis[0] in second]) < len(axes)
    ]
