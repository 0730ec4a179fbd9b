"""Carries a model from one format to the other, or names what the other cannot hold."""

from collections.abc import Iterator

from netweld.errors import UnsupportedError
from netweld.formats.tflite import opcodes, schema
from netweld.formats.tflite.records import Dialect, OpaqueTable, Table, text

_TFLITE_VERSION = 3
_SHARED_TENSOR_TYPES = range(19)
_TFLITE_TENSOR_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_FIRST_CIRCLE_OPTIONS = 247
_CIRCLE_WEIGHTS_FORMAT = 127


def translate(model: Table, source: Dialect, target: Dialect) -> None:
    """Changes the writer's own copy of the model, subgraph, tensor and operator tables."""
    if obstacles := list(dict.fromkeys(_obstacles(model, source, target))):
        more = f", and {len(obstacles) - 5} more" if len(obstacles) > 5 else ""
        raise UnsupportedError(f"a {target} file cannot hold {', '.join(obstacles[:5])}{more}")
    if target is Dialect.TFLITE:
        model["version"] = _TFLITE_VERSION
    tags = {name: tag for tag, name in schema.QUANTIZATION_DETAILS[target].items()}
    for subgraph in model["subgraphs"]:
        for tensor in subgraph["tensors"] or ():
            parameters = tensor["quantization"]
            if parameters is not None and parameters["details"] is not None:
                name = schema.QUANTIZATION_DETAILS[source][parameters["details_type"]]
                tensor["quantization"] = parameters | {"details_type": tags[name]}
    # Any Circle opcode still listed is unused, but LiteRT would fail to resolve it.
    model["operator_codes"] = model["operator_codes"] and [
        code if opcodes.builtin_code(code) >= 0 else opcodes.new_code("ADD", 1)
        for code in model["operator_codes"]
    ]


def _obstacles(model: Table, source: Dialect, target: Dialect) -> Iterator[str]:
    yield from _foreign_fields(model, "Model", "the model", source, target)
    for subgraph in model["subgraphs"]:
        owner = f"subgraph {text(subgraph['name'])!r}"
        yield from _foreign_fields(subgraph, "SubGraph", owner, source, target)
        for operator in subgraph["operators"] or ():
            code = model["operator_codes"][operator["opcode_index"]]
            yield from _operator_obstacles(operator, code, source, target)
        for tensor in subgraph["tensors"] or ():
            yield from _tensor_obstacles(tensor, source, target)


def _operator_obstacles(
    operator: Table, code: Table, source: Dialect, target: Dialect
) -> Iterator[str]:
    number, owner = opcodes.builtin_code(code), f"op {opcodes.domain_and_type(code)[1]}"
    options, options_type = operator["builtin_options"], operator["builtin_options_type"]
    if number < 0 or number not in schema.enumeration("BuiltinOperator"):
        yield owner
    elif options_type >= _FIRST_CIRCLE_OPTIONS or any(
        isinstance(table, OpaqueTable) for table in (options, operator["builtin_options_2"])
    ):
        yield f"the options of {owner}"
    elif options is not None:
        name = schema.enumeration("BuiltinOptions")[options_type]
        yield from _foreign_fields(options, name, owner, source, target)
        if options.get("weights_format") == _CIRCLE_WEIGHTS_FORMAT:
            yield f"the SHUFFLED16x1FLOAT32 weights of {owner}"


def _tensor_obstacles(tensor: Table, source: Dialect, target: Dialect) -> Iterator[str]:
    owner = f"tensor {text(tensor['name'])!r}"
    yield from _foreign_fields(tensor, "Tensor", owner, source, target)
    if tensor["type"] not in _SHARED_TENSOR_TYPES:
        names = _TFLITE_TENSOR_TYPES | schema.enumeration("TensorType")
        yield f"type {names.get(tensor['type'], tensor['type'])} of {owner}"
    parameters = tensor["quantization"]
    if parameters is None or parameters["details"] is None:
        return
    name = schema.QUANTIZATION_DETAILS[source].get(parameters["details_type"], "quantization")
    is_shared = name in schema.QUANTIZATION_DETAILS[target].values()
    if is_shared and isinstance(parameters["details"], dict):
        yield from _foreign_fields(parameters["details"], name, owner, source, target)
    else:
        yield f"the {name} of {owner}"


def _foreign_fields(
    table: Table, name: str, owner: str, source: Dialect, target: Dialect
) -> Iterator[str]:
    for field, kind in schema.OWN_FIELDS[source].get(name, {}).items():
        content = table[field]
        if isinstance(kind, schema.Scalar):
            is_set = content != kind.default
        else:
            is_set = content is not None and len(content) > 0
        if is_set and field not in schema.layout(name, target):
            yield f"the {field} of {owner}"
