"""Merges elementwise ops into each other and into the kernels beside them.

An op is taken in only by its sole reader, so nothing is computed twice, and only where every
access of the merged op stays a plain vector load or store.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from netweld.lower.op import Item, Op, buffers_read, buffers_written
from netweld.lower.schedule.convolution import Convolution
from netweld.lower.tensors.layouts import suits, translation, vector_axis
from netweld.lower.tensors.memory import Memory
from netweld.program.expression import Expr
from netweld.program.quantized import simplified
from netweld.program.view import View

# Past this, a formula spills registers and takes long to compile.
_MAX_TERMS = 96


def without_dead(items: list[Item], results: Iterable[int], memory: Memory) -> list[Item]:
    live = {memory.root(buffer)[0] for buffer in results}
    needed: list[Item] = []
    for item in reversed(items):
        written = {memory.root(buffer)[0] for buffer in buffers_written(item)}
        if not isinstance(item, Op) or written & live:
            live.update(memory.root(buffer)[0] for buffer in buffers_read(item))
            needed.append(item)
    return needed[::-1]


def _translated(
    formula: Expr, translate: Callable[[View], View | None], axis: int | None
) -> Expr | None:
    moved = {view: found for view in formula.views() if (found := translate(view))}
    if not all(view in moved and suits(moved[view], axis) for view in formula.views()):
        return None
    return formula.with_views(moved.__getitem__)


def _substituted(formula: Expr, buffer: int, value: Expr) -> Expr | None:
    merged = formula.rewritten(lambda t: value if t.view and t.view.buffer == buffer else t)
    merged = simplified(merged)
    return merged if len(merged.terms()) <= _MAX_TERMS else None


class _Fusion:
    """Items go by their place in the list. One that has been taken in leaves None there."""

    def __init__(self, items: list[Item], results: set[int], memory: Memory) -> None:
        self.results, self.memory = results, memory
        self.items: list[Item | None] = list(items)
        self.readers: dict[int, set[int]] = defaultdict(set)
        self.writers: dict[int, list[int]] = defaultdict(list)
        for place, item in enumerate(items):
            for buffer in buffers_read(item):
                self.readers[buffer].add(place)
            for buffer in buffers_written(item):
                self.writers[buffer].append(place)

    def op(self, place: int) -> Op:
        op = self.items[place]
        assert isinstance(op, Op)
        return op

    def private_producer(self, buffer: int, reader: int) -> int | None:
        if buffer in self.results or self.memory.regions[buffer].joined:
            return None
        writers = self.writers[buffer]
        if len(writers) != 1 or self.readers[buffer] != {reader}:
            return None
        producer = self.items[writers[0]]
        # One that writes more must stay where it is, ahead of the readers of the rest.
        is_single = isinstance(producer, Op) and buffers_written(producer) == {buffer}
        return writers[0] if is_single else None

    def candidates(self, place: int) -> list[tuple[int, View]]:
        """Producers that the formula reads through one view only, the latest first."""
        uses: dict[int, set[View | None]] = defaultdict(set)
        terms = self.op(place).formula.terms()
        # Simplifying shortens a formula by a few terms only, so a far longer one takes in nothing.
        for term in terms if len(terms) <= 2 * _MAX_TERMS else ():
            if term.view is not None:
                uses[term.view.buffer].add(term.view if term.op == "load" else None)
        found = [
            (producer, view)
            for buffer, (view, *others) in uses.items()
            if view and not others
            if (producer := self.private_producer(buffer, place)) is not None
        ]
        return sorted(found, key=lambda pair: -pair[0])

    def absorb(self, place: int, earlier: int, merged: Op) -> None:
        producer = self.op(earlier)
        origins = tuple(dict.fromkeys((*producer.origins, *self.op(place).origins)))
        self.items[earlier], self.items[place] = None, replace(merged, origins=origins)
        for buffer in buffers_read(producer):
            self.readers[buffer].discard(earlier)
            self.readers[buffer].add(place)

    def inline_loop(self, place: int) -> bool:
        op = self.op(place)
        for earlier, view in self.candidates(place):
            producer = self.op(earlier)
            if producer.work or not (translate := translation(producer.output, view)):
                continue
            inlined = _translated(producer.formula, translate, vector_axis(op.output))
            if inlined and (merged := _substituted(op.formula, view.buffer, inlined)):
                if op.formula.op == "load":
                    op = replace(
                        op, name=producer.name, counts_as=producer.counts_as or op.counts_as
                    )
                self.absorb(place, earlier, replace(op, formula=merged))
                return True
        return False

    def become_epilogue(self, place: int) -> None:
        op = self.op(place)
        for earlier, view in self.candidates(place):
            producer = self.op(earlier)
            axis = producer.vector_axis
            if axis is None or not (translate := translation(view, producer.output)):
                continue
            output, formula = translate(op.output), _translated(op.formula, translate, axis)
            if not output or not formula or not suits(output, axis):
                continue
            if merged := _substituted(formula, view.buffer, producer.formula):
                self.absorb(place, earlier, replace(producer, output=output, formula=merged))
                return

    def take_prologue(self, place: int, work: Convolution) -> None:
        op, source = self.op(place), work.source
        earlier = self.private_producer(source.buffer, place)
        if earlier is None or (producer := self.op(earlier)).work or producer.formula.op == "load":
            return
        if any(view.buffer == source.buffer for view in op.formula.views()):
            return
        translate = translation(producer.output, source)
        if translate and (prologue := _translated(producer.formula, translate, source.blocked)):
            self.absorb(place, earlier, replace(op, work=replace(work, prologue=prologue)))


def fuse(items: list[Item], results: set[int], memory: Memory) -> list[Item]:
    fusion, places = _Fusion(items, results, memory), range(len(items) - 1, -1, -1)
    # Quantizing goes to the producer first, so that what is stored is codes.
    coding = [n for n, op in enumerate(items) if isinstance(op, Op) and op.formula.op == "coded"]
    for place in (*coding, *places):
        if isinstance(op := fusion.items[place], Op) and op.work is None:
            while fusion.inline_loop(place):
                pass
            fusion.become_epilogue(place)
    for place in places:
        work = op.work if isinstance(op := fusion.items[place], Op) else None
        if isinstance(work, Convolution) and work.takes_prologue:
            fusion.take_prologue(place, work)
    return [item for item in fusion.items if item is not None]
