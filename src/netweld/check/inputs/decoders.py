"""The steps at which a decoder with a cache is run."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from netweld import dims
from netweld.check.inputs.sizes import Sizes
from netweld.dims import Size
from netweld.graph.query import attribute, is_op

# For each trial, the tokens in the cache and the new ones. Few, since each has a row of logits.
_STEPS = ((37, 1), (0, 7), (11, 3))


@dataclass(frozen=True)
class Decoder:
    """The symbols that count the tokens in the cache, and the new ones."""

    past: frozenset[str]
    new: frozenset[str]

    def sizes(self, trial: int) -> Sizes:
        past, new = _STEPS[trial % len(_STEPS)]
        return dict.fromkeys(self.past, past) | dict.fromkeys(self.new, new)


def find_decoder(shapes: Mapping[ir.Value, tuple[Size, ...]]) -> Decoder | None:
    """From the inputs' shapes. The first input that is no cache holds the new tokens."""
    lengths = {value: _cached_lengths(value, shape) for value, shape in shapes.items()}
    past = {name for names in lengths.values() for name in names}
    if not past:
        return None
    of_caches = {n for v in shapes if lengths[v] for size in shapes[v] for n in dims.symbols(size)}
    tokens = next((shape for value, shape in shapes.items() if not lengths[value]), ())
    new = {name for size in tokens[1:2] if (name := dims.symbol_name(size))}
    return Decoder(frozenset(past), frozenset(new - of_caches))


def _cached_lengths(value: ir.Value, shape: tuple[Size, ...]) -> set[str]:
    """Those called so, and those along which the input grows into an output."""
    growing = {
        attribute(node, "axis", 0) % max(len(shape), 1)
        for node, index in value.uses()
        if is_op(node, "Concat") and index == 0 and len(shape) > 2
        if node.outputs[0].is_graph_output() and len(node.outputs[0].uses()) > 0
    }
    names = enumerate(map(dims.symbol_name, shape))
    return {name for axis, name in names if name and (axis in growing or "past" in name.lower())}
