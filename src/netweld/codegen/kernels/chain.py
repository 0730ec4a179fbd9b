"""Several kernels in one step, a band of pixels at a time."""

from collections.abc import Callable
from typing import Any

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int
from netweld.codegen.kernels.gemm import emit_gemm_band
from netweld.codegen.kernels.movement import emit_map_band, emit_shuffle_band
from netweld.codegen.kernels.reduce import emit_reduce_band
from netweld.codegen.kernels.sliding import emit_sliding_band
from netweld.codegen.kernels.staged import emit_staged_band
from netweld.dims import ceil_div
from netweld.program.cells import Staged
from netweld.program.kernels import Chain, Gemm, Kernel, Map, Reduce, Shuffle, Sliding

_BANDS: dict[type[Kernel], Callable[[Function, Any, Int, Int], None]] = {
    Map: emit_map_band,
    Shuffle: emit_shuffle_band,
    Reduce: emit_reduce_band,
    Sliding: emit_sliding_band,
}


def emit_chain(f: Function, chain: Chain) -> None:
    places = [
        (buffer, f.size(step), f.scratch(size, "uint8")) for buffer, step, size in chain.private
    ]
    for outer, band in f.tasks([chain.outer, ceil_div(chain.pixels, chain.band)]):
        f.fence()
        first, last = f.chunk(band, chain.band, chain.pixels)
        earlier = outer * f.size(chain.pixels)
        for buffer, step, place in places:
            f.relocated[buffer] = f.advance(place, (earlier + first) * step * -1, "uint8")
        for part in chain.parts:
            if isinstance(part, Staged):
                emit_staged_band(f, part, outer, first, last)
            elif isinstance(part, Gemm):
                emit_gemm_band(f, part, outer, first, last)
            else:
                _BANDS[type(part)](f, part, earlier + first, earlier + last)
