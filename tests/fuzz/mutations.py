"""Damage to a file's bytes, and to a model's meaning."""

import struct

import numpy as np
import onnx
from onnx import numpy_helper

from netweld.formats.onnx.walk import bodies

INTEGERS = [0, 0, 1, 1, 2, 3, 4, 5, 7, 16, -1, -1, -2, -5, 255, 65536, 2**31 - 1, -(2**31)]
LONGS = [*INTEGERS, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 1e-40, 1e6, 3e38, np.inf, -np.inf, np.nan]
NAMES = ["", "x", "</script>", 'a"b', "[red]", "../x", "a b\n", "\0", "%0", "é"]
OPS = sorted(
    (schema.name, schema.min_input, schema.max_input)
    for schema in onnx.defs.get_all_schemas()
    if not schema.domain
)
_LAST_TFLITE_OP, _INT32 = 161, 2


def mutate_bytes(data, pick):
    data = bytearray(data)
    at = pick.randrange(len(data))
    kind = pick.random()
    if kind < 0.05:
        del data[at:]
    elif kind < 0.1:
        del data[at : at + pick.randint(1, 8)]
    elif kind < 0.3:
        data[at] ^= 1 << pick.randrange(8)
    elif kind < 0.5:
        data[at] = pick.choice([0, 1, 2, 3, 127, 128, 255])
    else:
        # Most of what a flatbuffer means is in small aligned integers.
        words = np.frombuffer(bytes(data[: len(data) // 4 * 4]), np.int32)
        small = np.flatnonzero((words >= -1) & (words < 40)).tolist() or [0]
        at = 4 * pick.choice(small)
        data[at : at + 4] = struct.pack("<i", pick.choice(INTEGERS))
    return bytes(data) or b"\0"


def mutate_tables(model, pick):
    """Changes an unpacked TFLite or Circle model in place, so that it still parses."""
    graph, kind = model.subgraphs[0], pick.random()
    operator, tensor = pick.choice(graph.operators), pick.choice(graph.tensors)
    buffer, options = model.buffers[tensor.buffer], operator.builtinOptions
    if kind < 0.2:
        code = model.operatorCodes[operator.opcodeIndex]
        code.builtinCode = pick.randint(0, _LAST_TFLITE_OP)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    elif kind < 0.4:
        owner, side = pick.choice([operator, operator, graph]), pick.choice(["inputs", "outputs"])
        setattr(owner, side, _edited(getattr(owner, side), range(-1, len(graph.tensors)), pick))
    elif kind < 0.6 and options is not None:
        field = pick.choice(sorted(vars(options)))
        is_large = field.startswith(("stride", "dilation", "filter", "axis", "block", "depth"))
        small = range(2 if isinstance(getattr(options, field), bool) else 6)
        setattr(options, field, pick.choice(INTEGERS if is_large else small))
    elif kind < 0.65:
        tensor.type = pick.randrange(19)
    elif kind < 0.9 and buffer.data is not None and tensor.type == _INT32:
        numbers = _edited(np.frombuffer(buffer.data, np.int32), INTEGERS, pick)
        buffer.data = np.array(numbers, np.int32).view(np.uint8)
    else:
        tensor = pick.choice([tensor, graph.tensors[0]])
        tensor.shape = _edited(tensor.shape, INTEGERS, pick)


def _edited(items, values, pick):
    _edit_list(copy := [int(item) for item in items], values, pick)
    return copy


def mutate_model(model, pick):
    """Changes the model in place, or leaves it if it has nothing of the chosen kind."""
    body = pick.choice([body for body in bodies(model) if body.node] or [model.graph])
    if body.node:
        pick.choice(_MUTATIONS)(model, body, pick.choice(body.node), pick)


def _edit_list(items, values, pick):
    kind = pick.random()
    if items and kind < 0.7:
        items[pick.randrange(len(items))] = pick.choice(values)
    elif items and kind < 0.85:
        del items[pick.randrange(len(items))]
    else:
        items.append(pick.choice(values))


def _attribute(model, body, node, pick):
    if not node.attribute:
        return
    found = pick.choice(node.attribute)
    if found.type == found.INTS:
        _edit_list(found.ints, LONGS, pick)
    elif found.type == found.INT:
        found.i = pick.choice(LONGS)
    elif found.type == found.FLOAT:
        found.f = pick.choice(FLOATS)
    elif found.type == found.STRING:
        found.s = pick.choice([b"", b"VALID", b"SAME_UPPER", b"cubic", b"wrap", b"\xff"])
    else:
        node.attribute.remove(found)


def _new_attribute(model, body, node, pick):
    if not onnx.defs.has(node.op_type, opset := model.opset_import[0].version):
        return
    formals = onnx.defs.get_schema(node.op_type, opset).attributes
    absent = sorted(formals.keys() - {found.name for found in node.attribute})
    for name in pick.sample(absent, min(1, len(absent))):
        found = node.attribute.add(name=name, type=int(formals[name].type))
        if found.type == found.INTS:
            found.ints.extend(pick.choices(INTEGERS[:10], k=pick.choice([0, 1, 2, 2, 4])))
        found.i, found.f = pick.choice(INTEGERS), pick.choice(FLOATS)


def _rewire(model, body, node, pick):
    names = [name for other in body.node for name in (*other.input, *other.output)]
    _edit_list(node.input if pick.random() < 0.8 else node.output, [*names, ""], pick)


def _op_type(model, body, node, pick):
    node.op_type = pick.choice([op for op, low, high in OPS if low <= len(node.input) <= high])
    if pick.random() < 0.9:
        del node.attribute[:]


def _constant(model, body, node, pick):
    if not model.graph.initializer:
        return
    tensor = pick.choice(model.graph.initializer)
    array = numpy_helper.to_array(tensor).copy()
    kind = pick.random()
    if kind < 0.5 and array.size:
        value = np.array(pick.choice(FLOATS if array.dtype.kind == "f" else LONGS))
        array.flat[pick.randrange(array.size)] = value.astype(array.dtype)
    elif kind < 0.85:
        shape = list(array.shape)
        _edit_list(shape, [0, 1, 2, 3, 5], pick)
        array = np.resize(array, shape)
    else:
        array = array.astype(pick.choice(["f2", "f4", "f8", "i4", "i8", "u1", "?"]))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _interface(model, body, node, pick):
    declared = pick.choice([*model.graph.input, *model.graph.input, *model.graph.output])
    tensor = declared.type.tensor_type
    kind = pick.random()
    if kind < 0.5 and tensor.shape.dim:
        pick.choice(tensor.shape.dim).dim_value = pick.choice(LONGS)
    elif kind < 0.65 and tensor.shape.dim:
        pick.choice(tensor.shape.dim).dim_param = pick.choice(NAMES)
    elif kind < 0.75 and tensor.shape.dim:
        del tensor.shape.dim[0]
    elif kind < 0.8:
        tensor.ClearField("shape")
    elif kind < 0.85:
        tensor.shape.dim.add(dim_value=2)
    else:
        tensor.elem_type = pick.randrange(26)


def _rename(model, body, node, pick):
    old, new = pick.choice([*node.input, *node.output, ""]), pick.choice(NAMES)
    node.name = pick.choice(NAMES)
    for other in (other for inner in bodies(model) for other in inner.node):
        for names in (other.input, other.output):
            names[:] = [new if name == old else name for name in names]
    for named in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        named.name = new if named.name == old else named.name


def _extra_output(model, body, node, pick):
    model.graph.output.add(name=pick.choice([*node.input, *node.output, ""]))


def _opset(model, body, node, pick):
    model.opset_import[0].version = pick.randint(5, onnx.defs.onnx_opset_version() + 1)


_MUTATIONS = [
    *[_attribute, _constant, _constant] * 2,
    *[_new_attribute, _rewire, _op_type, _interface] * 2,
    _rename,
    _extra_output,
    _opset,
]
