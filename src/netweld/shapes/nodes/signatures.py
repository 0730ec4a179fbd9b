"""What ONNX's schemas say about an op: its operands, its attributes and its result types."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import onnx
import onnx_ir as ir


@dataclass(frozen=True)
class Signature:
    schema: onnx.defs.OpSchema
    required_inputs: tuple[int, ...]
    most_inputs: int
    most_outputs: int
    required_attributes: tuple[str, ...]
    attribute_types: dict[str, int]
    # Per output: its only possible type, or the inputs that share its type.
    output_types: tuple[ir.DataType | tuple[int, ...], ...]

    def fault(self, node: ir.Node) -> str | None:
        """How the node departs from the signature."""
        for index in self.required_inputs:
            if index >= len(node.inputs) or node.inputs[index] is None:
                return f"its input {self.schema.inputs[index].name!r} is missing"
        if any(value is not None for value in node.inputs[self.most_inputs :]):
            return f"it has {len(node.inputs)} inputs, but takes at most {self.most_inputs}"
        if not 1 <= len(node.outputs) <= self.most_outputs:
            return f"it cannot have {len(node.outputs)} outputs"
        for name in self.required_attributes:
            if name not in node.attributes:
                return f"its attribute {name!r} is missing"
        for name, found in node.attributes.items():
            expected = self.attribute_types.get(name, found.type)
            if found.type != expected and not found.is_ref():
                wanted = ir.AttributeType(expected).name
                return f"its attribute {name!r} must be {wanted}, not {found.type.name}"
        return None


@lru_cache(maxsize=2048)
def signature(domain: str, op_type: str, opset: int) -> Signature | None:
    if not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return Signature(
        schema,
        tuple(
            index
            for index, formal in enumerate(schema.inputs[: schema.min_input])
            if formal.option != optional
        ),
        schema.max_input,
        schema.max_output,
        tuple(name for name, formal in schema.attributes.items() if formal.required),
        {name: cast(Any, formal.type).value for name, formal in schema.attributes.items()},
        tuple(_output_type(schema, formal) for formal in schema.outputs),
    )


def _output_type(
    schema: onnx.defs.OpSchema, output: onnx.defs.OpSchema.FormalParameter
) -> ir.DataType | tuple[int, ...]:
    if not output.is_homogeneous:
        return ()
    only = next(iter(output.types))
    if len(output.types) == 1 and only.startswith("tensor("):
        return ir.DataType[only.removeprefix("tensor(").removesuffix(")").upper()]
    return tuple(i for i, formal in enumerate(schema.inputs) if formal.type_str == output.type_str)
