"""Tensors that no input decides, but that were too large for the optimizer to fold."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from netweld.dims import product
from netweld.errors import NetweldError
from netweld.evaluate import is_random, run_node
from netweld.graph import edit
from netweld.graph.query import Array, constant_array, constant_tensor, operands, subgraphs
from netweld.shapes import Shapes

_MOST_ELEMENTS = 1 << 28


def evaluated(node: ir.Node, opsets: Mapping[str, int]) -> list[Array]:
    """The results of a node that comes from constants alone."""
    results: dict[ir.Node | None, list[Array]] = {}

    def array(value: ir.Value | None) -> Array | None:
        if value is not None and (source := value.producer()) in results:
            return results[source][value.index() or 0]
        return constant_array(value)

    pending = [node]
    while pending:
        last = pending[-1]
        sources = (v.producer() for v in operands(last) if array(v) is None)
        if source := next(sources, None):
            pending.append(source)
        else:
            results[pending.pop()] = run_node(last, list(map(array, last.inputs)), opsets)
    return list(map(np.asarray, results[node]))


def _is_constant(value: ir.Value) -> bool:
    return constant_tensor(value) is not None


class Foldable:
    """Such nodes stay kernels where they can. One that would need NumPy is computed now."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._nodes: set[ir.Node | None] = set()

    def consider(self, node: ir.Node, shapes: Shapes) -> None:
        if not all(v.producer() in self._nodes or _is_constant(v) for v in operands(node)):
            return
        found = [shapes.of(value).shape for value in node.outputs if value.name]
        counts = [None if shape is None else product(shape) for shape in found]
        is_small = all(isinstance(count, int) and count <= _MOST_ELEMENTS for count in counts)
        if is_small and not is_random(node) and not any(subgraphs(node)):
            self._nodes.add(node)

    def fold(self, node: ir.Node) -> bool:
        if node not in self._nodes or (graph := node.graph) is None:
            return False
        try:
            arrays = evaluated(node, self._opsets)
        except NetweldError:
            return False
        if any(array.dtype.kind in "OSU" for array in arrays):
            return False
        edit.erase(node)
        for value, array in zip(node.outputs, arrays, strict=False):
            if value.name:
                edit.turn_into_initializer(value, ir.Tensor(array), graph)
        return True
