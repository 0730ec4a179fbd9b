"""Packed weights, named by their content so that compilations can share them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netweld.program.arrays import LINE_BYTES, Array, aligned_bytes, whole_lines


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


@dataclass(frozen=True)
class Weights:
    """`spans` are the parts that a program reads, as (pack, start, end)."""

    packs: list[Pack]
    spans: list[tuple[int, int, int]]

    @property
    def nbytes(self) -> int:
        return sum(end - start for _, start, end in self.spans)


def pack(
    constants: Sequence[tuple[int, Callable[[Array], None]]], known: Sequence[Pack]
) -> tuple[Weights, list[tuple[int, int]]]:
    """Gives each constant's pack and start too. A constant is a size, and what writes it.

    Those that no known pack has go into a new one, in order, so prefetching runs from one to the
    next.
    """
    room = sum(whole_lines(size) for size, _ in constants) + LINE_BYTES
    fresh, end = Pack(aligned_bytes(room, zeroed=True), {}), 0
    found: list[tuple[Pack, int, int]] = []
    for size, fill in constants:
        piece = fresh.data[end : end + whole_lines(size)]
        fill(piece[:size])
        digest = hashlib.sha256(piece.data).hexdigest()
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


def _has(owner: Pack, digest: str, piece: Array) -> bool:
    """The bytes are compared because a pack from the cache may be damaged."""
    start = owner.starts.get(digest)
    return start is not None and np.array_equal(
        owner.data[start : start + len(piece)].view(np.uint64), piece.view(np.uint64)
    )


def _joined(spans: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    joined: list[tuple[int, int, int]] = []
    for number, start, end in spans:
        if joined and (joined[-1][0], joined[-1][2]) == (number, start):
            start = joined.pop()[1]
        joined.append((number, start, end))
    return joined
