"""The register tile that every matrix product shares: scalars of A times vectors of B."""

from collections.abc import Sequence
from dataclasses import dataclass

from netweld.codegen.function import Function
from netweld.codegen.values import Int, Value

# Steps of the sum per loop iteration. More gains no speed and costs compile time.
UNROLL = 4
LINE_FLOATS = 16


@dataclass(frozen=True)
class Panel:
    """Step `k` of block `j` is the vector at `start + k * step + j * block_step`.

    Meanwhile `lines` cache lines per unrolled step are fetched, from `ahead` on.
    """

    start: Value
    step: Int
    block_step: Int
    ahead: Value | None = None
    lines: int = 0


def multiply(
    f: Function,
    sums: list[Value],
    rows: Sequence[Value],
    row_step: Int,
    panel: Panel,
    first: Int,
    count: Int,
) -> None:
    """Add `count` steps, from the panel's step `first` on, to `sums`, which is row-major."""
    blocks = len(sums) // len(rows)
    sizes = (UNROLL, count % UNROLL or 1) if isinstance(count, int) else (UNROLL, 1)
    for start, steps in f.pieces(0, count, sizes, sums):
        if panel.ahead is not None:
            progress = (first + start) * (panel.lines * LINE_FLOATS // UNROLL)
            for line in range(panel.lines):
                f.prefetch(f.advance(panel.ahead, progress + line * LINE_FLOATS))
        for k in (start + n for n in range(steps)):
            vectors = [
                f.load(f.advance(panel.start, (first + k) * panel.step + j * panel.block_step))
                for j in range(blocks)
            ]
            for i, row in enumerate(rows):
                scalar = f.load(f.advance(row, k * row_step), vector=False)
                for j, vector in enumerate(vectors):
                    sums[i * blocks + j] = f.fma(scalar, vector, sums[i * blocks + j])
