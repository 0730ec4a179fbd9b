"""`lower`: a cleaned graph becomes a `Program` and its packed weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from netweld.dims import symbol_name
from netweld.lower.nodes.appends import isolate_appends
from netweld.lower.nodes.batches import split_batch
from netweld.lower.nodes.context import Context
from netweld.lower.nodes.control import TRIPS, finished
from netweld.lower.nodes.crossings import departure, take_inputs
from netweld.lower.nodes.walk import walk
from netweld.lower.passes.link import Linker
from netweld.lower.quantized.codes import keep_codes
from netweld.lower.schedule.choices import Choices
from netweld.lower.schedule.setting import Setting
from netweld.lower.tensors.memory import Memory
from netweld.program.machine import Machine
from netweld.program.program import Program, Step
from netweld.program.weights import Pack, Weights
from netweld.rounding import Rounding
from netweld.shapes import Shapes, infer
from netweld.shapes.inference import MayAssume


@dataclass(frozen=True)
class Lowered:
    program: Program
    weights: Weights
    op_counts: dict[str, int]
    numpy_ops: dict[str, int]


def _expected_sizes(graph: ir.Graph, shapes: Shapes) -> dict[str, int]:
    """The first of several axes is taken for a batch, and most batches are of one."""
    firsts = [shape[0] for v in graph.inputs if (shape := shapes.of(v).shape) and len(shape) > 1]
    return {name: 1 for size in firsts if (name := symbol_name(size))}


def lower(
    model: ir.Model,
    machine: Machine,
    *,
    winograd: bool,
    may_assume: MayAssume,
    known: Sequence[Pack] = (),
    choices: Choices | None = None,
    needs: Callable[[Step], None] | None = None,
) -> Lowered:
    """Weights that one of the `known` packs has are left there.

    Before any are packed, `needs` is told of each step that runs at typical sizes. With it, the
    weights that only some sizes need are postponed.
    """
    isolate_appends(model.graph)
    keep_codes(model.graph, machine.isa)
    graph, shapes = model.graph, infer(model, assume_equal=True, may_assume=may_assume)
    memory = Memory(machine.isa.lanes)
    setting = Setting(machine, memory, winograd, _expected_sizes(graph, shapes))
    setting.choices = choices or setting.choices
    opsets = {"" if name == "ai.onnx" else name: n for name, n in model.opset_imports.items()}
    context = Context(setting, shapes, opsets, Rounding(model))
    inputs, outputs = take_inputs(context, list(graph.inputs)), []
    context.assign({TRIPS: 0})
    walk(context, graph)
    for value in graph.outputs:
        context.node = value.producer() or ir.node("Identity", [], name=value.name)
        outputs.append(departure(context, value))
        context.handed.add(outputs[-1].buffer)

    def settled(step: Step) -> None:
        if needs and setting.typical(step.chosen + 1) > 1:
            needs(step)

    linker = Linker(setting, inputs, outputs, settled)
    body = linker.link(finished(context))
    buffers, weights = linker.buffers_and_weights(known, postpones=needs is not None)
    weight_bytes = weights.nbytes + sum(each.size for each in weights.postponed)
    program = Program(inputs, body, outputs, buffers, setting.expected)
    split_batch(program, graph, shapes, machine, weight_bytes)
    return Lowered(program, weights, dict(linker.op_counts), dict(linker.numpy_ops))
