"""The one cost model for matrix products and convolutions, in cycles of one core.

It knows the register count and the cache sizes of the host. Its rates are round figures that hold
for any recent core: two vector multiply-adds and two loads per cycle, four cycles of latency.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from netweld.dims import Size, ceil_div, maximum
from netweld.lower.schedule.setting import Setting
from netweld.program.arrays import LINE_BYTES
from netweld.program.dots import FMA, SPLIT, SPLIT_ROWS, Dot
from netweld.program.kernels import Tile
from netweld.program.strassen import PRODUCTS

_LATENCY = 4
# Bytes per cycle that a core can stream from its own cache.
_L2_RATE, MEMORY_RATE = 28, 7
# Rows that need a pointer each are limited by the integer registers.
_POINTER_ROWS, _MAX_ROWS = 8, 16
_TASKS_PER_THREAD = 4
_MAX_PREFETCHES = 12
_FOLDING_REGISTERS = 4
# Cycles to check and stage one step of one row.
_SPLITTING = 0.4
# Cycles to balance a row and each vector of it, and to correct a vector of paired sums.
_BALANCING, _BALANCING_VECTOR, _CORRECTING = 30, 3.5, 1.5
# Cycles for Strassen's sums, for each number in a row and in its results. They wait for the cache,
# so wider vectors do not shorten them.
_QUARTERING = 0.6
# Fewer than this do not repay a thread for reading all the weights.
FEWEST_PIXELS = 40

# From the rows to those of a task. Its formula is slow to make, and only a chosen plan needs that.
Cut = Callable[[Size], Size]


@dataclass(frozen=True)
class Problem:
    """`outer` products of `rows` by `depth` steps of `dot`, times `depth` by `blocks` vectors.

    `row_bytes` is how much new input one more row needs. `width` fixes the blocks per panel.
    With a `line`, rows come in runs of that length, and no tile spans two. `fold` is `Gemm`'s.
    """

    outer: Size
    rows: Size
    depth: Size
    blocks: Size
    row_bytes: Size
    evenly_spaced: bool
    width: int | None = None
    line: Size | None = None
    fold: int = 1
    dot: Dot = FMA


@dataclass(frozen=True)
class Plan:
    cycles: float
    tile: Tile
    cut: Cut
    panels_outermost: bool = False
    prefetch: float = 0
    dot: Dot = FMA


def finishing(size: int, total: Size) -> tuple[int, ...]:
    if isinstance(total, int):
        return tuple(part for part in (size, total % size) if part)
    return tuple(dict.fromkeys((size, math.ceil(math.sqrt(size)), 1)))


@lru_cache(maxsize=4096)
def _cover(total: int, sizes: tuple[int, ...]) -> list[tuple[int, int]]:
    counts = []
    for size in sizes:
        count, total = divmod(total, size)
        counts += [(size, count)] if count else []
    return counts


def tiles(setting: Setting, problem: Problem) -> Iterator[Tile]:
    isa, cell = setting.machine.isa, problem.dot.cell
    most_rows = _MAX_ROWS if problem.evenly_spaced else _POINTER_ROWS
    run = problem.line or problem.rows
    if isinstance(run, int):
        most_rows = max(min(most_rows, -(-run // cell)), 1)
    widest = min(setting.typical(problem.blocks) // cell, 8 if most_rows < 3 else 6)
    if problem.dot == SPLIT:
        # A block has two vectors of weights beside its sums, and a row has two of sources.
        widest = min(widest, (isa.registers - 4) // (SPLIT_ROWS + 2))
    for width in [problem.width // cell] if problem.width else range(1, widest + 1):
        # Beside the sums: a vector per block, and the scalars of one row or of every row.
        spare = 1 + problem.dot.temporaries if problem.fold == 1 else _FOLDING_REGISTERS
        spare += width * problem.dot.is_paired
        tallest = max(min((isa.registers - spare - width) // (width + isa.by_lane), most_rows), 1)
        blocks = (
            finishing(width * cell, problem.blocks)
            if isinstance(problem.blocks, int)
            else (width, 1)
        )
        heights = range(tallest, max(tallest * 4 // 7, 1) - 1, -1)
        for height in [SPLIT_ROWS] if problem.dot == SPLIT else heights:
            yield Tile(finishing(height * cell, run), tuple(dict.fromkeys(blocks)))


def tile_cycles(
    setting: Setting, tile: Tile, rows: int, depth: int, blocks: int, dot: Dot = FMA
) -> float:
    """The arithmetic of a whole product, with weights in the core's own caches."""
    machine, cell, total = setting.machine, dot.cell, 0.0
    depth, block_bytes = depth // cell, setting.lanes * dot.weight_bytes
    lanes = setting.lanes if machine.isa.by_lane else 1
    heights = _cover(rows, tile.rows)
    for columns, panels in _cover(blocks, tile.blocks):
        width = columns // cell
        step_bytes, least = width * block_bytes, float(_LATENCY)
        if depth * step_bytes > machine.l1 // 2:
            rate = _L2_RATE if depth * step_bytes <= machine.l2 * 3 // 4 else machine.l3_rate
            least = max(least, step_bytes / rate)
        for pixels, count in heights:
            height = -(-pixels // cell)
            sums, loads = height * width, (height / lanes + width) / 2
            step = max(sums * dot.cost / 2, loads, least) + loads / 6
            total += panels * count * (depth * step + sums + 20)
    return total * (PRODUCTS if cell > 1 else 1)


def pairing_cycles(setting: Setting, depth: int, blocks: int) -> float:
    """What paired sums add for each row."""
    return _BALANCING + _BALANCING_VECTOR * depth / setting.lanes + _CORRECTING * blocks


def prefetch_lines(setting: Setting, tile: Tile, cut: Cut, rows: Size, dot: Dot = FMA) -> float:
    """Lines per unrolled step of a full tile, such that a task fetches one whole panel."""
    lines = dot.unroll * tile.blocks[0] * setting.lanes * dot.weight_bytes / LINE_BYTES / dot.cell
    fewest = min(
        min(at.typical(cut(at.typical(rows))), at.typical(rows)) for at in setting.likely()
    )
    return min(lines * tile.rows[0] / fewest, _MAX_PREFETCHES)


def share_of(rows: Size, most: int, threads: Size, unit: Size) -> Size:
    """A chunk of whole units that cuts rows evenly, into a multiple of `threads` parts."""
    parts = maximum(ceil_div(rows, most * threads), 1) * threads
    return maximum(ceil_div(ceil_div(rows, parts), unit), 1) * unit


def arithmetic_of(
    setting: Setting, problem: Problem, work: Size | None = None
) -> Callable[[Tile], float]:
    """A tile's cycles for one run of rows, at the mean rate of the likely amounts of `work`."""
    run = problem.line or problem.rows
    depth, blocks = setting.typical(problem.depth), setting.typical(problem.blocks)
    likely = [
        (at.typical(run), share) for at, share in setting.shares(run if work is None else work)
    ]

    def cycles(tile: Tile) -> float:
        return sum(
            [
                share * tile_cycles(setting, tile, rows, depth, blocks, problem.dot)
                for rows, share in likely
            ]
        )

    return cycles


def plan_direct(setting: Setting, problem: Problem, staged: bool = False) -> Plan:
    return setting.remembered(_best_plan, problem, staged)


def _best_plan(setting: Setting, problem: Problem, staged: bool) -> Plan:
    tile = min(tiles(setting, problem), key=_tile_cost(setting, problem, staged))
    return _plan(setting, problem, staged, tile)


def _tile_cost(setting: Setting, problem: Problem, staged: bool) -> Callable[[Tile], float]:
    """Its arithmetic, and what threads lose to panels that do not share out evenly."""
    arithmetic, threads = arithmetic_of(setting, problem), setting.machine.threads
    blocks, is_heavy = setting.typical(problem.blocks), not staged and _is_heavy(setting, problem)

    def cycles(tile: Tile) -> float:
        width = tile.blocks[0]
        shares_panels = (
            is_heavy and problem.outer == 1 and blocks >= width * threads * _TASKS_PER_THREAD
        )
        return arithmetic(tile) * (imbalance(1, blocks, width, threads) if shares_panels else 1)

    return cycles


def imbalance(runs: int, blocks: int, width: int, threads: int) -> float:
    """The busiest thread's work over the mean, where a task is one panel of one run of rows."""
    panels = math.ceil(blocks / width)
    whole, rest = divmod(math.ceil(runs * panels / threads), panels)
    return (whole * blocks + rest * width) * threads / (runs * blocks)


def _weight_bytes(setting: Setting, problem: Problem) -> float:
    vectors = setting.typical(problem.depth) * setting.typical(problem.blocks)
    return vectors * setting.lanes * problem.dot.weight_bytes * problem.dot.growth


def _is_heavy(setting: Setting, problem: Problem) -> bool:
    """Threads share out whichever is larger, the weights or the pixels."""
    rows, blocks, row_bytes = map(
        setting.typical, (problem.rows, problem.blocks, problem.row_bytes)
    )
    output_bytes = blocks * setting.lanes * problem.dot.source_bytes // problem.dot.depth
    return _weight_bytes(setting, problem) > rows * (row_bytes + output_bytes)


def other_plans(setting: Setting, problem: Problem, staged: bool) -> Iterator[Plan]:
    """Each differs from the best in one respect. They are for tuning to try."""
    by_width: dict[int, Tile] = {}
    for tile in sorted(tiles(setting, problem), key=_tile_cost(setting, problem, staged)):
        by_width.setdefault(tile.blocks[0], tile)
    best, *others = (_plan(setting, problem, staged, tile) for tile in by_width.values())
    unit = maximum(problem.line or best.tile.rows[0], 1)
    yield from others[:2]
    yield replace(best, cut=lambda rows: maximum(best.cut(rows) // (unit * 3), 1) * unit)
    if not _copies_rows(problem.dot) and not staged:
        yield replace(best, panels_outermost=not best.panels_outermost)
    asked = prefetch_lines(setting, best.tile, best.cut, problem.rows, problem.dot)
    yield replace(best, prefetch=0 if best.prefetch else asked)
    yield from others[2:]


def _copies_rows(dot: Dot) -> bool:
    return dot == SPLIT or dot.is_balanced


def _plan(setting: Setting, problem: Problem, staged: bool, tile: Tile) -> Plan:
    machine = setting.machine
    outer, rows, depth, blocks, row_bytes = map(
        setting.typical,
        (problem.outer, problem.rows, problem.depth, problem.blocks, problem.row_bytes),
    )
    run, dot = problem.line or problem.rows, problem.dot
    cycles = arithmetic_of(setting, problem)(tile) * rows / setting.typical(run)
    weight_bytes = _weight_bytes(setting, problem)
    panels = math.ceil(blocks / tile.blocks[0])
    # Weights that stay cached are best met by few rows; others by as many as stay cached.
    resident = weight_bytes <= machine.l2 // 2
    room = machine.l2 // (8 if resident else 3) * dot.cell
    most = min(max(room // row_bytes, tile.rows[0]), 1024)
    heavy = not staged and _is_heavy(setting, problem)
    sharers = 1 if heavy or outer > 1 else machine.threads
    if machine.threads > 1:
        parts = math.ceil(machine.threads * _TASKS_PER_THREAD / (outer * panels))
        sharers *= math.ceil(parts / sharers)
    cut = partial(
        share_of, most=most, threads=sharers, unit=maximum(problem.line or tile.rows[0], 1)
    )
    # A single tile reads its weights straight through, which the hardware follows by itself.
    streams = weight_bytes * 8 > rows * row_bytes and rows > tile.rows[0]
    prefetch = prefetch_lines(setting, tile, cut, problem.rows, dot) if streams else 0
    waiting = weight_bytes / machine.memory_rate
    if not resident and dot.is_balanced:
        waiting += (math.ceil(rows / most) - 1) * weight_bytes / machine.l3_rate
    cycles = max(cycles, waiting) + waiting / 4
    if dot == SPLIT:
        cycles += rows * depth * _SPLITTING
    # Threads that share out a chunk's panels each copy its rows.
    copies = math.ceil(machine.threads / (outer * max(sharers, math.ceil(rows / most))))
    if dot.is_paired:
        cycles += rows * pairing_cycles(setting, depth * copies, blocks)
    if dot.cell > 1:
        cycles += rows * (_BALANCING + _QUARTERING * (depth * copies + blocks * setting.lanes))
    return Plan(cycles * outer, tile, cut, heavy and not _copies_rows(dot), prefetch, dot)
