"""What a rule may ask about the graph, and how it builds a replacement."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld.graph.names import Names
from netweld.graph.opsets import pin_opset
from netweld.graph.query import (
    Array,
    attribute,
    constant_tensor,
    has_reference_attribute,
    input_at,
    is_op,
    subgraphs,
)
from netweld.rewrite.engine.facts import Facts
from netweld.rewrite.engine.storage import Storage
from netweld.rounding import Rounding

DEFAULT_FOLD_LIMIT = 16384


@dataclass
class Draft:
    """Nodes and constants that a rule has built; they enter the graph only if it applies."""

    nodes: dict[ir.Node, ir.Node] = field(default_factory=dict)
    """Each new node, and the node that it goes in front of."""
    constants: list[ir.Value] = field(default_factory=list)
    unplaced: int = 0


@dataclass
class Context:
    """One per main graph or function body, shared with the subgraphs inside it."""

    root: ir.Graph
    opsets: dict[str, int]
    facts: Facts
    rounding: Rounding
    names: Names
    storage: Storage
    fold_limit: int
    for_compiler: bool
    in_function: bool
    copy_allowance: int
    """Bytes left for private copies of weights that several nodes share."""
    node: ir.Node = field(init=False)
    """The node being matched."""
    draft: Draft = field(default_factory=Draft)
    positions: dict[ir.Node, int] = field(default_factory=dict)
    _owners: dict[ir.Graph, ir.Node] = field(default_factory=dict)
    _seen: dict[Hashable, ir.Value] = field(default_factory=dict)

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    def may_use_opset(self, version: int) -> bool:
        """Whether an op introduced in `version` may appear here."""
        return self.opset >= version or self.for_compiler

    def start_sweep(self) -> None:
        """Number the nodes in running order; a node comes after those in its subgraphs."""
        self.positions, self._owners, self._seen = {}, {}, {}
        self._number(self.root)

    def _number(self, graph: ir.Graph) -> None:
        for node in graph:
            for inner in subgraphs(node):
                self._owners[inner] = node
                self._number(inner)
            self.positions[node] = len(self.positions)

    def is_available(self, value: ir.Value) -> bool:
        """Whether the matched node could read the output of another node."""
        producer = value.producer()
        if producer is None or producer.graph is None:
            return False
        graph = self.node.graph
        while graph is not producer.graph:
            if graph not in self._owners:
                return False
            graph = self._owners[graph].graph
        return self.positions[producer] < self.positions[self.node]

    def earlier_equal(self, key: Hashable, value: ir.Value) -> ir.Value | None:
        """An available value filed under the same key; otherwise file this one."""
        found = self._seen.get(key)
        if found is not None and found is not value and self.is_available(found):
            return found
        self._seen[key] = value
        return None

    def kind(self, node: ir.Node) -> str:
        """The standard op that the node is. Matchers that ask this serve other formats too."""
        return node.op_type

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """The numbers that a constant stands for."""
        return constant_tensor(value)

    def producer(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        """The standard op that computes the value, if it is one of these and fully specified."""
        node = None if value is None else value.producer()
        if node is None or not is_op(node, *op_types) or has_reference_attribute(node):
            return None
        return node

    def int_list(self, node: ir.Node, name: str, index: int) -> tuple[int, ...] | None:
        """A list that old opsets give as an attribute: () if absent, None if not known."""
        value = input_at(node, index)
        return tuple(attribute(node, name, ())) if value is None else self.facts.ints(value)

    def constant(self, data: Array | ir.TensorProtocol, hint: str | None = None) -> ir.Value:
        """A new initializer, named after `hint` or else the matched node's output."""
        name = self.names.fresh(hint or f"{self._stem()}_const")
        tensor = _as_tensor(np.asarray(data)) if isinstance(data, np.ndarray | np.generic) else data
        value = ir.Value(
            name=name,
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(tensor.shape.numpy()),
            const_value=tensor,
        )
        self.draft.constants.append(value)
        return value

    def int64(self, numbers: int | Sequence[int]) -> ir.Value:
        return self.constant(np.array(numbers, np.int64))

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """The output of a new standard op. Attributes given as None are left out."""
        return self.add_node(op_type, inputs, _attributes(attributes)).outputs[0]

    def op_with_axes(self, op_type: str, data: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Squeeze or Unsqueeze, whose axes became an input in opset 13."""
        if self.opset >= 13:
            return self.op(op_type, data, self.int64(axes))
        return self.op(op_type, data, axes=list(axes))

    def split(self, data: ir.Value, axis: int, sizes: Sequence[int]) -> Sequence[ir.Value]:
        as_input = self.opset >= 13
        inputs = [data, self.int64(sizes) if as_input else None]
        attributes = _attributes({"axis": axis, "split": None if as_input else list(sizes)})
        return self.add_node("Split", inputs, attributes, outputs=len(sizes)).outputs

    def needing_opset(self, value: ir.Value, version: int) -> ir.Value:
        """Mark a new node that the compiler gets although the model's opset lacks it."""
        node = value.producer()
        if node is not None and self.opset < version:
            pin_opset(node, version)
        return value

    def like(self, node: ir.Node, *inputs: ir.Value | None, **changes: Any) -> ir.Value:
        """The first output of a copy of `node` with other inputs; None removes an attribute."""
        kept = [found for name, found in node.attributes.items() if name not in changes]
        copy = self.add_node(
            node.op_type,
            inputs,
            kept + _attributes(changes),
            domain=node.domain,
            outputs=len(node.outputs),
        )
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.name = new.name if old.name else ""  # an optional output that is left out
        copy.name, copy.doc_string, copy.version = node.name, node.doc_string, node.version
        copy.metadata_props.update(node.metadata_props)
        copy.meta.update(node.meta)
        return copy.outputs[0]

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Iterable[ir.Attr] = (),
        *,
        domain: str = "",
        outputs: int = 1,
    ) -> ir.Node:
        """A new node, which goes in front of the matched one unless `place_draft` moves it."""
        given = list(inputs)
        while given and given[-1] is None and domain == "":
            given.pop()
        node = ir.Node(domain, op_type, given, list(attributes), num_outputs=outputs, name="")
        for value in node.outputs:
            value.name = self.names.fresh(self._stem())
        self.draft.nodes[node] = self.node
        self.draft.unplaced += 1
        return node

    def place_draft(self, *, before: ir.Node) -> None:
        """Put the nodes built since the last call in front of another than the matched node."""
        for node in itertools.islice(reversed(self.draft.nodes), self.draft.unplaced):
            self.draft.nodes[node] = before
        self.draft.unplaced = 0

    def _stem(self) -> str:
        return next((value.name for value in self.node.outputs if value.name), "value")


def _as_tensor(array: Array) -> ir.TensorProtocol:
    if array.dtype.kind not in "OSU":
        return ir.Tensor(array)
    encoded = [item.encode() if isinstance(item, str) else item for item in array.flat]
    return ir.StringTensor(
        np.array(encoded, object).reshape(array.shape), shape=ir.Shape(array.shape)
    )


def _attributes(given: dict[str, Any]) -> list[ir.Attr]:
    present = {name: value for name, value in given.items() if value is not None}
    return list(ir.convenience.convert_attributes(present))
