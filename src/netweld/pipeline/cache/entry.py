"""One compiled model as one file: an index, its script and its object code, after a checksum.

The weights are in packs of their own. The index has the checksums of the parts that it reads.
"""

import json
import warnings
import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise

from netweld.pipeline.cache import folder, packs
from netweld.program import codec
from netweld.program.checksum import checksum
from netweld.program.weights import Pack, Weights
from netweld.runtime.executable import Artifact

# The families that a warning has been given for.
_too_large: set[str] = set()


def _checksums(weights: Weights) -> list[int]:
    return [checksum(weights.packs[pack].data[start:end]) for pack, start, end in weights.spans]


def _stamp(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(4)


def save(key: str, family: str, artifact: Artifact) -> None:
    weights, limit = artifact.weights, folder.limit_bytes()
    if not limit:
        return
    parts = [
        codec.dumps([artifact.interface, artifact.script]),
        artifact.runtime,
        *artifact.kernels,
    ]
    size = sum(map(len, parts)) + sum(pack.data.nbytes for pack in weights.packs)
    if size > limit:
        _warn(family, size, limit)
        return
    digests = [pack.digest for pack in weights.packs]
    index = json.dumps([digests, weights.spans, _checksums(weights), list(map(len, parts))])
    content = b"".join([index.encode(), b"\n", *parts])
    packs.save(weights.packs, family)
    folder.write_file(key + folder.ENTRY, [_stamp(key, content), content])


def _warn(family: str, size: int, limit: int) -> None:
    if family not in _too_large:
        _too_large.add(family)
        warnings.warn(
            f"the compiled model takes {size / 1e6:,.1f} MB, and the cache holds {limit / 1e6:,.0f}"
            " MB, so every process will compile it again: raise NETWELD_CACHE_MB",
            stacklevel=6,
        )


def load(key: str, known: Sequence[Pack] = ()) -> Artifact | None:
    """None unless the entry is there and every byte that it reads is as it was saved."""
    try:
        with folder.open_file(key + folder.ENTRY) as file:
            stamp, content = file.read(4), file.read()
    except OSError:
        return None
    if stamp != _stamp(key, content):
        return None
    index, _, body = content.partition(b"\n")
    digests, spans, checksums, sizes = json.loads(index)
    in_memory = {pack.digest: pack for pack in known}
    found = list(filter(None, (in_memory.get(name) or packs.load(name) for name in digests)))
    weights = Weights(found, list(map(tuple, spans)))
    if len(found) < len(digests) or _checksums(weights) != checksums:
        return None
    text, runtime, *kernels = (body[a:b] for a, b in pairwise(accumulate(sizes, initial=0)))
    interface, script = codec.loads(text)
    return Artifact(interface, script, weights, kernels, runtime)
