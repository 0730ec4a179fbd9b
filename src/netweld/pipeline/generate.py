"""The cold path of compiling: a model's way from its file to object code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from netweld import convert, evaluate, shapes
from netweld.codegen.emit import emit_program
from netweld.codegen.pool import pool_module
from netweld.codegen.target import compile_object
from netweld.errors import UnsupportedError
from netweld.graph.query import Array
from netweld.lower.lowering import lower
from netweld.lower.refusal import completed
from netweld.pipeline.compilers import compile_modules
from netweld.program.machine import Machine, generic_isa
from netweld.program.program import Operator, Program, Signature
from netweld.rewrite import rewrite
from netweld.rewrite.interface import overridable_initializers
from netweld.runtime.executable import Artifact
from netweld.runtime.host_steps import HostFunction
from netweld.runtime.session import Variant
from netweld.shapes.scope import standard_opsets


@dataclass(frozen=True)
class Generated:
    """`modules` is LLVM IR by symbol."""

    program: Program
    weights: Array
    modules: dict[str, str]


def _type_name(declared: ir.TypeProtocol | None, inferred: str | None) -> str:
    if isinstance(declared, ir.SequenceType | ir.OptionalType):
        kind = "seq" if isinstance(declared, ir.SequenceType) else "optional"
        return f"{kind}({_type_name(declared.elem_type, None)})"
    dtype = declared.dtype if declared else None
    if inferred and not dtype:
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(inferred, inferred) })"
    return f"tensor({dtype.name.lower() if dtype else 'undefined'})"


def _signature(value: ir.Value, dtype: str | None = None, inferred: Any = None) -> Signature:
    """As declared, except where inference knows a size or the rank better."""
    dims: list[int | str | None] | None = None
    if value.shape is not None:
        dims = [
            (d if d >= 0 else None) if isinstance(d, int) else d.value or None for d in value.shape
        ]
    if inferred is not None:
        stated = dims if dims is not None and len(dims) == len(inferred) else [None] * len(inferred)
        dims = [
            size if isinstance(size, int) else None if isinstance(name, int) else name
            for size, name in zip(inferred, stated, strict=True)
        ]
    return Signature(value.name or "", _type_name(value.type, dtype), dims)


def generate(
    model: ir.Model,
    machine: Machine,
    input_shapes: shapes.InputShapes | None,
    winograd: bool,
    variant: Variant,
    progress: Callable[[str], None],
) -> Generated:
    shapes.set_input_shapes(model, input_shapes)
    if convert.needs_conversion(model):
        model = convert.to_onnx(model)
    graph = model.graph
    # Defaults are constants until a caller overrides them, which compiles a variant.
    defaults = overridable_initializers(model)
    overridable = list(map(_signature, defaults))
    frozen = {value for value in defaults if value.name not in variant.overridden}
    graph.inputs[:] = [value for value in graph.inputs if value not in frozen]
    for value in defaults:
        if value not in frozen:
            del graph.initializers[value.name or ""]
            value.const_value = None
    fixed: dict[str | None, tuple[int, ...]] = dict(variant.shapes)
    for value in graph.inputs:
        value.shape = ir.Shape(fixed[value.name]) if value.name in fixed else value.shape
    inputs = [_signature(value) for value in graph.inputs if value not in defaults]
    progress("Optimizing")
    try:
        rewrite(model, for_compiler=True)
        progress("Scheduling and packing weights")
        program, weights = lower(model, machine, winograd=winograd)
    except UnsupportedError as error:
        raise completed(error, graph, standard_opsets(model.opset_imports)) from None
    except MemoryError as error:
        raise UnsupportedError(f"there is not enough memory to compile: {error}") from None
    program.input_signatures, program.overridable = inputs, overridable
    program.output_signatures = [
        _signature(value, port.dtype, port.shape)
        for value, port in zip(graph.outputs, program.body.results, strict=True)
    ]
    return Generated(program, weights, emit_program(program, machine.isa))


def assemble(generated: Generated, machine: Machine, progress: Callable[[str], None]) -> Artifact:
    kernels = compile_modules(generated.modules, machine.isa, machine.threads, progress)
    baseline = generic_isa(machine.isa.architecture)
    pool = compile_object(pool_module(baseline), baseline)
    return Artifact(generated.program, generated.weights, kernels, pool)


def load_operator(operator: Operator) -> HostFunction:
    return evaluate.Operator(onnx.NodeProto.FromString(operator.node), operator.opsets).run
