"""One subgraph's tables to a graph."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import onnx_ir as ir

from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite import opcodes
from netweld.formats.tflite.records import (
    RECORD,
    Buffer,
    OperatorRecord,
    SubgraphRecord,
    Table,
    TensorRecord,
    tensor_record,
    text,
)
from netweld.formats.tflite.tensors import constant_data, new_value
from netweld.graph.query import Array, describe
from netweld.limits import MAX_RANK

Item = TypeVar("Item")

_OMITTED = -1


def item_at(items: Sequence[Item], index: int, kind: str, user: str) -> Item:
    if not 0 <= index < len(items):
        raise ModelError(f"{user} refers to {kind} {index}, out of range: there are {len(items)}")
    return items[index]


def indices(vector: Array | None) -> list[int]:
    return [] if vector is None else list(vector.tolist())


def _check_strides(node: ir.Node, options: object) -> None:
    for field, number in options.items() if isinstance(options, dict) else ():
        if field.startswith("stride_") and number < 1:
            raise ModelError(f"{describe(node)} has {field} {number}: a stride must be positive")


class SubgraphReader:
    def __init__(
        self, table: Table, number: int, buffers: list[Buffer], *, with_data: bool
    ) -> None:
        self._table = table
        self._label = f"subgraph {number}"
        self._with_data = with_data
        self._tensors = [self._tensor(tensor, buffers) for tensor in table["tensors"] or ()]
        self._values: dict[TensorRecord, ir.Value] = {}
        self._names: set[str] = set()
        for record in self._tensors:
            self._link_block_parameters(record)

    def graph(self, operators: list[OperatorRecord]) -> ir.Graph:
        inputs = self._records(self._table["inputs"], f"an input of {self._label}")
        outputs = self._records(self._table["outputs"], f"an output of {self._label}")
        # Names need not be unique in the file. The interface has the first claim on them.
        for record in dict.fromkeys([*inputs, *outputs, *self._tensors]):
            self._values[record] = self._new_value(record)
        first_values = dict(self._values)

        writes = Counter(inputs)
        for operator in operators:
            writes.update(self._records(operator.table["outputs"], self._describe(operator)))
        overwritten = {
            record
            for record, count in writes.items()
            if count > 1 or (record.table["is_variable"] and record not in inputs)
        }
        nodes = [self._node(operator, overwritten) for operator in operators]

        used = {*writes, *outputs}
        used.update(tensor_record(value) for node in nodes for value in node.inputs if value)
        constants = [first_values[r] for r in self._tensors if r in used and r not in writes]
        for value in constants if self._with_data else ():
            value.const_value = constant_data(tensor_record(value))
        graph = ir.Graph(
            [first_values[record] for record in inputs],
            [self._values[record] for record in outputs],
            nodes=nodes,
            initializers=[value for value in constants if value.const_value is not None],
            name=text(self._table["name"]) or self._label,
        )
        graph.meta[RECORD] = SubgraphRecord(
            self._table,
            self._tensors,
            operators,
            spare_tensors=set(self._tensors) - used,
            frozen_because="an op overwrites a tensor" if overwritten else None,
        )
        self._sort(graph)
        return graph

    def _tensor(self, table: Table, buffers: list[Buffer]) -> TensorRecord:
        user = f"tensor {text(table['name'])!r}"
        if table["shape"] is not None and len(table["shape"]) > MAX_RANK:
            raise UnsupportedError(
                f"{user} has {len(table['shape'])} axes; the limit is {MAX_RANK}"
            )
        # Buffer 0 means "no data", even in a file without buffers.
        if table["buffer"] == 0 and not buffers:
            return TensorRecord(table, Buffer())
        buffer = item_at(buffers, table["buffer"], "buffer", user)
        buffer.tensor_count += 1
        return TensorRecord(table, buffer)

    def _link_block_parameters(self, record: TensorRecord) -> None:
        details = (record.table["quantization"] or {}).get("details")
        if not isinstance(details, dict):
            return
        user = f"the quantization of tensor {text(record.table['name'])!r}"
        for field in ("scales", "zero_points"):
            if (index := details.get(field, _OMITTED)) != _OMITTED:
                record.block_parameters[field] = item_at(self._tensors, index, "tensor", user)

    def _records(self, vector: Array | None, user: str) -> list[TensorRecord]:
        return [item_at(self._tensors, index, "tensor", user) for index in indices(vector)]

    def _describe(self, operator: OperatorRecord) -> str:
        return f"a {opcodes.domain_and_type(operator.code)[1]} op of {self._label}"

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self._names:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        return name

    def _new_value(self, record: TensorRecord) -> ir.Value:
        return new_value(self._unique(text(record.table["name"]) or "tensor"), record)

    def _node(self, operator: OperatorRecord, overwritten: set[TensorRecord]) -> ir.Node:
        table, user = operator.table, self._describe(operator)
        inputs = [
            None
            if index == _OMITTED
            else self._values[item_at(self._tensors, index, "tensor", user)]
            for index in indices(table["inputs"])
        ]
        outputs = []
        for record in self._records(table["outputs"], user):
            if record in overwritten:
                self._values[record] = self._new_value(record)
            outputs.append(self._values[record])
        if table["intermediates"] is not None:
            operator.intermediates = self._records(table["intermediates"], user)
        domain, op_type = opcodes.domain_and_type(operator.code)
        name = outputs[0].name if outputs else self._unique(op_type)
        node = ir.Node(domain, op_type, inputs, outputs=outputs, name=name)
        node.meta[RECORD] = operator
        _check_strides(node, table["builtin_options"])
        return node

    def _sort(self, graph: ir.Graph) -> None:
        """Leaves a valid order alone, since stateful ops depend on it."""
        position = {node: index for index, node in enumerate(graph)}
        if all(position[source] < position[n] for n in graph for source in n.predecessors()):
            return
        try:
            graph.sort()
        except ValueError as error:
            raise ModelError(f"the ops of {self._label} form a cycle") from error
