"""Brings a model into the form that rules expect, without changing what it computes."""

from collections.abc import Iterator
from functools import partial

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from netweld import shapes
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import is_flatbuffer_graph
from netweld.graph import edit
from netweld.graph.names import separate_scopes, value_names
from netweld.graph.query import (
    constant_tensor,
    graphs_within,
    has_reference_attribute,
    is_op,
    is_sparse,
)
from netweld.rewrite.engine.context import DEFAULT_FOLD_LIMIT, Context
from netweld.rewrite.engine.facts import Facts, Infer
from netweld.rewrite.engine.registry import CALLS_PURE_FUNCTION, is_pure
from netweld.rewrite.engine.storage import Storage
from netweld.rounding import Rounding


def contexts(
    model: ir.Model, fold_limit: int = DEFAULT_FOLD_LIMIT, for_compiler: bool = False
) -> Iterator[Context]:
    """Each function body and then the main graph, ready to be rewritten."""
    storage, rounding = Storage(), Rounding(model)
    weights = (value.const_value for value in model.graph.initializers.values())
    weight_bytes = sum(tensor.nbytes for tensor in weights if tensor is not None)
    function_bodies = {function.graph for function in model.functions.values()}
    _mark_pure_calls(model)
    for root, infer in _bodies(model):
        names, in_function = value_names(root), root in function_bodies
        if "" in root.opset_imports:
            separate_scopes(root, names)
            if not in_function:
                _gather_constants(root)
        yield Context(
            root,
            root.opset_imports,
            Facts(infer),
            rounding,
            names,
            storage,
            fold_limit=fold_limit,
            for_compiler=for_compiler,
            in_function=in_function,
            copy_allowance=max(16 * fold_limit, weight_bytes // 100),
        )


def _bodies(model: ir.Model) -> Iterator[tuple[ir.Graph, Infer]]:
    if is_flatbuffer_graph(model):
        from netweld.rewrite import tflite

        yield from tflite.bodies(model)
        return
    for function in model.functions.values():
        yield function.graph, partial(_infer_function_body, function, model)
    yield model.graph, partial(shapes.infer, model)


def _mark_pure_calls(model: ir.Model) -> None:
    """A call is as pure as its function. Exporters list a function after those that it calls."""
    pure = set()
    bodies: list[ir.Function | ir.Graph] = [*model.functions.values(), model.graph]
    for body in bodies if model.functions else ():
        for node in body.all_nodes():
            if node.op_identifier() in pure:
                node.meta[CALLS_PURE_FUNCTION] = True
        if isinstance(body, ir.Function) and all(map(is_pure, body)):
            pure.add(body.identifier())


def _adopt_opset(function: ir.Function, domain: str, version: int) -> None:
    """A function may import another opset than its model, if its ops are the same in both."""

    def definition(op_type: str, opset: int) -> int | None:
        known = onnx.defs.has(op_type, opset, domain)
        return onnx.defs.get_schema(op_type, opset, domain).since_version if known else None

    own = function.opset_imports.get(domain, version)
    ops = {node.op_type for node in function.graph.all_nodes() if node.domain == domain}
    if all(definition(op, own) == definition(op, version) for op in ops):
        function.opset_imports[domain] = version


def inline_functions(model: ir.Model) -> None:
    for function in model.functions.values():
        for domain, version in model.opset_imports.items():
            _adopt_opset(function, domain, version)
    try:
        InlinePass()(model)
    except (ir.passes.PassError, ValueError) as error:
        cause = error.__cause__ or error
        raise UnsupportedError(f"cannot inline the model's local functions: {cause}") from error


def _gather_constants(root: ir.Graph) -> None:
    """Turn Constant nodes into initializers of the main graph, where any node can share them."""
    for graph in graphs_within(root):
        for node in graph:
            if not is_op(node, "Constant") or node.outputs[0].is_graph_output():
                continue
            tensor = constant_tensor(node.outputs[0])
            if tensor is not None and not is_sparse(node.outputs[0]):
                edit.erase(node)
                edit.turn_into_initializer(node.outputs[0], tensor, root)


def _infer_function_body(function: ir.Function, model: ir.Model) -> shapes.Shapes | None:
    """What holds for every call: nothing is assumed about inputs or the caller's attributes."""
    if any(map(has_reference_attribute, function.all_nodes())):
        return None
    notes = [(value, value.type, value.shape) for value in function.inputs]
    for value in function.inputs:
        value.type = value.shape = None
    try:
        functions = list(model.functions.values())
        return shapes.infer(
            ir.Model(function.graph, ir_version=model.ir_version, functions=functions)
        )
    finally:
        for value, value_type, shape in notes:
            value.type, value.shape = value_type, shape
