"""Whether a run of kernels gains from going band by band, and how long a band is."""

import math
from collections.abc import Sequence
from dataclasses import replace

from netweld.dims import Size, ceil_div, maximum, product
from netweld.lower.schedule.cost import FEWEST_PIXELS, finishing, share_of, tile_cycles
from netweld.lower.schedule.setting import Setting
from netweld.program.kernels import Gemm, Kernel, Sliding, Tile
from netweld.program.view import ITEM_BYTES

_BANDS_PER_THREAD = 2
# A band's tensors fill one part in so many of the core's cache. The first is the favourite.
_SHARES_OF_CACHE = (4, 2, 12)


def _products(kernels: Sequence[Kernel]) -> list[Gemm]:
    return [kernel for kernel in kernels if isinstance(kernel, Gemm)]


def _row_lengths(kernels: Sequence[Kernel]) -> set[Size]:
    """Of the kernels that take whole rows."""
    return {
        kernel.output.shape[-2]
        for kernel in kernels
        if isinstance(kernel, Sliding) or (isinstance(kernel, Gemm) and kernel.by_rows)
    }


def runs_of_pixels(kernels: Sequence[Kernel]) -> tuple[Size, Size] | None:
    """(runs, pixels in each), if all kernels count alike. A run shares its weights."""
    totals = {product(kernel.output.shape[:-1]) for kernel in kernels}
    splits = {
        (product(shape[: gemm.pixel_axes.start]), product(shape[gemm.pixel_axes.start : -1]))
        for gemm in _products(kernels)
        for shape in [gemm.output.shape]
    }
    rows = _row_lengths(kernels)
    if len(totals) > 1 or len(splits) > 1 or len(rows) > 1:
        return None
    outer, pixels = splits.pop() if splits else (1, totals.pop())
    return None if rows and outer != 1 else (outer, pixels)


def _depth(setting: Setting, gemm: Gemm) -> int:
    return setting.typical(gemm.dot.steps(gemm.source.shape[-1])) * math.prod(
        w.size for w in gemm.windows
    )


def _channels(setting: Setting, kernel: Kernel) -> int:
    return math.ceil(setting.typical(kernel.output.shape[-1]) / setting.lanes) * setting.lanes


def _weight_bytes(setting: Setting, kernels: Sequence[Kernel]) -> int:
    return sum(
        _depth(setting, gemm)
        * _channels(setting, gemm)
        * round(gemm.dot.weight_bytes * gemm.dot.growth)
        for gemm in _products(kernels)
    )


def _pixel_bytes(setting: Setting, kernels: Sequence[Kernel]) -> int:
    first = kernels[0]
    total = sum(_channels(setting, kernel) * ITEM_BYTES[kernel.output.dtype] for kernel in kernels)
    if isinstance(first, Gemm | Sliding):
        total += setting.typical(first.source.shape[-1]) * ITEM_BYTES[first.source.dtype]
    return total


def _layers(setting: Setting, kernels: Sequence[Kernel]) -> object:
    kinds = [(type(kernel).__name__, kernel.output.shape) for kernel in kernels]
    return kinds, _weight_bytes(setting, kernels), _pixel_bytes(setting, kernels)


def suits_bands(setting: Setting, kernels: Sequence[Kernel]) -> bool:
    outer, pixels = map(setting.typical, runs_of_pixels(kernels) or (1, 1))
    if outer * pixels < setting.machine.threads * FEWEST_PIXELS:
        return False
    candidates = _is_likely_to_gain(setting, kernels, outer, pixels), False, True
    return setting.choices.pick("chain", _layers(setting, kernels), candidates)


def _is_likely_to_gain(
    setting: Setting, kernels: Sequence[Kernel], outer: int, pixels: int
) -> bool:
    machine = setting.machine
    weights, activations = _weight_bytes(setting, kernels), pixels * _pixel_bytes(setting, kernels)
    if weights <= machine.l2 // 2:
        # One thread has no barrier to spare, so it gains only on what its cache cannot hold.
        return weights <= activations and (machine.threads > 1 or activations > machine.l2 * 2)
    # Weights that are read again from the shared cache must spare more than they cost.
    return weights * 8 <= min(activations, machine.l3) and outer * activations > machine.l3


def _cycles(setting: Setting, kernels: Sequence[Kernel], rows: int) -> float:
    return sum(
        tile_cycles(
            setting,
            Tile(finishing(gemm.tile.rows[0], rows), gemm.tile.blocks),
            rows,
            _depth(setting, gemm),
            _channels(setting, gemm) // setting.lanes,
            gemm.dot,
        )
        for gemm in _products(kernels)
    )


def plan_band(setting: Setting, kernels: Sequence[Kernel]) -> Size:
    outer, pixels = runs_of_pixels(kernels) or (1, 1)
    (row,) = _row_lengths(kernels) or {1}
    share = setting.choices.pick("band", _layers(setting, kernels), _SHARES_OF_CACHE)
    most = max(setting.machine.l2 // share // _pixel_bytes(setting, kernels), FEWEST_PIXELS)
    threads = setting.machine.threads if setting.typical(outer) < setting.machine.threads * 2 else 1
    if not isinstance(pixels, int) or not isinstance(row, int):
        tallest = max((gemm.tile.rows[0] for gemm in _products(kernels)), default=1)
        return share_of(pixels, most, threads, tallest if row == 1 else maximum(row, 1))
    if threads > 1:
        most = min(most, max(pixels // (threads * _BANDS_PER_THREAD), FEWEST_PIXELS))

    def slowest_thread(band: int) -> float:
        whole, rest = divmod(pixels, band)
        turns = math.ceil((whole + bool(rest)) / threads)
        each = _cycles(setting, kernels, band) + 2 * band + 200
        last = _cycles(setting, kernels, rest) + 2 * rest + 200 if rest else each
        return turns * each if threads > 1 else (turns - 1) * each + last

    row, longest = max(row, 1), ceil_div(min(most * 5 // 4, pixels), max(row, 1))
    assert isinstance(longest, int)
    lengths = range(max(longest // 2, 1), max(longest, 1) + 1, max(longest // 64, 1))
    return min((length * row for length in lengths), key=slowest_thread)


def retiled(kernel: Kernel, band: Size) -> Kernel:
    """With the tiles that finish a band, and those that finish the last one."""
    if not isinstance(kernel, Gemm):
        return kernel
    pixels, height = product(kernel.output.shape[a] for a in kernel.pixel_axes), kernel.tile.rows[0]
    lengths = [band, pixels % band] if isinstance(band, int) else [band]
    heights = {size for length in lengths for size in finishing(height, length)}
    rows = kernel.tile.rows if kernel.by_rows else tuple(sorted(heights, reverse=True))
    return replace(kernel, chunk=band, tile=Tile(rows, kernel.tile.blocks))
