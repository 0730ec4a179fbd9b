"""Carries what each reader needs backwards through the graph, as far as a trained layer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, file_record, is_flatbuffer_graph
from netweld.graph.query import all_graphs, operands, subgraphs
from netweld.rounding import ops
from netweld.rounding.noise import Noise, NoiseMap
from netweld.rounding.ops import Need, kind_of
from netweld.rounding.weights import is_trained_layer


class _Demand(NamedTuple):
    need: Need
    reader: str
    """The op that has the need."""


_NO_DEMAND = _Demand(Need.NOTHING, "")


class Rounding:
    """Each question gives the type of an op that would magnify the change, or None if it is safe.

    The graph is read at the first question that needs it. A value's need only rises, at most three
    times, so all questions and updates together take linear time.
    """

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._trained: dict[ir.Node, bool] = {}
        self._noise = NoiseMap(self._is_trained)

    def against_contraction(self, value: ir.Value) -> str | None:
        """May the arithmetic that gives the value skip a rounding, as a fused multiply-add does?

        Noise is no excuse here: `a * a - a * a` is exactly zero for any `a`.
        """
        demand = self._demands.of(value)
        return demand.reader if demand.need >= Need.LAST_BIT else None

    def against_regrouping(self, value: ir.Value) -> str | None:
        """May the value be computed in another order, or with constants that are merged?"""
        if self._noise.of(value) == Noise.THROUGHOUT:
            return None
        return self.against_contraction(value)

    def against_mixing(self, layer: ir.Node) -> str | None:
        """May each result of the layer carry the rounding of its neighbours, as in Winograd's?"""
        reader = self.against_contraction(layer.outputs[0])
        needs_zeros = self._demands.of(layer.outputs[0]).need == Need.ZEROS
        return reader if reader and (needs_zeros or not self._is_trained(layer)) else None

    def is_exact(self, value: ir.Value) -> bool:
        """Whether no trained weights have left their noise in the value."""
        return self._noise.of(value) == Noise.NONE

    def update(self, nodes: Iterable[ir.Node]) -> None:
        """Take in nodes that are new, or that read other values than before."""
        if "_demands" in vars(self):
            for node in nodes:
                if node.graph is not None:  # a rewrite may erase a node that it has touched
                    self._demands.add(node)

    def expand(
        self, node: ir.Node, body: Iterable[ir.Node], results: Sequence[ir.Value | None]
    ) -> None:
        """Take in nodes that spell out an op, whose `results` stand for its outputs."""
        self._demands.link(node.outputs, results)
        self.update(body)

    def forget(self) -> None:
        """Start afresh, since readers may have gone and weights may have become constant."""
        vars(self).pop("_demands", None)
        self._trained.clear()
        self._noise = NoiseMap(self._is_trained)

    @cached_property
    def _demands(self) -> "_Demands":
        return _Demands(self._model, self._is_trained, self._noise)

    def _is_trained(self, node: ir.Node) -> bool:
        if node not in self._trained:
            self._trained[node] = is_trained_layer(node, kind_of(node))
        return self._trained[node]


class _Demands:
    def __init__(
        self, model: ir.Model, is_trained: Callable[[ir.Node], bool], noise: NoiseMap
    ) -> None:
        self._functions, self._is_trained, self._noise = model.functions, is_trained, noise
        self._found: dict[ir.Value, _Demand] = {}
        self._aliases: dict[ir.Value, set[ir.Value]] = defaultdict(set)
        is_tflite = is_flatbuffer_graph(model)
        graphs = file_record(model).graphs if is_tflite else all_graphs(model)
        for graph in graphs:
            for node in graph:
                self.add(node)
            if is_tflite and graph is not model.graph:
                self.pass_on(graph.outputs, _Demand(Need.LAST_BIT, "calling subgraph"))

    def of(self, value: ir.Value) -> _Demand:
        return self._found.get(value, _NO_DEMAND)

    def add(self, node: ir.Node) -> None:
        kind = kind_of(node)
        for value, need in ops.needs_of(node, kind):
            self.pass_on([value], _Demand(need, node.op_type))
        quotient = ops.guarded_quotient(node, kind)
        if quotient and self._noise.of(quotient[1]) == Noise.NONE:
            self.pass_on(quotient[:1], _Demand(Need.ZEROS, node.op_type))
        if node.domain == DOMAIN and kind in ("If", "While", "StablehloComposite"):
            self.pass_on(operands(node), _Demand(Need.LAST_BIT, node.op_type))
        self._link_bodies(node)
        for value in node.outputs:
            if (demand := self._found.pop(value, None)) is not None:
                self.pass_on([value], demand)

    def pass_on(self, values: Iterable[ir.Value], demand: _Demand) -> None:
        pending = [(value, demand) for value in values]
        while pending:
            value, demand = pending.pop()
            node = value.producer()
            kind = "" if node is None else kind_of(node)
            if demand.need == Need.DIGITS and ops.is_sum(kind):
                demand = _Demand(Need.LAST_BIT, demand.reader)
            if demand.need <= self.of(value).need:
                continue
            self._found[value] = demand
            pending += ((alias, demand) for alias in self._aliases.get(value, ()))
            if node is not None and self._carries(node, kind):
                pending += ((source, demand) for source in operands(node))

    def _carries(self, node: ir.Node, kind: str) -> bool:
        if kind in ops.SIZES or kind in ops.STEPS or node.op_identifier() in self._functions:
            return False
        return not (kind in ops.LAYERS and self._is_trained(node))

    def _link_bodies(self, node: ir.Node) -> None:
        if (function := self._functions.get(node.op_identifier())) is not None:
            self.link(function.inputs, node.inputs)
            self.link(node.outputs, function.outputs)
        for body in subgraphs(node):
            skipped = int(node.op_type == "Loop")  # its trip count, and its condition
            self.link(body.inputs[::-1], node.inputs[::-1])
            self.link(body.inputs[skipped:], body.outputs)
            self.link(node.outputs, body.outputs[skipped:])

    def link(self, readers: Sequence[ir.Value], sources: Sequence[ir.Value | None]) -> None:
        for reader, source in zip(readers, sources, strict=False):
            if source is not None:
                self._aliases[reader].add(source)
                self.pass_on([source], self.of(reader))
