"""Einsum, as views, sums and matrix products of two operands at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, product
from netweld.graph.query import Array, attribute, constant_array
from netweld.lower.nodes.context import Context, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand, output_for
from netweld.lower.ops.matmul import as_left_operand, times_constant, times_tensor
from netweld.lower.ops.reduction import collapsed
from netweld.lower.schedule.packing import Filters
from netweld.program.expression import load, result
from netweld.program.kernels import Pass
from netweld.program.view import View, replaced

# A letter, or for an axis of the ellipsis its place from the end.
Label = str | int


@dataclass(frozen=True)
class _Operand:
    """Labels are distinct, and no axis has size 1. `array` is the view's content, if constant."""

    view: View
    labels: list[Label]
    array: Array | None = None

    def order(self, labels: Sequence[Label]) -> list[int]:
        return [self.labels.index(label) for label in labels if label in self.labels]


def _labels(term: str, rank: int) -> list[Label]:
    head, dots, tail = term.partition("...")
    spare = rank - len(head) - len(tail)
    need(spare >= 0 if dots else spare == 0)
    return [*head, *range(-spare, 0), *tail]


def _operand(context: Context, index: int, labels: list[Label]) -> _Operand:
    view, array = context.floats(index), constant_array(context.node.inputs[index])
    kept: dict[Label, int] = {}
    for axis, label in enumerate(labels):
        if view.shape[axis] != 1 and (first := kept.setdefault(label, axis)) != axis:
            context.require_equal(view.shape[first], view.shape[axis])
            view, array = context.plain(view), None
            diagonal = view.strides[first] + view.strides[axis]
            view = replace(view, strides=replaced(view.strides, first, diagonal))
    squeezed = None if array is None else array.squeeze()
    return _Operand(view.permuted(list(kept.values())), list(kept), squeezed)


def _summed(context: Context, given: _Operand, needed: set[Label]) -> _Operand:
    axes = [axis for axis, label in enumerate(given.labels) if label not in needed]
    if not axes:
        return given
    total = collapsed(context, given.view, axes, ([Pass("add", load(given.view))], result()))
    kept = [label for label in given.labels if label in needed]
    return _Operand(total.permuted(given.order(kept)), kept)


def _multiplied(context: Context, a: _Operand, b: _Operand, needed: set[Label]) -> _Operand:
    a, b = _summed(context, a, needed | {*b.labels}), _summed(context, b, needed | {*a.labels})
    a, b = (b, a) if a.array is not None else (a, b)
    sizes: dict[Label, Size] = {}
    for each in (a, b):
        for label, size in zip(each.labels, each.view.shape, strict=True):
            context.require_equal(sizes.setdefault(label, size), size)
    shared = [label for label in a.labels if label in b.labels]
    batch, depth = (
        [label for label in shared if (label in needed) == kept] for kept in (True, False)
    )
    rows, columns = ([label for label in each.labels if label not in shared] for each in (a, b))
    labels = [*batch, *rows, *columns]
    shape = tuple(sizes[label] for label in labels)

    def lengths(*runs: list[Label]) -> tuple[Size, ...]:
        return *shape[: len(batch)], *(product(sizes[label] for label in run) for run in runs)

    def arranged(each: _Operand, *runs: list[Label]) -> View:
        order = each.order([*batch, *(label for run in runs for label in run)])
        return context.reshaped(each.view.permuted(order), lengths(*runs))

    if not depth:
        singly = [[[label] for label in run] for run in (rows, columns)]
        views = [
            arranged(a, *singly[0], *[[]] * len(columns)),
            arranged(b, *[[]] * len(rows), *singly[1]),
        ]
        output = output_for(context, views, shape, "float32")
        first, second = (operand(context, view, output) for view in views)
        return _Operand(context.emit(output, first * second), labels)
    output = context.memory.allocate("float32", lengths(rows, columns))
    left = as_left_operand(context, arranged(a, rows, depth))
    if b.array is not None and b.array.size and not batch:
        order = b.order([*columns, *depth])
        array = np.reshape(b.array.transpose(order), (1, *static(lengths(columns, depth))))
        times_constant(
            context, left, Filters(array, (b.view, *order, len(depth))), output, result()
        )
    else:
        times_tensor(context, left, arranged(b, depth, columns), output, result())
    return _Operand(context.reshaped(output, shape), labels)


@lowers("Einsum", unless="on integers")
def lower_einsum(context: Context, node: ir.Node) -> None:
    listed, arrow, wanted = attribute(node, "equation", "").replace(" ", "").partition("->")
    terms, shape = listed.split(","), context.output_shape
    need(len(terms) == len(node.inputs))
    if not arrow:
        once = sorted(letter for letter in listed if letter.isalpha() and listed.count(letter) == 1)
        wanted = "..." + "".join(once)
    labels = _labels(wanted, len(shape))
    total, *others = (
        _operand(context, n, _labels(term, len(context.shape(node.inputs[n]))))
        for n, term in enumerate(terms)
    )
    while others:
        following = others.pop(0)
        needed = {*labels, *(label for other in others for label in other.labels)}
        total = _multiplied(context, total, following, needed)
    total = _summed(context, total, set(labels))
    view = total.view.permuted(total.order(labels))
    for axis, label in enumerate(labels):
        view = view if label in total.labels else view.with_axis(axis)
    context.define(view)
