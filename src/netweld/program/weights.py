"""Packed weights, named by their content so that compilations can share them."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from netweld.program.arrays import LINE_BYTES, Array, aligned_bytes, whole_lines

# A pack, and a start and an end in it.
Span = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Pack:
    """Constants end to end, each on a cache line. `starts` goes by each one's SHA-256.

    A spare line ends it, since a last block of channels is read whole.
    """

    data: Array
    starts: dict[str, int]

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii((self.data.nbytes, self.starts)).encode()).hexdigest()


class Postponed(NamedTuple):
    """A constant that is packed when a size first needs it, from the filters at `span`."""

    size: int
    layout: str
    dtype: str
    shape: Sequence[int]
    digest: str
    span: Span

    @property
    def identity(self) -> object:
        return self.layout, self.dtype, list(self.shape), self.digest

    def filters(self, packs: Sequence[Pack]) -> Array:
        number, start, end = self.span
        elements = packs[number].data[start:end].view(self.dtype)
        return elements[: math.prod(self.shape)].reshape(self.shape)


@dataclass(frozen=True)
class Weights:
    """`spans` are the parts that a program reads. To it, the `postponed` are further packs."""

    packs: list[Pack]
    spans: list[Span]
    postponed: Sequence[Postponed] = ()

    @property
    def nbytes(self) -> int:
        return sum(end - start for _, start, end in self.spans)


def pack(
    constants: Sequence[tuple[int, Callable[[Array], None]]],
    known: Sequence[Pack],
    names: Sequence[str] = (),
) -> tuple[Weights, list[tuple[int, int]]]:
    """Gives each constant's pack and start too. A constant is a size, and what writes it.

    Those that no known pack has go into a new one, in order, so prefetching runs from one to the
    next. `names` that determine their contents spare hashing those.
    """
    room = sum(whole_lines(size) for size, _ in constants) + LINE_BYTES
    fresh, end = Pack(aligned_bytes(room, zeroed=True), {}), 0
    found: list[tuple[Pack, int, int]] = []
    for number, (size, fill) in enumerate(constants):
        piece = fresh.data[end : end + whole_lines(size)]
        fill(piece[:size])
        digest = names[number] if names else hashlib.sha256(piece.data).hexdigest()
        owner = next((each for each in (*known, fresh) if _has(each, digest, piece)), None)
        if owner is None:
            fresh.starts[digest], end, owner = end, end + len(piece), fresh
        else:
            piece[:] = 0
        found.append((owner, owner.starts[digest], len(piece)))
    numbers = {owner: 0 for owner, _, _ in found} or {fresh: 0}
    numbers = {owner: number for number, owner in enumerate(numbers)}
    cut = Pack(fresh.data[: end + LINE_BYTES], fresh.starts)
    spans = _joined(sorted({(numbers[owner], at, at + size) for owner, at, size in found}))
    weights = Weights([cut if owner is fresh else owner for owner in numbers], spans)
    return weights, [(numbers[owner], start) for owner, start, _ in found]


def postpone(
    weights: Weights, constants: Sequence[tuple[int, Array, str]], known: Sequence[Pack]
) -> Weights:
    """With constants that are a size, filters and a layout. Only the filters are stored."""
    if not constants:
        return weights
    arrays = {id(filters): filters for _, filters, _ in constants}
    stored, places = pack([(each.nbytes, partial(_copy, each)) for each in arrays.values()], known)
    packs = list(dict.fromkeys([*weights.packs, *stored.packs]))
    digests = [{start: name for name, start in each.starts.items()} for each in stored.packs]
    where, postponed = dict(zip(arrays, places, strict=True)), []
    for size, filters, layout in constants:
        number, start = where[id(filters)]
        span = packs.index(stored.packs[number]), start, start + whole_lines(filters.nbytes)
        source = filters.dtype.name, filters.shape, digests[number][start], span
        postponed.append(Postponed(size, layout, *source))
    return Weights(packs, weights.spans, postponed)


def _copy(array: Array, place: Array) -> None:
    place.view(array.dtype).reshape(array.shape)[...] = array


def _has(owner: Pack, digest: str, piece: Array) -> bool:
    """The bytes are compared because a pack from the cache may be damaged."""
    start = owner.starts.get(digest)
    return start is not None and np.array_equal(
        owner.data[start : start + len(piece)].view(np.uint64), piece.view(np.uint64)
    )


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for number, start, end in spans:
        if joined and (joined[-1][0], joined[-1][2]) == (number, start):
            start = joined.pop()[1]
        joined.append((number, start, end))
    return joined
