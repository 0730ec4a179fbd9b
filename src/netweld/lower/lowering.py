"""`lower`: a cleaned graph becomes a `Program` and its packed weights."""

import onnx_ir as ir

from netweld.dims import symbol_name
from netweld.graph.query import Array
from netweld.lower.batches import plan_batch
from netweld.lower.context import Context
from netweld.lower.link import Linker
from netweld.lower.memory import Memory
from netweld.lower.quantized.codes import keep_codes
from netweld.lower.schedule.setting import Setting
from netweld.lower.walk import Walk
from netweld.program.machine import Machine
from netweld.program.program import Program
from netweld.rounding import Rounding
from netweld.shapes import Shapes, infer


def _expected_sizes(graph: ir.Graph, shapes: Shapes) -> dict[str, int]:
    """The first of several axes is taken for a batch, and most batches are of one."""
    firsts = [shape[0] for v in graph.inputs if (shape := shapes.of(v).shape) and len(shape) > 1]
    return {name: 1 for size in firsts if (name := symbol_name(size))}


def lower(model: ir.Model, machine: Machine, *, winograd: bool) -> tuple[Program, Array]:
    keep_codes(model.graph, machine.isa)
    shapes = infer(model, assume_equal=True)
    memory = Memory(machine.isa.lanes)
    setting = Setting(machine, memory, winograd, _expected_sizes(model.graph, shapes))
    opsets = {"" if name == "ai.onnx" else name: n for name, n in model.opset_imports.items()}
    walk = Walk(Context(setting, shapes, opsets, Rounding(model)))
    walk.context.known_symbols.update(shapes.input_symbols)
    inputs = [walk.arrival(value) for value in model.graph.inputs]
    linker = Linker(setting)
    body = linker.block(walk.block(model.graph))
    buffers, weights = linker.buffers_and_weights()
    counts = dict(linker.op_counts), dict(linker.numpy_ops)
    program = Program(inputs, body, buffers, shapes.constraints, shapes.assumptions, *counts)
    program.batch = plan_batch(model.graph, shapes, program, machine, weights.nbytes)
    return program, weights
