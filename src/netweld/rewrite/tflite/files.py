"""What the driver does before and after the rules, for a TFLite or Circle file."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from netweld.convert.model import infer_tensor_facts
from netweld.dims import Size, evaluate, symbol_name, symbols
from netweld.errors import ModelError
from netweld.formats.tflite.metadata import drop_stale_plans
from netweld.formats.tflite.records import (
    FileRecord,
    Table,
    file_record,
    operator_record,
    subgraph_record,
    tensor_record,
)
from netweld.formats.tflite.tensors import declared_shape, stored_shape
from netweld.rewrite.engine.log import Log
from netweld.shapes import Fact


class TensorFacts:
    """Shapes proved from a subgraph's inputs. The stored ones may be stale or mere examples."""

    def __init__(self, graph: ir.Graph, file: FileRecord) -> None:
        entries = {0, *(signature.table["subgraph_index"] for signature in file.signatures)}
        is_entry = any(graph is file.graphs[index] for index in entries)
        try:
            self.known = infer_tensor_facts(graph, file.graphs, is_entry=is_entry)
        except ModelError:
            self.known = {}

    def of(self, value: ir.Value) -> Fact:
        return self.known.get(value) or Fact(value.dtype, None)

    def update(self, node: ir.Node) -> None:
        """Nothing to do: a rule's result takes over the old value, and so its fact."""


def bodies(model: ir.Model) -> Iterator[tuple[ir.Graph, Callable[[], TensorFacts]]]:
    file = file_record(model)
    for graph in file.graphs:
        if subgraph_record(graph).frozen_because is None:
            yield graph, partial(TensorFacts, graph, file)


def finish(model: ir.Model, log: Log) -> list[str]:
    """Brings the rest of the file in line with the graphs, and says what the user should know."""
    file = file_record(model)
    notes = [
        f"left subgraph {graph.name!r} as it is: {reason}"
        for graph in file.graphs
        if (reason := subgraph_record(graph).frozen_because)
    ]
    changed = [
        graph
        for graph in file.graphs
        if [operator_record(node) for node in graph] != subgraph_record(graph).operators
    ]
    for graph in changed:
        subgraph_record(graph).spare_tensors.clear()
    is_resized = any(map(_is_resized, model.graph.inputs))
    if is_resized:
        _store_shapes(model.graph, file)
    if changed or is_resized:
        notes += [
            f"dropped the metadata {name!r}: it was planned for the original ops and tensors"
            for name in drop_stale_plans(file)
        ]
    return notes


def _is_resized(value: ir.Value) -> bool:
    dims = [dim if isinstance(dim, int) else -1 for dim in value.shape or ()]
    return dims != declared_shape(tensor_record(value).table)


def _store_shapes(graph: ir.Graph, file: FileRecord) -> None:
    """Writes the user's input shapes, and all that follows from them, into the tensors."""
    facts = TensorFacts(graph, file)
    examples: dict[str, int] = {}
    for value in graph.inputs:
        stored = stored_shape(tensor_record(value).table)
        for axis, size in enumerate(facts.of(value).shape or ()):
            if name := symbol_name(size):
                examples.setdefault(name, max(stored[axis], 1) if axis < len(stored) else 1)
    for value, fact in facts.known.items():
        if fact.shape is not None:
            _store_shape(tensor_record(value).table, fact.shape, examples)


def _store_shape(table: Table, shape: tuple[Size, ...], examples: dict[str, int]) -> None:
    sizes = [evaluate(size, examples) if symbols(size) <= examples.keys() else 1 for size in shape]
    signature = [size if isinstance(size, int) else -1 for size in shape]
    table["shape"] = np.array(sizes, np.int32)
    table["shape_signature"] = np.array(signature, np.int32) if -1 in signature else None
