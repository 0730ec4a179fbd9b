"""Shape arithmetic."""

from collections.abc import Container, Iterator

import onnx_ir as ir

from netweld.graph.query import attribute, captured_values, is_op, operands
from netweld.rewrite.building.shapes import Formula, ShapeBuilder
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import Sizes, as_ints
from netweld.rewrite.engine.registry import ANY_OP, Outcome, Replacement, is_pure, rule

_MAX_LENGTH = 16


@rule(ANY_OP)
def share_equal_shape_values(node: ir.Node, context: Context) -> Outcome:
    """Shape(x)[0], Shape(Relu(x))[0]  ->  the first of them, for any values proved equal"""
    output = node.outputs[0]
    elements = context.facts.elements(output)
    if len(node.outputs) != 1 or elements is None or as_ints(elements) is not None:
        return None
    dtype, shape = context.facts.dtype(output), context.facts.static_shape(output)
    if dtype is None or shape is None or dtype.is_floating_point():
        return None
    earlier = context.earlier_equal((dtype, shape, elements), output)
    return None if earlier is None else Replacement.of(node, earlier)


@rule(scope="graph", files_only=True)
def rebuild_shape_arithmetic(node: ir.Node, context: Context) -> Outcome:
    """Concat(Unsqueeze(Gather(Shape(x), 2)), Unsqueeze(Gather(Shape(x), 3)))  ->  Shape(x, start=2)

    Every shape that a tensor op reads is built anew from its formula, out of the shapes of tensors
    that are computed anyway and of pieces built before. The graph changes only if it shrinks.
    """
    graph = node.graph
    assert graph is not None
    formulas = {
        value: formula
        for inner in graph
        for value in inner.outputs
        if (formula := _formula(value, context)) is not None
    }
    if not formulas:
        return None
    sources = _needed_nodes(graph, formulas)
    kept = _needed_nodes(graph, _buildable(graph, formulas, sources, context))
    # A tensor that must be computed only to be measured can be measured in a better way, too.
    sources |= {inner for inner in kept if formulas.keys().isdisjoint(inner.outputs)}
    buildable = _buildable(graph, formulas, sources, context)
    kept = _needed_nodes(graph, buildable, sources)

    builder = ShapeBuilder(context)
    rewired: dict[tuple[ir.Node, int], ir.Value] = {}
    for inner in _walk(graph, sources, builder):
        for index, value in enumerate(inner.inputs if inner in kept else ()):
            if value is not None and value in buildable and value.producer() not in kept:
                spellings = _spellings(formulas[value], inner, index, context)
                rewired[inner, index] = builder.build_cheapest(spellings)
                context.place_draft(before=inner)
        for value in inner.outputs:
            if value in formulas and inner in kept:
                builder.offer(formulas[value], value)
    shrinks = len(kept) + len(context.draft.nodes) < len(graph)
    return Replacement(inputs=rewired) if shrinks and rewired else None


def _formula(value: ir.Value, context: Context) -> Formula | None:
    elements, rank = context.facts.elements(value), context.facts.rank(value)
    if elements is None or len(elements) > _MAX_LENGTH or as_ints(elements) is not None:
        return None
    if rank not in (0, 1) or context.facts.dtype(value) != ir.DataType.INT64:
        return None
    return Formula(elements, is_scalar=rank == 0)


def _buildable(
    graph: ir.Graph, formulas: dict[ir.Value, Formula], sources: set[ir.Node], context: Context
) -> set[ir.Value]:
    builder = ShapeBuilder(context)
    return {
        value
        for node in _walk(graph, sources, builder)
        for value in node.outputs
        if value in formulas and builder.can_build(formulas[value])
    }


def _needed_nodes(
    graph: ir.Graph, rebuilt: Container[ir.Value], sources: Container[ir.Node] = ()
) -> set[ir.Node]:
    """The nodes that stay if every read of a rebuilt value goes elsewhere."""
    needed: set[ir.Node] = set()
    read = set(graph.outputs)
    for node in reversed(graph):
        stays = node in sources or is_op(node, "Constant") or not is_pure(node)
        if stays or not read.isdisjoint(node.outputs):
            needed.add(node)
            read.update(value for value in operands(node) if value not in rebuilt)
            read.update(captured_values(node))
    return needed


def _walk(graph: ir.Graph, sources: set[ir.Node], builder: ShapeBuilder) -> Iterator[ir.Node]:
    """The nodes in order, while `builder` learns what is available in front of each."""
    for value in graph.inputs:
        builder.learn_tensor(value)
    for node in graph:
        for value in operands(node):
            if value.graph is not graph:
                builder.learn_tensor(value)
        builder.learn_arithmetic(node)
        yield node
        for value in node.outputs if node in sources else ():
            builder.learn_tensor(value)


def _spellings(formula: Formula, reader: ir.Node, index: int, context: Context) -> list[Formula]:
    """Operands that mean the same to the reader: a Reshape may copy a dim with 0."""
    shape = context.facts.shape(reader.inputs[0])
    if not is_op(reader, "Reshape") or index != 1 or shape is None:
        return [formula]
    if "allowzero" in reader.attributes and attribute(reader, "allowzero") != 0:
        return [formula]
    copying: Sizes = tuple(
        0 if not isinstance(size, int) and shape[axis : axis + 1] == (size,) else size
        for axis, size in enumerate(formula.elements)
    )
    return [formula, Formula(copying)]
