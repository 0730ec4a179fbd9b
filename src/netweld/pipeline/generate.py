"""The cold path of compiling: a model's way from its graph to a program."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from netweld import convert, shapes
from netweld.errors import UnsupportedError
from netweld.formats.onnx.stand_ins import map_types
from netweld.lower.lowering import lower
from netweld.lower.nodes.refusal import completed
from netweld.lower.schedule.choices import Choices
from netweld.program.machine import Machine
from netweld.program.program import Program, Step
from netweld.program.script import Interface, Signature
from netweld.program.weights import Pack, Weights
from netweld.rewrite import rewrite
from netweld.rewrite.engine.interface import overridable_initializers
from netweld.runtime.variants import Variant
from netweld.shapes.nodes.scope import standard_opsets
from netweld.shapes.sizes.namesakes import namesakes, set_apart, strangers


def _type_name(declared: ir.TypeProtocol | None, inferred: str | None) -> str:
    if isinstance(declared, ir.SequenceType | ir.OptionalType):
        kind = "seq" if isinstance(declared, ir.SequenceType) else "optional"
        return f"{kind}({_type_name(declared.elem_type, None)})"
    if types := map_types(declared):
        return f"map({types[0].name},tensor({types[1].name}))".lower()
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
    *,
    known: Sequence[Pack] = (),
    assumes: bool = True,
    choices: Choices | None = None,
    needs: Callable[[Step], None] | None = None,
) -> tuple[Interface, Program, Weights]:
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
    inputs = [_signature(value) for value in graph.inputs if value not in defaults]
    for axes in variant.apart:
        set_apart(graph, axes)
    for unrelated in strangers(graph):
        set_apart(graph, unrelated)
    progress("Optimizing")
    try:
        rewrite(model, for_compiler=True)
        progress("Scheduling and packing weights")
        lowered = lower(
            model,
            machine,
            winograd=winograd,
            may_assume=lambda assumption: assumes and str(assumption) not in variant.doubted,
            known=known,
            choices=choices,
            needs=needs,
        )
    except UnsupportedError as error:
        raise completed(error, graph, standard_opsets(model.opset_imports)) from None
    except MemoryError as error:
        raise UnsupportedError(f"there is not enough memory to compile: {error}") from None
    outputs = [
        _signature(value, port.dtype, port.shape)
        for value, port in zip(graph.outputs, lowered.program.outputs, strict=True)
    ]
    counts = lowered.op_counts, lowered.numpy_ops
    interface = Interface(inputs, outputs, overridable, namesakes(graph), *counts)
    return interface, lowered.program, lowered.weights
