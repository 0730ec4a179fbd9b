"""One compiled model as one file: an index, its script and its object code, after a checksum.

The weights are in packs of their own. The index has the checksums of the parts that it reads.
"""

import json
import warnings
from collections.abc import Sequence
from itertools import accumulate, pairwise

from netweld.pipeline.cache import folder, packs
from netweld.program import codec
from netweld.program.checksum import checksum
from netweld.program.weights import Pack, Postponed, Weights
from netweld.runtime.executable import Artifact

# The families that a warning has been given for.
_too_large: set[str] = set()


def _checksums(weights: Weights) -> list[int]:
    spans = [*weights.spans, *dict.fromkeys(tuple(each.span) for each in weights.postponed)]
    return [checksum(weights.packs[pack].data[start:end]) for pack, start, end in spans]


def _set_aside(weights: Weights) -> None:
    """Unpacked filters are seldom read, so they are left to the cache's file."""
    for number in {each.span[0] for each in weights.postponed} - {s[0] for s in weights.spans}:
        pack = weights.packs[number]
        if not packs.is_mapped(pack):
            weights.packs[number] = pack = packs.load(pack.digest) or pack
        packs.page_out(pack)


def _size(weights: Weights) -> int:
    return sum(pack.data.nbytes for pack in weights.packs)


def save_weights(family: str, weights: Weights) -> list[int]:
    """Gives their checksums, for `save`. This need not wait for the kernels."""
    if _size(weights) > folder.limit_bytes():
        return []
    packs.save(weights.packs, family)
    return _checksums(weights)


def save(key: str, family: str, artifact: Artifact, checksums: list[int]) -> None:
    weights, limit = artifact.weights, folder.limit_bytes()
    if not limit:
        return
    parts = [
        codec.dumps([artifact.interface, artifact.script, artifact.postponed]),
        artifact.runtime,
        *artifact.kernels,
    ]
    size = sum(map(len, parts)) + _size(weights)
    if size > limit:
        _warn(family, size, limit)
    else:
        places = [pack.digest for pack in weights.packs], weights.spans, weights.postponed
        index = json.dumps([*places, checksums, list(map(len, parts))])
        folder.write_checked(key + folder.ENTRY, b"".join([index.encode(), b"\n", *parts]))
        _set_aside(weights)
    folder.trim()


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
    if (content := folder.read_checked(key + folder.ENTRY)) is None:
        return None
    index, _, body = content.partition(b"\n")
    digests, spans, postponed, checksums, sizes = json.loads(index)
    in_memory = {pack.digest: pack for pack in known}
    found = list(filter(None, (in_memory.get(name) or packs.load(name) for name in digests)))
    weights = Weights(found, list(map(tuple, spans)), [Postponed(*each) for each in postponed])
    if len(found) < len(digests) or _checksums(weights) != checksums:
        return None
    text, runtime, *kernels = (body[a:b] for a, b in pairwise(accumulate(sizes, initial=0)))
    interface, script, texts = codec.loads(text)
    _set_aside(weights)
    return Artifact(interface, script, weights, kernels, runtime, texts)
