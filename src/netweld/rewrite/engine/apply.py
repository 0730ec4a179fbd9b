"""Carries out a replacement: new nodes in, readers redirected, dead nodes out."""

from dataclasses import dataclass, field

import onnx_ir as ir

from netweld.graph import edit
from netweld.graph.origins import Lineage, lineage, set_lineage
from netweld.graph.query import is_op, sole_reader, use_count
from netweld.rewrite.engine.context import Context, Draft
from netweld.rewrite.engine.registry import Replacement, is_pure


@dataclass
class Change:
    added: list[ir.Node] = field(default_factory=list)
    removed: list[ir.Node] = field(default_factory=list)
    touched: list[ir.Node] = field(default_factory=list)
    """Nodes on which a rule may now match."""
    lineage: Lineage = ()


def discard_draft(context: Context) -> None:
    if context.draft.nodes or context.draft.constants:
        for node in context.draft.nodes:
            edit.detach(node)
        context.draft = Draft()


def is_futile(replacement: Replacement, context: Context) -> bool:
    """Whether a graph output would need a node that is already there or cannot exist."""
    node = context.node
    if node.domain == "" and any(
        _needs_newer_constant(*pair, context) for pair in replacement.values.items()
    ):
        return True
    if node.domain == "" and node.op_type != "Identity":
        return False
    return any(
        old.is_graph_output()
        and not _is_drafted(new, context)
        and not _can_hand_over(old, new)
        and not (node.domain == "" and new in context.draft.constants)
        for old, new in replacement.values.items()
    )


def _needs_newer_constant(old: ir.Value, new: ir.Value, context: Context) -> bool:
    """Before opset 9, a Constant node holds only floats."""
    if context.opset >= 9 or context.for_compiler or not old.is_graph_output():
        return False
    return new in context.draft.constants and not (new.dtype and new.dtype.is_floating_point())


def apply(replacement: Replacement, context: Context) -> Change:
    root = context.node
    change = Change()
    producers = [value.producer() for value in replacement.values]
    replaced = [node for node in producers if node is not None]
    for node in (root, *replaced):
        set_lineage(node, lineage(node))  # an unnamed node goes by an output that it may now lose
    if replacement.inlined is not None:
        change.touched += _move_out(replacement.inlined, context)
    _insert_draft(replacement, context, change)

    released = list(context.draft.constants)
    for (reader, index), new in replacement.inputs.items():
        released += filter(None, [reader.inputs[index]])
        edit.set_input(reader, index, new)
        change.touched.append(reader)
    standing_in: dict[ir.Value, ir.Value] = {}
    for old, new in replacement.values.items():
        if _substitute(old, standing_in.get(new, new), context, change):
            standing_in[new] = old
        released.append(old)

    _erase_dead([*replaced, root, *change.added], released, change, replaced=set(replaced))
    _record_origins(root, context, change)
    context.draft = Draft()
    return change


def _is_drafted(value: ir.Value, context: Context) -> bool:
    return value.producer() in context.draft.nodes


def _can_hand_over(old: ir.Value, new: ir.Value) -> bool:
    """Whether the node that computes `new` may produce `old` itself."""
    source, target = new.producer(), old.producer()
    if source is None or target is None or new.is_graph_output():
        return False
    return source.graph is target.graph and not is_op(source, "Constant")


def _move_out(branch: ir.Graph, context: Context) -> list[ir.Node]:
    branch.outputs.clear()
    for value in list(branch.initializers.values()):
        edit.remove_initializer(value)
        _add_constant(value, context)
    nodes = list(branch)
    for node in nodes:
        edit.unlink(node)
        context.node.prepend(node)
    return nodes


def _add_constant(value: ir.Value, context: Context) -> None:
    if context.in_function:  # a function has no initializers
        assert value.const_value is not None
        attributes = [ir.AttrTensor("value", value.const_value)]
        node = ir.Node("", "Constant", [], attributes, outputs=[value], name="")
        context.root[0].prepend(node)
        context.positions[node] = -1
        context.facts.update(node)
    else:
        graph = context.root if context.node.domain == "" else context.node.graph
        assert graph is not None
        graph.register_initializer(value)


def _insert(node: ir.Node, anchor: ir.Node, context: Context, change: Change) -> None:
    anchor.prepend(node)
    context.positions[node] = context.positions[anchor]
    change.added.append(node)


def _insert_draft(replacement: Replacement, context: Context, change: Change) -> None:
    for value in context.draft.constants:
        _add_constant(value, context)
    results = {new for old, new in replacement.values.items() if old.producer() is not None}
    for node, anchor in context.draft.nodes.items():
        _insert(node, anchor, context, change)
        # A result takes over the old value and all that is known about it.
        if any(value not in results or use_count(value) for value in node.outputs):
            context.facts.update(node)


def _substitute(old: ir.Value, new: ir.Value, context: Context, change: Change) -> bool:
    """Make `old` mean `new`. Returns whether `old` lives on, in place of `new`."""
    if not old.is_graph_output() and not (_is_drafted(new, context) and old.producer()):
        change.touched += edit.redirect_readers(old, new)
        return False
    handed_over = _can_hand_over(old, new)
    if not handed_over:
        new = _copy_for(old, new, context, change)
    source = new.producer()
    assert source is not None
    set_lineage(source, lineage(source))
    edit.swap_producers(old, new)
    edit.redirect_readers(new, old)
    change.touched += old.consumers()
    return handed_over


def _copy_for(old: ir.Value, new: ir.Value, context: Context, change: Change) -> ir.Value:
    """A graph output keeps its name and is computed in its own graph, so it may need a node."""
    if new in context.draft.constants and new.const_value is not None:
        node = ir.Node("", "Constant", [], [ir.AttrTensor("value", new.const_value)], name="")
    else:
        node = ir.Node("", "Identity", [new], name="")
    anchor = old.producer()
    assert anchor is not None
    _insert(node, anchor, context, change)
    return node.outputs[0]


def _erase_dead(
    candidates: list[ir.Node], released: list[ir.Value], change: Change, replaced: set[ir.Node]
) -> None:
    while candidates or released:
        if candidates:
            node = candidates.pop()
            unread = node.graph is not None and not any(map(use_count, node.outputs))
            if unread and (node in replaced or is_pure(node)):
                released += edit.erase(node)
                change.removed.append(node)
            continue
        value = released.pop()
        if use_count(value):
            change.touched += filter(None, [sole_reader(value)])
        elif (producer := value.producer()) is not None:
            candidates.append(producer)
        elif value.is_initializer() and not value.is_graph_input():
            edit.remove_initializer(value)


def _record_origins(root: ir.Node, context: Context, change: Change) -> None:
    drafted = set(change.added)
    change.added = [node for node in change.added if node.graph is not None]
    change.removed = sorted(
        (node for node in change.removed if node not in drafted and not is_op(node, "Constant")),
        key=context.positions.__getitem__,
    )
    change.lineage = tuple(lineage(node) for node in change.removed)
    for node in change.added:
        set_lineage(node, change.lineage or lineage(root))
        node.name = node.name or (root.name and f"{node.outputs[0].name}_{node.op_type}")
