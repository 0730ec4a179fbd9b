"""Merges elementwise ops into each other and into the kernels beside them.

An op is taken in only by its sole reader, so nothing is computed twice, and only where every
access of the merged op stays a plain vector load or store.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from netweld.lower.layouts import suits, translation, vector_axis
from netweld.lower.memory import Memory
from netweld.lower.op import Item, Op, buffers_read, buffers_written
from netweld.program.expression import Expr
from netweld.program.program import Guard
from netweld.program.view import View

# Past this, a formula spills registers and takes long to compile.
_MAX_TERMS = 96


def without_dead(
    items: list[Item], results: Iterable[int], memory: Memory, kept: set[int]
) -> list[Item]:
    """`kept` holds the ids of steps that must run anyway, to give symbols their values."""
    live = {memory.root(buffer)[0] for buffer in results}
    needed: list[Item] = []
    for item in reversed(items):
        written = {memory.root(buffer)[0] for buffer in buffers_written(item)}
        if isinstance(item, Guard) or id(item) in kept or written & live:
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
    return merged if len(merged.terms()) <= _MAX_TERMS else None


class _Fusion:
    def __init__(self, items: list[Item], results: set[int], memory: Memory) -> None:
        self.results, self.memory = results, memory
        self.position = {id(item): number for number, item in enumerate(items)}
        self.readers: dict[int, set[int]] = defaultdict(set)
        self.writers: dict[int, list[Item]] = defaultdict(list)
        self.absorbed: set[int] = set()
        for item in items:
            for buffer in buffers_read(item):
                self.readers[buffer].add(id(item))
            for buffer in buffers_written(item):
                self.writers[buffer].append(item)

    def private_producer(self, buffer: int, reader: Op) -> Op | None:
        if buffer in self.results or self.memory.regions[buffer].joined:
            return None
        writers = self.writers[buffer]
        if len(writers) != 1 or self.readers[buffer] != {id(reader)}:
            return None
        return writers[0] if isinstance(writers[0], Op) else None

    def candidates(self, op: Op) -> list[tuple[Op, View]]:
        """Producers that the formula reads through one view only, the latest first."""
        uses: dict[int, set[View | None]] = defaultdict(set)
        for term in op.formula.terms():
            if term.view is not None:
                uses[term.view.buffer].add(term.view if term.op == "load" else None)
        found = [
            (producer, view)
            for buffer, (view, *others) in uses.items()
            if view and not others and (producer := self.private_producer(buffer, op))
        ]
        return sorted(found, key=lambda pair: -self.position[id(pair[0])])

    def absorb(self, op: Op, producer: Op) -> None:
        self.absorbed.add(id(producer))
        op.origins = tuple(dict.fromkeys((*producer.origins, *op.origins)))
        for buffer in buffers_read(producer):
            self.readers[buffer].discard(id(producer))
            self.readers[buffer].add(id(op))

    def inline_loop(self, op: Op) -> bool:
        for producer, view in self.candidates(op):
            if producer.schedule or not (translate := translation(producer.output, view)):
                continue
            inlined = _translated(producer.formula, translate, vector_axis(op.output))
            if inlined and (merged := _substituted(op.formula, view.buffer, inlined)):
                if op.formula.op == "load":
                    op.name, op.counts_as = producer.name, producer.counts_as or op.counts_as
                op.formula = merged
                self.absorb(op, producer)
                return True
        return False

    def become_epilogue(self, op: Op) -> None:
        for producer, view in self.candidates(op):
            axis = producer.vector_axis
            if axis is None or not (translate := translation(view, producer.output)):
                continue
            output, formula = translate(op.output), _translated(op.formula, translate, axis)
            if not output or not formula or not suits(output, axis):
                continue
            if merged := _substituted(formula, view.buffer, producer.formula):
                self.absorb(op, producer)
                vars(op).update(
                    vars(replace(producer, output=output, formula=merged, origins=op.origins))
                )
                return

    def take_prologue(self, op: Op) -> None:
        source = op.sources[0]
        producer = self.private_producer(source.buffer, op)
        if producer is None or producer.schedule or producer.formula.op == "load":
            return
        if any(view.buffer == source.buffer for view in op.formula.views()):
            return
        translate = translation(producer.output, source)
        if translate and (prologue := _translated(producer.formula, translate, source.blocked)):
            self.absorb(op, producer)
            op.prologue = prologue


def fuse(items: list[Item], results: set[int], memory: Memory) -> list[Item]:
    fusion = _Fusion(items, results, memory)
    ops = [item for item in reversed(items) if isinstance(item, Op)]
    for op in ops:
        if op.schedule is None and id(op) not in fusion.absorbed:
            while fusion.inline_loop(op):
                pass
            fusion.become_epilogue(op)
    for op in ops:
        if op.takes_prologue and id(op) not in fusion.absorbed:
            fusion.take_prologue(op)
    return [item for item in items if id(item) not in fusion.absorbed]
