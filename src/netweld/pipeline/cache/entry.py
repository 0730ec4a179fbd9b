"""One compiled model as one file: weights, object code, program, index, and a trailer.

The weights come first, so that they are mapped on a page boundary.
"""

import json
import mmap
import struct
import zlib
from itertools import accumulate, pairwise

import numpy as np

from netweld.pipeline.cache import folder
from netweld.program import codec
from netweld.program.checksum import checksum
from netweld.runtime.executable import Artifact

# The size and checksum of the weights, and the checksum of the key and all that follows them.
_TRAILER = struct.Struct("<QQI")


def save(key: str, artifact: Artifact) -> None:
    parts = [codec.dumps(artifact.program), artifact.pool, *artifact.kernels.values()]
    index = json.dumps([list(artifact.kernels), list(map(len, parts))]).encode()
    rest, weights = b"".join([index, b"\n", *parts]), artifact.weights
    trailer = _TRAILER.pack(weights.nbytes, checksum(weights), zlib.crc32(key.encode() + rest))
    folder.write_file(key + folder.ENTRY, [weights, rest, trailer])


def load(key: str) -> Artifact | None:
    """None unless the entry is there and every byte of it is as it was saved."""
    try:
        with folder.open_file(key + folder.ENTRY) as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        size, weights_sum, rest_sum = _TRAILER.unpack(content[-_TRAILER.size :])
    except (OSError, ValueError, struct.error):
        return None
    rest = content[size : -_TRAILER.size]
    if not rest or zlib.crc32(key.encode() + rest) != rest_sum:
        return None
    weights = np.frombuffer(content, np.uint8, size)
    if checksum(weights) != weights_sum:
        return None
    index, _, body = rest.partition(b"\n")
    symbols, sizes = json.loads(index)
    program, pool, *kernels = (body[a:b] for a, b in pairwise(accumulate(sizes, initial=0)))
    return Artifact(codec.loads(program), weights, dict(zip(symbols, kernels, strict=True)), pool)
