"""Which of Winograd's schemes suit a convolution, and what each would cost in cycles."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from netweld.dims import Size, product
from netweld.lower.schedule.cost import (
    Problem,
    arithmetic_of,
    imbalance,
    pairing_cycles,
    share_of,
    tile_cycles,
    tiles,
)
from netweld.lower.schedule.setting import Setting
from netweld.program.dots import FMA, PAIRED
from netweld.program.kernels import Tile, Window
from netweld.program.view import ITEM_BYTES
from netweld.program.winograd import MAX_EXACT_POINTS, MAX_POINTS, Scheme

Schemes = tuple[Scheme, Scheme]

# The rounding error grows with the points of both axes. This many keep it near 1e-6 per layer.
_MAX_POSITIONS = 36
# Along a signal, F(6,3) errs as much as F(4x4,3x3) does and saves only a ninth over F(4,3). Speech
# models amplify that.
_MAX_OUTPUTS_IN_A_LINE = 4
_MAX_PHASES = 2
# Large weights that serve fewer transforms than this are not worth their memory.
_FEWEST_USES = 8
_PLANNED_IN_FULL = 4
# A scheme is not planned if even this part of its estimate would lose.
_BEST_CASE = 0.97
_BANDS = (1, 12, 18, 24, 36, 48, 64)
# Bytes per cycle from the cache of another core.
_REMOTE_RATE = 2.5
# Cycles per position and block.
_INPUT_TRANSFORM, _OUTPUT_TRANSFORM = 3.5, 3.0
# Integers have no multiply-add, and are widened on the way in and divided on the way out.
_EXACT_TRANSFORMS = 1.7
# A late scheme: its runs of input channels, the floats of a run that the first-level cache holds
# for each product, and the cycles to transform a vector of weights and to put a sum aside.
_LATE_RUNS, _LATE_FLOATS, _WEIGHT_TRANSFORM, _SUM_ASIDE = (32, 16), 512, 2.0, 2.0


@cache
def _schemes_along(window: Window, exact: bool) -> list[Scheme]:
    single = Scheme(1, window.size, window.stride, exact)
    if single.phases > _MAX_PHASES or (window.stride > 1 and window.dilation > 1):
        return []
    if single.taps == 1:
        return [single]
    most = MAX_EXACT_POINTS if exact else MAX_POINTS
    return [replace(single, size=size) for size in range(2, most + 2 - single.taps)]


def _late_schemes(
    setting: Setting, direct: Problem, channels: Size, down: list[Scheme], across: list[Scheme]
) -> Iterator[Schemes]:
    """Worth a look where the weights overflow the core's cache."""
    run = next((run for run in _LATE_RUNS if channels % run == 0), 0)
    if not (down and run and direct.dot == FMA):
        return
    if _direct_bytes(setting, direct) * 4 > setting.machine.l2:
        # Down the map, one output at a time keeps the weights as few as they are.
        least = [replace(down[0], size=1)] if (down[0].window, down[0].stride) == (3, 1) else []
        late = (replace(scheme, late=run) for scheme in across if scheme.size > 1)
        yield from itertools.product([*least, *down], late)


def _stored(schemes: Schemes) -> int:
    return schemes[0].stored * schemes[1].stored


def _late_cycles(schemes: Schemes, rows: int, bands: int) -> float:
    """What lateness adds for each input channel and output block."""
    run = schemes[1].late
    return run and _products(schemes) * (bands * _WEIGHT_TRANSFORM + rows * _SUM_ASIDE / run)


def _products(schemes: Schemes) -> int:
    return schemes[0].products * schemes[1].products


def _positions(schemes: Schemes) -> int:
    return schemes[0].points * schemes[1].points


def _transforms(setting: Setting, problem: Problem, schemes: Schemes) -> tuple[float, float]:
    """The cycles that one input transform and one output transform take, over all channels."""
    inputs = math.ceil(setting.typical(problem.depth) / setting.lanes)
    inputs *= schemes[0].phases * schemes[1].phases
    positions = _positions(schemes) * (_EXACT_TRANSFORMS if schemes[0].exact else 1)
    pairing = pairing_cycles(setting, *map(setting.typical, (problem.depth, problem.blocks)))
    return (
        positions * (_INPUT_TRANSFORM * inputs + pairing * (problem.dot == PAIRED)),
        positions * _OUTPUT_TRANSFORM * setting.typical(problem.blocks),
    )


def _overlapped(schemes: Schemes, arithmetic: float, traffic: float) -> float:
    """Weights on their way from memory hold up those that come from the second-level cache."""
    return max(arithmetic, traffic) + min(arithmetic, traffic) / (8 if schemes[1].late else 5)


def _estimate(problem: Problem, schemes: Schemes, setting: Setting) -> float:
    rows, depth, blocks = map(setting.typical, (problem.rows, problem.depth, problem.blocks))
    arithmetic = _products(schemes) * rows * 0.55 * problem.dot.cost
    arithmetic = (arithmetic + _late_cycles(schemes, rows, 1 + rows // _BANDS[-1])) * depth * blocks
    weights = _stored(schemes) * depth * blocks * setting.lanes * problem.dot.weight_bytes
    traffic = weights / setting.machine.memory_rate
    return _overlapped(schemes, arithmetic, traffic) + rows * sum(
        _transforms(setting, problem, schemes)
    )


@dataclass(frozen=True)
class Choice:
    """Bands have at most `most` transforms, and their number is a multiple of `sharers`."""

    problem: Problem
    schemes: Schemes
    tile: Tile
    most: int
    sharers: int

    @property
    def algorithm(self) -> object:
        return self.schemes, self.problem.dot

    def band(self, rows: Size) -> Size:
        return share_of(rows, self.most, self.sharers, self.tile.rows[0])

    def has_large_weights(self, setting: Setting) -> bool:
        return (
            _Work(setting, self.problem, self.schemes, self.tile).weights > setting.machine.l2 // 4
        )

    def cycles(self, setting: Setting) -> float:
        return _Work(setting, self.problem, self.schemes, self.tile).cycles(self.most, self.sharers)


class _Work:
    """What a tile costs at one size, whatever its bands are."""

    def __init__(self, setting: Setting, problem: Problem, schemes: Schemes, tile: Tile) -> None:
        self.machine, self.schemes, dot = setting.machine, schemes, problem.dot
        self.height = tile.rows[0]
        self.outer, self.rows, depth, blocks = map(
            setting.typical, (problem.outer, problem.rows, problem.depth, problem.blocks)
        )
        (down, across), positions, lanes = schemes, _positions(schemes), setting.lanes
        self.blocks, self.width = blocks, tile.blocks[0]
        self.vectors, self.panels = depth * blocks, math.ceil(blocks / tile.blocks[0])
        mean_depth = _products(schemes) * depth // positions
        self.arithmetic = positions * tile_cycles(setting, tile, self.rows, mean_depth, blocks, dot)
        self.into, self.out_of = _transforms(setting, problem, schemes)
        # The bytes of the weights, and of one cell's inputs and products.
        self.weights = _stored(schemes) * self.vectors * lanes * dot.weight_bytes
        layers = down.phases * across.phases
        self.inputs = positions * lanes * dot.source_bytes * layers * math.ceil(depth / lanes)
        self.products = positions * lanes * ITEM_BYTES[dot.total] * tile.blocks[0]
        # The cycles to get one cell's pixels from another core, and to hand its results to one.
        pixels = down.size * across.size * dot.source_bytes / _REMOTE_RATE
        self.getting, self.handing = pixels * depth, pixels * blocks * lanes / dot.depth

    def _total(self, bands: int, more_traffic: float = 0, more_transforms: float = 0) -> float:
        arithmetic = self.arithmetic + _late_cycles(self.schemes, self.rows, bands) * self.vectors
        traffic = self.weights / self.machine.memory_rate + more_traffic
        transforms = self.rows * (self.into + self.out_of) + more_transforms
        return (_overlapped(self.schemes, arithmetic, traffic) + transforms) * self.outer

    def least_cycles(self) -> float:
        """Those of an ideal band, which reads the weights once and stays cached."""
        return self._total(math.ceil(self.rows / (_BANDS[-1] + self.height)))

    def cycles(self, most: int, sharers: int) -> float:
        machine, rows, panels, weights = self.machine, self.rows, self.panels, self.weights
        band = share_of(rows, most, sharers, self.height)
        assert isinstance(band, int)
        bands, held, traffic = math.ceil(rows / band), band * (self.inputs + self.products), 0.0
        if weights + held > machine.l2 * 3 // 4:
            rate = machine.l3_rate if weights < machine.l3 // 2 else machine.memory_rate
            traffic += (bands - 1) * weights / rate
        spilled = min(max(held / (machine.l2 / 2) - 1, 0), 1)
        cell_traffic = self.inputs * (panels + 1) + 2 * self.products * panels
        traffic += spilled * rows * cell_traffic / machine.l3_rate
        if machine.threads == 1:
            return self._total(bands, traffic)
        # Threads that share a band each transform its input, which another core wrote.
        again = min(band, rows) * (
            (machine.threads - 1) * (self.into + self.getting) + self.handing
        )
        uneven = imbalance(self.outer * bands, self.blocks, self.width, machine.threads)
        uneven = min(uneven * bands * min(band, rows) / rows, machine.threads)
        return self._total(bands, traffic, again if bands % machine.threads else 0) * uneven


class Ranking:
    """The choices for a layer. Only tuning needs more than the best."""

    def __init__(
        self, setting: Setting, work: Size, problems: tuple[tuple[Schemes, Problem], ...]
    ) -> None:
        self._setting, self._work = setting, work
        estimates = [setting.mean(work, partial(_estimate, p[1], p[0])) for p in problems]
        self._likely = sorted(zip(estimates, problems, strict=True), key=lambda p: p[0])

    def _timed(self, is_hopeless: Callable[[float], bool]) -> Iterator[tuple[float, Choice]]:
        """Without the schemes and tiles that are hopeless even at their least cycles."""
        setting, sharings = self._setting, sorted({1, self._setting.machine.threads})
        for estimate, (schemes, problem) in self._likely[:_PLANNED_IN_FULL]:
            if is_hopeless(estimate * _BEST_CASE):
                return
            by_width = itertools.groupby(tiles(setting, problem), lambda tile: tile.blocks)
            arithmetic, tried = arithmetic_of(setting, problem, self._work), []
            for tile in (min(alike, key=arithmetic) for _, alike in by_width):
                works = [
                    (_Work(at, problem, schemes, tile), share)
                    for at, share in setting.shares(self._work)
                ]
                tried.append(
                    (sum(share * work.least_cycles() for work, share in works), tile, works)
                )
            for least, tile, works in sorted(tried, key=lambda each: each[0]):
                lengths = sorted({math.ceil(most / tile.rows[0]) * tile.rows[0] for most in _BANDS})
                for bands in () if is_hopeless(least) else itertools.product(lengths, sharings):
                    cycles = sum([share * work.cycles(*bands) for work, share in works])
                    yield cycles, Choice(problem, schemes, tile, *bands)

    @cached_property
    def best(self) -> Choice | None:
        return self.best_below(math.inf)

    def best_below(self, least: float) -> Choice | None:
        best = None
        for cycles, choice in self._timed(lambda cycles: cycles >= least):  # noqa: B023
            if cycles < least:
                best, least = choice, cycles
        return best

    def in_order(self) -> list[Choice]:
        timed = sorted(self._timed(lambda _: False), key=lambda p: (p[1] != self.best, p[0]))
        return [choice for _, choice in timed]


def _growth(schemes: Schemes) -> float:
    return _stored(schemes) / (schemes[0].window * schemes[1].window)


def _direct_bytes(setting: Setting, direct: Problem) -> int:
    return setting.typical(direct.depth * direct.blocks) * setting.lanes * direct.dot.weight_bytes


def _are_large(setting: Setting, direct: Problem, schemes: Schemes) -> bool:
    return _direct_bytes(setting, direct) * _growth(schemes) > setting.machine.l2 * 2


def fewest_pixels(setting: Setting, direct: Problem, schemes: Schemes) -> int:
    """Below this many, reading the larger weights takes longer than the direct sum does."""
    vector_bytes = setting.lanes * direct.dot.weight_bytes
    fewest = math.ceil(_growth(schemes) * vector_bytes / setting.machine.memory_rate * 1.5)
    return fewest if _are_large(setting, direct, schemes) else 0


def ranked_choices(
    setting: Setting,
    direct: Problem,
    key: object,
    channels: Size,
    pixels: Sequence[Size],
    plane: Sequence[Window],
    is_allowed: Callable[[Schemes], bool],
    may_pair: bool,
) -> Ranking:
    """For the last two of the axes of `pixels`. `key` names the weights."""
    *images, height, width = pixels
    problems = []
    down, across = (_schemes_along(window, direct.dot.total != "float32") for window in plane)
    late = _late_schemes(setting, direct, channels, down, across)
    for schemes in itertools.chain(itertools.product(down, across), late):
        if not (1 < _positions(schemes) <= _MAX_POSITIONS and is_allowed(schemes)):
            continue
        if height == 1 and schemes[1].size > _MAX_OUTPUTS_IN_A_LINE:
            continue
        if width == 1 and schemes[0].size > _MAX_OUTPUTS_IN_A_LINE:
            continue
        cells = [
            scheme.cells(length, window.dilation)
            for length, scheme, window in zip((height, width), schemes, plane, strict=True)
        ]
        rows = product([*images, *cells])
        if setting.typical(rows) < _FEWEST_USES and _are_large(setting, direct, schemes):
            continue
        width_of_panel = setting.panel_widths.get((key, schemes, direct.dot))
        if run := schemes[1].late:
            width_of_panel = min(
                _LATE_FLOATS // (run * setting.lanes), setting.typical(direct.blocks)
            )
        problem = replace(
            direct,
            rows=rows,
            depth=direct.depth // (plane[0].size * plane[1].size),
            evenly_spaced=True,
            line=None,
            fold=1,
            width=width_of_panel,
        )
        problems.append((schemes, problem))
        is_one_row = all(scheme.phases == 1 for scheme in schemes) and channels % setting.lanes == 0
        if may_pair and is_one_row and not run:
            width_of_panel = setting.panel_widths.get((key, schemes, PAIRED))
            problems.append((schemes, replace(problem, dot=PAIRED, width=width_of_panel)))
    return setting.remembered(Ranking, direct.rows, tuple(problems))


def varied(ranking: Ranking | None) -> Iterator[Choice]:
    """The best, then in turns the best with other schemes, another tile and another band."""
    if not (ranking and (best := ranking.best)):
        return
    yield best
    ranked = ranking.in_order()
    alike = [choice for choice in ranked if choice.algorithm == best.algorithm]
    turns = itertools.zip_longest(
        _first_of_each(ranked, lambda choice: choice.algorithm),
        _first_of_each(alike, lambda choice: choice.tile),
        _first_of_each(
            [choice for choice in alike if choice.tile == best.tile],
            lambda choice: choice.band(choice.problem.rows),
        ),
    )
    yield from (choice for turn in turns for choice in turn if choice not in (None, best))


def _first_of_each(choices: Sequence[Choice], kind: Callable[[Choice], object]) -> list[Choice]:
    firsts: dict[object, Choice] = {}
    for choice in choices:
        firsts.setdefault(kind(choice), choice)
    return list(firsts.values())
