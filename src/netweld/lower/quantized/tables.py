"""A chain of elementwise ops from one 8-bit tensor to another becomes a table of 256 codes.

This is decided and computed on the graph, so every ISA gets the same table.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from netweld.evaluate import run_node
from netweld.graph import edit
from netweld.graph.query import Array, constant_array, input_at, is_op, readers
from netweld.lower.quantized.editor import Editor

BYTES = ("uint8", "int8")

# These alone cost less than a table.
_CHEAP = ("QuantizeLinear", "DequantizeLinear", "Relu", "Clip", "Add", "Sub", "Mul", "Neg", "Abs")
_COSTLY = (
    *("Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Tanh", "Gelu", "Mish", "Softplus"),
    *("Softsign", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Min", "Max"),
    *("Erf", "Exp", "Log", "Pow", "Sqrt", "Reciprocal", "Div", "Sin", "Cos"),
)
_MOST_OPS = 48
# So many cheap ops cost more, as a gate that is written out does.
_LONG_CHAIN = 7


def _byte_type(node: ir.Node) -> str | None:
    """Of the codes that the node makes or reads."""
    is_coding = is_op(node, "QuantizeLinear", "DequantizeLinear")
    zero = constant_array(input_at(node, 2)) if is_coding else None
    return zero.dtype.name if zero is not None and zero.dtype.name in BYTES else None


def _variables(node: ir.Node) -> list[ir.Value] | None:
    """None unless the op is elementwise and its constants are single numbers."""
    constants = {value: constant_array(value) for value in node.inputs if value}
    are_single = all(array is None or array.shape in ((), (1,)) for array in constants.values())
    if not is_op(node, *_CHEAP, *_COSTLY) or not are_single:
        return None
    return [value for value, array in constants.items() if array is None]


def _longest_chain(last: ir.Node) -> list[ir.Node]:
    """In order, from a DequantizeLinear of the one source. Nothing else reads what is between."""
    chain, longest, sources = [last], [], set(_variables(last) or ())
    while len(chain) < _MOST_OPS:
        makers = (
            (value, node, operands)
            for value in sources
            if (node := value.producer()) is not None and node.graph is last.graph
            if not value.is_graph_output() and all(each in chain for each in readers(value))
            if (operands := _variables(node)) is not None
        )
        # By name, so that the order of a set decides nothing.
        found = min(makers, key=lambda maker: maker[0].name or "", default=None)
        if found is None:
            break
        chain.insert(0, found[1])
        sources = sources - {found[0]} | set(found[2])
        reads_codes = is_op(chain[0], "DequantizeLinear") and _byte_type(chain[0])
        if reads_codes and sources == {chain[0].inputs[0]}:
            longest = list(chain)
    return longest


def _table(chain: list[ir.Node], opsets: Mapping[str, int]) -> Array:
    """By the bits of a code, so a negative one counts from the end."""
    codes = np.arange(256, dtype=np.uint8).view(str(_byte_type(chain[0])))
    known = {chain[0].inputs[0]: codes}
    for node in chain:
        arrays = [
            known[value] if value in known else constant_array(value) for value in node.inputs
        ]
        (known[node.outputs[0]],) = run_node(node, arrays, opsets)
    return known[chain[-1].outputs[0]]


def _keeps_rank(chain: list[ir.Node]) -> bool:
    """A constant with one axis would give it to a source that has none."""
    source = chain[0].inputs[0]
    operands = (value for node in chain if not _byte_type(node) for value in node.inputs)
    arrays = (array for array in map(constant_array, operands) if array is not None)
    return bool(source and source.shape) or not any(array.ndim for array in arrays)


def tabulate(editor: Editor, node: ir.Node) -> None:
    chain = _longest_chain(node) if is_op(node, "QuantizeLinear") and _byte_type(node) else []
    is_costly = len(chain) >= _LONG_CHAIN or any(each.op_type in _COSTLY for each in chain)
    if not is_costly or not _keeps_rank(chain):
        return
    table = editor.constant(_table(chain, editor.opsets), node)
    indices = editor.made("Cast", [chain[0].inputs[0]], chain, to=ir.DataType.INT32)
    edit.swap_producers(editor.made("Gather", [table, indices], chain), node.outputs[0])
    for each in reversed(chain):
        edit.erase(each)
