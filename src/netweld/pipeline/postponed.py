"""Makes the kernels and weights that were left until a size needs them, or finds them cached.

It needs neither the model nor ONNX: an artifact has the kernels' text and the unpacked filters.
"""

import json
import zlib
from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

from netweld.pipeline.cache import folder, kernels, keys, packs
from netweld.program.arrays import Array
from netweld.program.checksum import checksum
from netweld.program.machine import Machine
from netweld.program.weights import Pack, Postponed, pack

# What any session of this process holds, so that variants share it even without the cache.
_in_memory: WeakValueDictionary[str, Array] = WeakValueDictionary()


def zipped(modules: Sequence[str]) -> bytes:
    """A kernel and its subroutines, as an artifact keeps them."""
    return zlib.compress("\0".join(modules).encode(), 1)


def supply(
    machine: Machine, stored: Sequence[bytes], constants: Sequence[Postponed], sources: list[Pack]
) -> tuple[list[bytes], list[Array]]:
    modules = (text for each in stored for text in zlib.decompress(each).decode().split("\0"))
    texts = list(dict.fromkeys(modules))
    objects = [kernels.load(text, machine.isa) for text in texts]
    names = [keys.digest_of(keys.generator_digest(), each.identity) for each in constants]
    mapped: dict[str, Pack | None] = {}
    arrays = {name: found for name in names if (found := _found(name, mapped)) is not None}
    lacking = {n: each for n, each in zip(names, constants, strict=True) if n not in arrays}
    if lacking or None in objects:
        from netweld.pipeline.compilers import Compilers

        with Compilers(machine.isa, machine.threads) as compilers:
            for text in texts:
                compilers.add(text)
            arrays |= _packed(lacking, sources) if lacking else {}
            objects = list(map(compilers.finish().get, texts))
        folder.trim()
    _in_memory.update(arrays)
    return list(filter(None, objects)), [arrays[name] for name in names]


def _found(name: str, mapped: dict[str, Pack | None]) -> Array | None:
    if (held := _in_memory.get(name)) is not None or not (note := folder.read_note(name)):
        return held
    digest, start, end, expected = json.loads(note)
    if owner := mapped.get(digest) or mapped.setdefault(digest, packs.load(digest)):
        piece: Array = owner.data[start:end]
        if checksum(piece) == expected:
            return piece
    return None


def _packed(constants: dict[str, Postponed], sources: list[Pack]) -> dict[str, Array]:
    from netweld.program.packing import Layout

    fills = [
        (each.size, partial(Layout.from_json(each.layout).fill, each.filters(sources)))
        for each in constants.values()
    ]
    weights, places = pack(fills, (), list(constants))
    (made,) = weights.packs
    for number in {each.span[0] for each in constants.values()}:
        packs.page_out(sources[number])
    packs.write(made)
    arrays = {}
    for (name, each), (_, start) in zip(constants.items(), places, strict=True):
        arrays[name] = made.data[start : start + each.size]
        note = made.digest, start, start + each.size, checksum(arrays[name])
        folder.write_note(name, json.dumps(note).encode())
    return arrays
