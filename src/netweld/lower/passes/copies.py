"""Spares the copy that a scatter begins with, where nothing else needs the original."""

from dataclasses import replace

from netweld.lower.op import Item, Op, buffers_read, buffers_written
from netweld.lower.tensors.layouts import lay_out, same_elements
from netweld.lower.tensors.memory import Memory
from netweld.program.view import ITEM_BYTES


def _copied_buffer(item: Item, memory: Memory) -> int | None:
    """The buffer that this item copies whole into another that is laid out alike."""
    if not isinstance(item, Op) or item.work or item.formula.op != "load":
        return None
    source, output = item.formula.view, item.output
    if source is None or not same_elements(replace(source, buffer=output.buffer), output):
        return None
    old, new = memory.regions[source.buffer], memory.regions[output.buffer]
    _, elements = lay_out(output.dtype, output.shape, None, output.blocked, output.block)
    is_whole = old.size == new.size == elements * ITEM_BYTES[output.dtype] and new.target is None
    return source.buffer if is_whole and source.buffer != output.buffer else None


def without_needless_copies(items: list[Item], results: set[int], memory: Memory) -> list[Item]:
    """A tensor that is made here, and last used by a copy, is made in the copy's place instead."""
    first_use: dict[int, int] = {}
    last_use: dict[int, int] = {}
    made: set[int] = set()
    for place, item in enumerate(items):
        for buffer in buffers_read(item) | buffers_written(item):
            first_use.setdefault(buffer, place)
            last_use[buffer] = place
        made |= buffers_written(item) if isinstance(item, Op) else set()
    joined = {buffer for buffer in first_use if memory.regions[buffer].joined}
    kept = []
    for place, item in enumerate(items):
        source = _copied_buffer(item, memory)
        if source in made and source not in results and isinstance(item, Op):
            copy = item.output.buffer
            if last_use[source] == first_use[copy] == place and joined.isdisjoint([source, copy]):
                memory.regions[source].parent = copy
                memory.regions[source].joined = memory.regions[copy].joined = True
                continue
        kept.append(item)
    return kept
