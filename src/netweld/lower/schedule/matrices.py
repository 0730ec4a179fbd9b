"""Schedules for products with a large constant matrix, and for lookups in one."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from netweld.dims import Size, ceil_div, maximum, minimum, product
from netweld.graph.query import Array
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.operands.matrices import Matrix
from netweld.lower.schedule.balanced import may_pair
from netweld.lower.schedule.cost import MEMORY_RATE, finishing, share_of
from netweld.lower.schedule.panels import pack_panels
from netweld.lower.schedule.setting import Setting
from netweld.program.dots import MATRIX_ROWS, PAIRED, PMADDUBSW
from netweld.program.expression import Expr
from netweld.program.matrices import (
    LIMB_STEPS,
    LIMBS,
    Decoded,
    Limbed,
    Lookup,
    Packing,
    Paired,
    Streamed,
)
from netweld.program.pairs import inverse
from netweld.program.roles import Role
from netweld.program.view import View
from netweld.rounding.weights import can_be_balanced

# The steps of a row that share a scale when it is rounded. Twice as many save a twentieth of the
# time, but one outlier then costs more of its neighbours their digits.
_ROUNDED_RUN = 16
_ROUNDED_CHUNK = 64
# More streams than this come no faster from memory.
_STREAMS = 4
_TALLEST_ROUNDED, _TALLEST_STREAMED, _TALLEST = 4, 8, 12
_TASKS_PER_THREAD = 4
_MOST_ROWS, _COPIED_ROWS = 1024, 288
_FEWEST_PAIRED = 128
# The most steps of a slab, for floats, for limbs and for pairs.
_SLAB, _LIMB_SLAB, _PAIRED_SLAB = 2048, 768, 512
# Up to so many rows, no kernel for many repays decoding the weights first.
_FEW_ROWS = 8


@dataclass(frozen=True)
class TimesMatrix(Work):
    """(*rows, depth) times the matrix. The file may allow the rows to be `rounded` to 8 bits."""

    source: View
    matrix: Annotated[Matrix, Role.UNTOUCHED]
    rounded: bool = False


@dataclass(frozen=True)
class FromMatrix(Work):
    """The matrix's column for each index."""

    indices: View
    matrix: Annotated[Matrix, Role.UNTOUCHED]


def _packed(setting: Setting, matrix: Matrix) -> tuple[View, Packing]:
    """All kernels share one packing. Wide panels allow low tiles, which leave few rows over."""
    isa, blocks = setting.machine.isa, math.ceil(len(matrix.values) / setting.lanes)
    is_wide = not (matrix.bits or isa.matrix) and -blocks % 3 <= blocks % 2 + blocks // 40
    return pack_panels(setting, matrix, 4 if isa.by_lane else 3 if is_wide else 2)


def _formula(op: Op, matrix: Matrix) -> Expr:
    factor = 2.0**-matrix.floats.exponent
    return op.formula.rewritten(lambda t: t * factor if t.op == "result" and factor != 1 else t)


def _even_share(total: int, most: int, threads: int, unit: int) -> int:
    share = share_of(total, most, threads, unit)
    assert isinstance(share, int)
    return share


class _Product:
    def __init__(self, work: TimesMatrix, op: Op, setting: Setting) -> None:
        self.work, self.output, self.formula = work, op.output, _formula(op, work.matrix)
        self.memory, self.machine, self.isa = setting.memory, setting.machine, setting.machine.isa
        self.weights, self.packing = _packed(setting, work.matrix)
        self.rows = product(work.source.shape[:-1])
        self.panels = math.ceil(len(work.matrix.values) / self.packing.columns)
        self.width = self.packing.columns // setting.lanes
        self.prefetch = 2 if self.packing.element == "float32" else 1
        spare = self.isa.registers - 1 - self.width
        self.tallest = min(spare // (self.width + self.isa.by_lane), _TALLEST)

    def heights(self, tallest: int) -> tuple[int, ...]:
        if isinstance(self.rows, int):
            return finishing(max(min(tallest, self.rows), 1), self.rows)
        return (tallest, *(n for n in (4, 2, 1) if n < tallest))

    def streams_and_share(self) -> tuple[int, int]:
        """The panels that one row reads at once, and those of a task, so threads end together."""
        most = max(self.machine.l2 // 2 // self.packing.panel_bytes, _STREAMS)

        def time(choice: tuple[int, int]) -> float:
            streams, share = choice
            tasks = math.ceil(self.panels / share)
            busiest = min(math.ceil(tasks / self.machine.threads) * share, self.panels)
            # Panels that are left over, fewer streams and shorter ones all come more slowly.
            return (busiest + self.panels % streams / 2) * (1 + 0.3 / streams + 0.1 / share)

        counts = _STREAMS, _STREAMS - 1
        return min(((n, share) for n in counts for share in range(n, most + 1, n)), key=time)

    @property
    def rounded_run(self) -> int:
        fits = self.isa.bytes and self.packing.group % _ROUNDED_RUN == 0
        return _ROUNDED_RUN if self.work.rounded and fits else 0

    def streamed(self) -> Streamed:
        """Without rounding, its chunk is the most rows for which it beats `decoded`."""
        packing, rounded = self.packing, self.rounded_run
        # Scaled weights need partial sums beside the totals, and two sets of them at 8 bits.
        sets = 1 if not packing.scale else 2 if rounded and packing.element == "uint4" else 4
        tallest = min(
            self.tallest, max(self.isa.registers // (sets * self.width), 2), _TALLEST_STREAMED
        )
        tallest = min(tallest, _TALLEST_ROUNDED) if rounded else tallest
        streams, share = self.streams_and_share()
        tiles = tuple((height, max(streams // height, 1)) for height in self.heights(tallest))
        chunk = tallest * (
            _ROUNDED_CHUNK // tallest if rounded else 1 + (packing.element != "float32")
        )
        operands = self.work.source, self.weights, packing
        return Streamed(self.output, self.formula, *operands, tiles, chunk, share, rounded)

    def slab(self, most: int) -> int:
        packing = self.packing
        if packing.depth <= most:
            return packing.groups * packing.group
        return _even_share(packing.depth, most, 1, math.lcm(packing.group, LIMB_STEPS))

    def decoded(self) -> Decoded:
        packing, threads, l2 = self.packing, self.machine.threads, self.machine.l2
        slab = self.slab(_SLAB)
        if is_deep := slab < packing.depth:
            slab = self.slab(_SLAB // 4)
        share = _even_share(
            self.panels, max(l2 // 3 // (slab * packing.columns * 4), 1), threads, 1
        )
        parts = math.ceil(_TASKS_PER_THREAD * threads / math.ceil(self.panels / share))
        most = min(l2 // 4 // (share * packing.columns * 4), _MOST_ROWS) if is_deep else _MOST_ROWS
        parts = parts if threads > 1 and not is_deep else 1
        chunk = share_of(self.rows, max(most, 1), parts, self.tallest)
        operands = self.work.source, self.weights, packing, chunk, share, slab
        heights = self.heights(self.tallest)
        return Decoded(self.output, self.formula, *operands, heights, self.prefetch)

    def copied(self, row_bytes: int, unit: int, *, keeps_sums: bool) -> tuple[Size, Size]:
        """The chunk of a kernel that copies rows and weights, and the panels of its tasks.

        Threads share out the rows, if enough to repay each for copying the weights.
        """
        l2, threads = self.machine.l2, self.machine.threads
        most = max(min(l2 // 3 // row_bytes, _COPIED_ROWS), 1)
        sharers = minimum(maximum(self.rows // (_COPIED_ROWS // 3), 1), threads)
        widest = max(l2 // 3 // (most * self.packing.columns * 4), 1) if keeps_sums else 1
        share = share_of(self.panels, widest, ceil_div(threads, sharers), 1)
        return share_of(self.rows, most, sharers, unit), share

    def with_inverses(self, factors: Array, length: int) -> View:
        padded = np.pad(factors, (0, length - len(factors)))
        return self.memory.constant(np.stack([padded, inverse(padded)]), "float32")

    def paired(self) -> Paired:
        packing, matrix, slab = self.packing, self.work.matrix, self.slab(_PAIRED_SLAB)
        spare = self.isa.registers - 1 - PAIRED.temporaries - 2 * self.width
        tallest = max(min(spare // self.width, _TALLEST), 1)
        tasks = self.copied(slab * 4, tallest, keeps_sums=slab < packing.depth)
        operands = self.work.source, self.weights, packing, *tasks, slab, self.heights(tallest)
        # The kernel balances the weights as they are stored.
        columns = np.ldexp(matrix.balance.columns, matrix.floats.exponent)
        steps = packing.groups * packing.group + self.isa.lanes
        factors = (
            self.with_inverses(matrix.balance.inputs, steps),
            self.with_inverses(columns, self.panels * packing.columns),
        )
        return Paired(self.output, self.formula, *operands, self.prefetch, *factors)

    def limbed(self) -> Limbed:
        slab = self.slab(_LIMB_SLAB)
        if slab < self.packing.depth:
            slab = self.slab(_LIMB_SLAB // 2)
        tasks = self.copied(slab * LIMBS * 2, 2 * MATRIX_ROWS, keeps_sums=True)
        operands = self.work.source, self.weights, self.packing, *tasks, slab
        return Limbed(self.output, self.formula, *operands)


def _suits_pairs(setting: Setting, rows: Size, matrix: Matrix) -> bool:
    """Smaller ones would not repay the balancing."""
    is_large = min(setting.typical(rows) * 4, *matrix.values.shape) >= _FEWEST_PAIRED
    return may_pair(setting) and is_large and bool(matrix.bits or can_be_balanced(matrix.values, 0))


@scheduler.register
def _schedule_product(work: TimesMatrix, op: Op, setting: Setting) -> list[Scheduled]:
    job = _Product(work, op, setting)
    element, flops = job.packing.element, 2 * product(op.output.shape) * job.packing.depth
    cycles = ceil_div(flops, 4 * setting.lanes) + product(job.weights.shape) // MEMORY_RATE
    streamed = job.streamed()
    instruction = f" {job.isa.bytes.name}" if streamed.rounded and job.isa.bytes else ""
    few = Scheduled(streamed, f"streamed {element}{instruction}", cycles, flops)
    # Bytes that must be multiplied a half at a time are slower than floats, for many rows.
    if streamed.rounded and not (element == "uint8" and job.isa.bytes == PMADDUBSW):
        return [few]
    if job.isa.matrix and setting.winograd and work.matrix.suits_limbs:
        many = Scheduled(job.limbed(), f"limbs of {element}", cycles, flops)
    elif _suits_pairs(setting, job.rows, work.matrix):
        many = Scheduled(job.paired(), f"pairs of {element}", cycles, flops)
    else:
        many = Scheduled(job.decoded(), f"panels of {element}", cycles, flops)
    most = min(streamed.chunk, _FEW_ROWS)
    is_many = minimum(job.rows // (most + 1), 1)
    kernels = [replace(few, chosen=1 - is_many), replace(many, chosen=is_many)]
    return [kernel for kernel in kernels if kernel.chosen != 0]


@scheduler.register
def _schedule_lookup(work: FromMatrix, op: Op, setting: Setting) -> list[Scheduled]:
    (weights, packing), count = _packed(setting, work.matrix), len(work.matrix.values)
    kernel = Lookup(op.output, _formula(op, work.matrix), work.indices, weights, packing, count)
    return [Scheduled(kernel, f"lookup in {packing.element}", product(op.output.shape) * 4)]
