"""Builds small int64 tensors from their formulas, in as few new nodes as it can find."""

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from netweld.dims import Size
from netweld.graph.query import attribute, is_op
from netweld.rewrite.building.integer_ops import last_step
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import Sizes, as_ints

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs")
_MAX_DEPTH = 7
_VECTORS_PER_SIZE = 4


class Formula(NamedTuple):
    elements: Sizes
    is_scalar: bool = False


class _Plan(NamedTuple):
    nodes: int
    emit: Callable[[], ir.Value]


class _Recipe(NamedTuple):
    """How to compute a size from others: as the model does, or else as its formula says."""

    op_type: str
    arguments: Sizes
    fmod: int | None = None


class ShapeBuilder:
    """Is told, in running order, what exists; so whatever it builds may go at the current node."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tensors: dict[Sizes, ir.Value] = {}
        self._runs: dict[Sizes, tuple[Sizes, int]] = {}  # a run of dims -> a shape and where in it
        self._recipes: dict[Size, _Recipe] = {}
        self._depths: dict[Size, int] = {}
        self._built: dict[Formula, ir.Value] = {}
        self._vectors_with: dict[Size, list[Sizes]] = {}

    def learn_tensor(self, value: ir.Value) -> None:
        shape = self._context.facts.shape(value)
        if shape is None or as_ints(shape) is not None or not value.name:
            return
        known = self._tensors.get(shape)
        # The latest tensor is still in memory anyway, and a graph input always is.
        if known is None or not known.is_graph_input():
            self._tensors[shape] = value
        if known is None:
            for start, size in enumerate(shape):
                self._depths[size] = 0
                for end in range(start + 1, len(shape) + 1):
                    self._runs.setdefault(shape[start:end], (shape, start))
            self._runs[shape] = shape, 0

    def learn_arithmetic(self, node: ir.Node) -> None:
        facts = self._context.facts
        if not is_op(node, *_ARITHMETIC, "Cast"):
            return
        if facts.dtype(node.outputs[0]) != ir.DataType.INT64:
            return
        results = facts.elements(node.outputs[0]) or ()
        columns = [facts.elements(value) or () for value in node.inputs]
        if node.op_type == "Cast":  # the end of a detour through another type
            for result in results:
                self._learn_formula(result, _MAX_DEPTH)
        elif all(len(column) in (1, len(results)) for column in columns):
            for index, result in enumerate(results):
                arguments = tuple(column[index % len(column)] for column in columns)
                self._learn(result, _Recipe(node.op_type, arguments, attribute(node, "fmod")))

    def _learn(self, size: Size, recipe: _Recipe) -> None:
        deepest = max(map(self._depth, recipe.arguments))
        if self._depth(size) > _MAX_DEPTH > deepest:
            self._recipes[size], self._depths[size] = recipe, deepest + 1

    def _learn_formula(self, size: Size, steps: int) -> None:
        if isinstance(size, int) or not steps or self._depth(size) <= _MAX_DEPTH:
            return
        if (step := last_step(size, self._context.opset)) is not None:
            for argument in step[1]:
                self._learn_formula(argument, steps - 1)
            self._learn(size, _Recipe(*step))

    def _depth(self, size: Size) -> int:
        return 0 if isinstance(size, int) else self._depths.get(size, _MAX_DEPTH + 1)

    def can_build(self, formula: Formula) -> bool:
        return all(self._depth(size) <= _MAX_DEPTH for size in formula.elements)

    def offer(self, formula: Formula, value: ir.Value) -> None:
        if formula in self._built:
            return
        self._built[formula] = value
        for size in () if formula.is_scalar else formula.elements:
            earlier = self._vectors_with.get(size, [])
            self._vectors_with[size] = [formula.elements, *earlier][:_VECTORS_PER_SIZE]

    def build_cheapest(self, spellings: list[Formula]) -> ir.Value:
        return self._build(min(spellings, key=lambda formula: self._plan(formula).nodes))

    def _build(self, formula: Formula) -> ir.Value:
        value = self._plan(formula).emit()
        if as_ints(formula.elements) is None:
            self.offer(formula, value)
        return value

    def _plan(self, formula: Formula) -> _Plan:
        plans = list(self._whole_plans(formula))
        if len(formula.elements) > 1 and not any(plan.nodes <= 1 for plan in plans):
            plans.append(self._concatenation(formula.elements))
        return min(plans, key=operator.attrgetter("nodes"))

    def _whole_plans(self, formula: Formula) -> Iterator[_Plan]:
        """The ways to get the formula without a Concat."""
        context, elements = self._context, formula.elements
        if formula in self._built:
            yield _Plan(0, lambda: self._built[formula])
            return
        if (numbers := as_ints(elements)) is not None:
            yield _Plan(0, lambda: context.int64(numbers[0] if formula.is_scalar else numbers))
            return
        if not formula.is_scalar and elements in self._runs:
            shape, start = self._runs[elements]
            if shape == elements or context.opset >= 15:
                end = start + len(elements)
                cut = {"start": start or None, "end": end if end < len(shape) else None}
                yield _Plan(1, lambda: context.op("Shape", self._tensors[shape], **cut))
        size = next(element for element in elements if not isinstance(element, int))
        vectors = [(vector, 1) for vector in self._vectors_with.get(size, ())]
        vectors += [(self._runs[run][0], 2) for run in (elements, (size,)) if run in self._runs]
        for vector, nodes in vectors:
            if all(element in vector for element in elements):
                yield self._gather(formula, vector, nodes)
        if len(elements) == 1 and size in self._recipes:
            op_type, arguments, fmod = self._recipes[size]
            parts = [Formula((argument,), formula.is_scalar) for argument in arguments]
            nodes = 1 + sum(self._plan(part).nodes for part in set(parts))
            yield _Plan(nodes, lambda: context.op(op_type, *map(self._build, parts), fmod=fmod))

    def _gather(self, formula: Formula, vector: Sizes, nodes: int) -> _Plan:
        indices = [vector.index(element) for element in formula.elements]

        def emit() -> ir.Value:
            chosen = self._context.int64(indices[0] if formula.is_scalar else indices)
            return self._context.op("Gather", self._build(Formula(vector)), chosen)

        return _Plan(nodes, emit)

    def _concatenation(self, elements: Sizes) -> _Plan:
        """Cuts the vector into the runs that need the fewest nodes together."""
        best: list[tuple[int, list[Formula]]] = [(0, [])]
        for end in range(1, len(elements) + 1):
            options = [
                (best[start][0] + (run not in best[start][1]) * plan.nodes, [*best[start][1], run])
                for start in range(end == len(elements), end)
                for run in [Formula(elements[start:end])]
                for plan in self._whole_plans(run)
            ]
            best.append(min(options, key=lambda option: (option[0], len(option[1]))))
        nodes, runs = best[-1]
        return _Plan(nodes + 1, lambda: self._context.op("Concat", *map(self._build, runs), axis=0))
