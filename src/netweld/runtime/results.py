"""Memory for results. A large block is lent again once the caller has let go of it.

Left to the allocator, a cache that grows by a token each run keeps arriving in fresh pages, and
their faults take longer than the token.
"""

from sys import getrefcount

import numpy as np

from netweld.program.arrays import Array

LARGE_BYTES = 1 << 16
# The caller usually still holds the last run's result, so the one before is the first to be free.
_BLOCKS_KEPT = 2
_REFERENCES_WHEN_FREE = 2  # the list's, and `getrefcount`'s own argument

# The blocks that a frame has lent last, by the result's holder.
Blocks = dict[int, list[Array]]


def block_for(blocks: Blocks, holder: int, size: int) -> Array:
    """Every view of a result refers to its block, so a block without references is unused."""
    kept = [block for block in blocks.get(holder, ()) if size <= block.size <= 2 * size]
    blocks[holder] = kept
    for place in range(len(kept)):
        if getrefcount(kept[place]) == _REFERENCES_WHEN_FREE:
            return kept[place]
    kept.append(np.empty(size + size // 8, np.uint8))
    del kept[:-_BLOCKS_KEPT]
    return kept[-1]
