"""Schedules for attention."""

import math
from dataclasses import dataclass, replace

from netweld.dims import Size, minimum, product
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.schedule.cost import share_of
from netweld.lower.schedule.setting import Setting
from netweld.program.attention import AttendFew, AttendMany, Heads

# Queries that meet each block of keys while it is in the core's cache.
_BAND = 128
# Keys per block: a multiple of every tile's rows and of every vector's lanes.
_BLOCK = 96


@dataclass(frozen=True)
class Attending(Work):
    heads: Heads


def _flops(heads: Heads) -> Size:
    *rows, depth = heads.query.shape
    return 2 * product(rows) * heads.key.shape[2] * (depth + heads.value.shape[3])


def _for_many(setting: Setting, op: Op, heads: Heads) -> Scheduled:
    isa, (batch, count, queries, _) = setting.machine.isa, heads.query.shape
    width = 4 if isa.by_lane else 2
    rows = min((isa.registers - 1 - width) // (width + isa.by_lane), 8) // 2 * 2
    parts = math.ceil(setting.machine.threads / setting.typical(batch * count))
    band = share_of(queries, _BAND, parts, width * isa.lanes)
    # Smaller blocks follow the edge of a causal mask more closely.
    block = _BLOCK // 2 if heads.mask_varies_by_query else _BLOCK
    kernel = AttendMany(op.output, op.formula, heads, width, rows, band, block)
    flops = _flops(heads)
    return Scheduled(kernel, f"attention {rows}x{width}", flops // (3 * isa.lanes), flops)


def _for_few(setting: Setting, op: Op, heads: Heads) -> Scheduled | None:
    machine, lanes, group = setting.machine, setting.lanes, heads.group
    for view in (heads.query, heads.key, heads.value):
        if (
            not isinstance(view.shape[3], int)
            or view.shape[3] % lanes
            or not view.is_contiguous_along(3)
        ):
            return None
    sums, all_heads = machine.isa.registers // 2, setting.typical(product(heads.query.shape[:2]))
    most = max(min(sums // 2, all_heads // machine.threads), 1)
    rows = next(n for n in range(most, 0, -1) if group % n == 0)
    vectors = heads.value.shape[3] // lanes
    width = next(n for n in range(sums // rows, 0, -1) if vectors % n == 0)
    kernel, flops = AttendFew(op.output, op.formula, heads, rows, width), _flops(heads)
    return Scheduled(kernel, f"attention by query {rows}x{width}", flops // lanes, flops)


@scheduler.register
def _schedule(work: Attending, op: Op, setting: Setting) -> list[Scheduled]:
    many, few = _for_many(setting, op, work.heads), _for_few(setting, op, work.heads)
    if few is None:
        return [many]
    assert isinstance(many.kernel, AttendMany)
    # From half a tile on, the tile's idle lanes cost less than sums across lanes do.
    is_many = minimum(op.output.shape[2] // (many.kernel.width * setting.lanes // 2), 1)
    kernels = [replace(few, chosen=1 - is_many), replace(many, chosen=is_many)]
    return [kernel for kernel in kernels if kernel.chosen != 0]
