"""If, Loop, Scan and SequenceMap."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from netweld import dims
from netweld.dims import Dim, Size
from netweld.shapes.facts import Element, Fact, Items, PartialShape, common_shape
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown
from netweld.shapes.rules.arithmetic import select
from netweld.shapes.walk import enter

_MOST_PASSES = 16


def _enter(site: Site, name: str, inputs: Sequence[Fact], outputs: int) -> list[Fact]:
    graph = site.attribute(name)
    site.check(
        (len(graph.inputs), len(graph.outputs)) == (len(inputs), outputs),
        f"its {name} has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs, "
        f"but needs {len(inputs)} and {outputs}",
    )
    return enter(site.scope, graph, inputs)


def _either_items(one: Items, other: Items) -> Items:
    shape = common_shape(items.shape for items in (one, other) if items.length != 0)
    return Items(
        one.dtype or other.dtype, shape, one.length if one.length == other.length else None
    )


def _either(site: Site, condition: Size | None, one: Fact, other: Fact) -> Fact:
    """What is known of a value that is `one` where the condition holds, and else `other`."""

    def pick(left: Element, right: Element) -> Size | None:
        size = select(condition, left, right)
        if not isinstance(size, int | Dim):
            return None
        # What a branch that is not taken would have found in the data has no value.
        return size if left == right or site.known.symbols.are_inputs(size) else None

    if one is other:
        return one
    if one.items and other.items:
        return Fact(items=_either_items(one.items, other.items))
    dtype = one.dtype or other.dtype
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return Fact(dtype)
    shape = list(map(pick, one.shape, other.shape))
    if one.shape != other.shape or one.values is None or other.values is None:
        return site.tensor(shape, dtype=dtype)
    return site.tensor(shape, map(pick, one.values, other.values), dtype=dtype)


@rule("If")
def if_(site: Site) -> list[Fact]:
    count, condition = len(site.node.outputs), site.fact().single
    taken, other = (_enter(site, name, (), count) for name in ("then_branch", "else_branch"))
    if isinstance(condition, int):
        return taken if condition else other
    return [_either(site, condition, *pair) for pair in zip(taken, other, strict=True)]


class _Carried:
    """What holds for a loop-carried value on every trip. It only ever loses detail."""

    def __init__(self, initial: Fact) -> None:
        initial = initial.content or initial
        self.dtype = initial.dtype
        self.shape: PartialShape | None = initial.shape
        self.items = initial.items

    def fact(self, site: Site) -> Fact:
        if self.items is not None:
            return Fact(items=self.items)
        return site.tensor(self.shape, dtype=self.dtype)

    def admit(self, result: Fact) -> bool:
        """Widen to cover the result of one more trip; False if it was already covered."""
        before = self.shape, self.items
        result = result.content or result
        self.shape = common_shape([self.shape, result.shape])
        if self.items is not None:
            self.items = _either_items(self.items, result.items or Items())
        return before != (self.shape, self.items)


def _settle(
    site: Site, initial: Sequence[Fact], trip: Callable[[list[Fact]], list[Fact]]
) -> tuple[list[Fact], list[Fact]]:
    """The carried values after any number of trips, and the outputs of a typical trip."""
    born = len(site.known.symbols.births)
    carried = [_Carried(fact) for fact in initial]
    for passes in range(_MOST_PASSES + 1):
        if passes == _MOST_PASSES:
            carried = [_Carried(Fact(fact.dtype)) for fact in initial]
        results = trip([state.fact(site) for state in carried])
        changes = [state.admit(fact) for state, fact in zip(carried, results, strict=False)]
        for state in carried:
            if state.items is not None:
                shape = _invariant(site, state.items.shape, born)
                state.items = Items(state.items.dtype, shape, state.items.length)
        if not any(changes):
            break
    return [state.fact(site) for state in carried], results[len(carried) :]


def _invariant(site: Site, shape: PartialShape | None, born: int) -> PartialShape | None:
    """The shape without the dims that use a symbol made since, and so may vary by trip."""
    births = site.known.symbols.births
    return shape and tuple(
        size if size is None or all(births[name] < born for name in dims.symbols(size)) else None
        for size in shape
    )


def _stacked(site: Site, each: Fact, trips: Size, axis: int, born: int) -> Fact:
    shape = _invariant(site, each.shape, born)
    if shape is None:
        return Fact(each.dtype)
    axis = site.axis(axis, len(shape) + 1)
    return site.tensor((*shape[:axis], trips, *shape[axis:]), dtype=each.dtype)


@rule("Loop")
def loop(site: Site) -> list[Fact]:
    born = len(site.known.symbols.births)
    limit, condition = site.optional(0), site.optional(1)
    initial = [site.fact(index) for index in range(2, len(site.inputs))]
    site.check(len(site.node.outputs) >= len(initial), "it has fewer outputs than carried values")
    declared = [value.shape for value in site.attribute("body").inputs[:2]]
    site.check(len(declared) == 2, "its body must take the trip's number and a condition")
    goes_on: list[Size | None] = []

    def trip(carried: list[Fact]) -> list[Fact]:
        # ONNX Runtime gives these two the rank that the body declares for them.
        unstated = () if site.scope.for_compiler else None
        shapes = [unstated if shape is None else (1,) * min(len(shape), 1) for shape in declared]
        control = [
            site.tensor(shapes[0], [site.fresh()], dtype=ir.DataType.INT64),
            site.tensor(shapes[1], [1], dtype=ir.DataType.BOOL),
        ]
        again, *results = _enter(site, "body", [*control, *carried], len(site.node.outputs) + 1)
        goes_on.append(again.single)
        return results

    final, scanned = _settle(site, initial, trip)
    most = limit.single if limit else None
    starts = condition is None or condition.single == 1
    if most is not None and starts and goes_on[-1] == 1:
        trips = site.known.maximum(most, 0)
    else:
        trips = site.fresh()
    surely_runs = starts and (limit is None or (most is not None and site.known.at_least(most, 1)))
    stacks = [_stacked(site, each, trips, 0, born) for each in scanned]
    if not surely_runs:
        rows = zip(stacks, site.attribute("body").outputs[1 + len(initial) :], strict=True)
        stacks = [_or_empty(site, stack, row, trips, born) for stack, row in rows]
    return [*final, *stacks]


def row_of_stack(shape: PartialShape, row: ir.Value, ran: Size) -> list[Any]:
    """Unless a Loop `ran`, ONNX Runtime gives an open dim as the body declares it, or else 0."""
    is_declared = row.shape is not None and len(row.shape) == len(shape)
    declared = row.shape if row.shape and is_declared else [0] * len(shape)
    idle = (max(size, 0) if isinstance(size, int) else 0 for size in declared)
    return [
        size * ran + otherwise * (1 - ran) if isinstance(size, Dim) else size
        for size, otherwise in zip(shape, idle, strict=True)
    ]


def _or_empty(site: Site, stack: Fact, row: ir.Value, trips: Size, born: int) -> Fact:
    if stack.shape is None:
        return stack
    shape, ran = _invariant(site, stack.shape[1:], born) or (), site.known.minimum(trips, 1)
    return site.tensor((trips, *row_of_stack(shape, row, ran)), dtype=stack.dtype)


@rule("Scan")
def scan(site: Site) -> list[Fact]:
    if site.opset < 9:
        raise Unknown
    count, outputs = site.attribute("num_scan_inputs"), len(site.node.outputs)
    states = len(site.inputs) - count
    site.check(count > 0 and 0 <= states <= outputs, f"its num_scan_inputs of {count} does not fit")
    input_axes = site.attribute("scan_input_axes") or [0] * count
    output_axes = site.attribute("scan_output_axes") or [0] * (outputs - states)
    site.check(
        (len(input_axes), len(output_axes)) == (count, outputs - states),
        "it needs one axis for each scanned input and output",
    )
    slices, trips = [], None
    for fact, axis in zip(site.facts()[states:], input_axes, strict=True):
        shape = fact.shape
        if shape is not None:
            axis = site.axis(axis, len(shape))
            trips = site.unify(shape[axis], shape[axis] if trips is None else trips, "the lengths")
            shape = (*shape[:axis], *shape[axis + 1 :])
        slices.append(Fact(fact.dtype, shape))
    born = len(site.known.symbols.births)
    final, scanned = _settle(
        site, site.facts()[:states], lambda state: _enter(site, "body", [*state, *slices], outputs)
    )
    trips = site.fresh() if trips is None else trips
    pairs = zip(scanned, output_axes, strict=True)
    return [*final, *(_stacked(site, each, trips, axis, born) for each, axis in pairs)]


@rule("SequenceMap")
def sequence_map(site: Site) -> list[Fact]:
    born = len(site.known.symbols.births)
    inputs = [
        site.tensor(fact.items.shape, dtype=fact.items.dtype) if fact.items else fact
        for fact in site.facts()
    ]
    length = (site.fact().items or Items()).length
    return [
        Fact(items=Items(each.dtype, _invariant(site, each.shape, born), length))
        for each in _enter(site, "body", inputs, len(site.node.outputs))
    ]
