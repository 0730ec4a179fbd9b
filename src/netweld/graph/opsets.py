"""Nodes that the compiler makes may be of another opset than the model around them."""

import onnx
import onnx_ir as ir

# Unlike `ir.Node.version`, a note survives when the node's subgraph is serialized.
_NOTE = "netweld.opset"


def pin_opset(node: ir.Node, version: int) -> None:
    node.version = version
    node.metadata_props[_NOTE] = str(version)


def unpin_opset(node: ir.Node) -> None:
    node.version = None
    node.metadata_props.pop(_NOTE, None)


def opset_of(node: ir.Node | onnx.NodeProto, imported: int) -> int:
    """The opset that gives the node its meaning, in a graph that imports `imported`."""
    if isinstance(node, ir.Node):
        return node.version or imported
    return next((int(note.value) for note in node.metadata_props if note.key == _NOTE), imported)
