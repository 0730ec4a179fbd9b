"""Channels of blocked tensors, rearranged on paper.

Concat, Split, Slice and shuffles that cut through blocks only edit a list of where each channel
lies. Whatever finally reads the result gets it in one pass, however many such ops came before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product as grid

import numpy as np

from netweld.graph.query import Array
from netweld.program.view import Shape, View

# A shuffle kernel's code grows with its channels.
MAX_CHANNELS = 4096

Pick = tuple[View, int] | None


@dataclass(frozen=True, eq=False)
class Channels:
    """A tensor of shape (*before, *numbers.shape, *after), whose channels are `picks[numbers]`.

    A pick is a channel of a view that is blocked on axis `len(before)`; None is a channel of zeros.
    `name` is the op that last rearranged them, or None where that is part of another op.
    """

    dtype: str
    before: Shape
    after: Shape
    picks: tuple[Pick, ...]
    numbers: Array
    name: str | None = None
    origins: tuple[str, ...] = ()

    @property
    def axis(self) -> int:
        return len(self.before)

    @property
    def shape(self) -> Shape:
        return (*self.before, *self.numbers.shape, *self.after)

    def in_order(self) -> list[Pick]:
        return [self.picks[number] for number in self.numbers.flat]

    def listing(self, picks: Sequence[Pick]) -> "Channels":
        return replace(self, picks=tuple(picks), numbers=np.arange(len(picks)))


def channels_of(tensor: View | Channels, first: int, last: int) -> Channels | None:
    """The tensor with the axes from `first` to `last` as its channels, if they hold its blocks."""
    if isinstance(tensor, Channels):
        return (
            tensor
            if (first, last + 1) == (tensor.axis, tensor.axis + tensor.numbers.ndim)
            else None
        )
    sizes = [size for size in tensor.shape[first : last + 1] if isinstance(size, int)]
    if tensor.blocked is None or not first <= tensor.blocked <= last:
        return None
    if len(sizes) <= last - first or not 0 < np.prod(sizes) <= MAX_CHANNELS:
        return None
    kept = [*range(first), tensor.blocked, *range(last + 1, tensor.rank)]
    parts: dict[tuple[int, ...], View] = {}
    picks = []
    for index in grid(*map(range, sizes)):
        others = tuple(0 if a == tensor.blocked else at for a, at in enumerate(index, first))
        if others not in parts:
            offset = sum(at * tensor.strides[a] for a, at in enumerate(others, first))
            parts[others] = replace(tensor, offset=tensor.offset + offset).permuted(kept)
        picks.append((parts[others], index[tensor.blocked - first]))
    numbers = np.arange(len(picks)).reshape(sizes)
    before, after = tensor.shape[:first], tensor.shape[last + 1 :]
    return Channels(tensor.dtype, before, after, tuple(picks), numbers)


def as_slice(picks: Sequence[Pick], axis: int) -> View | None:
    """The picks as a view, if they are consecutive channels from the start of a block."""
    if not picks or picks[0] is None:
        return None
    view, start = picks[0]
    if start % view.block or list(picks) != [(view, start + n) for n in range(len(picks))]:
        return None
    return view.sliced(axis, start, len(picks))
