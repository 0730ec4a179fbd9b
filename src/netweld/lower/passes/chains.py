"""Joins runs of steps in which each needs, of the ones before, only the pixel that it computes.

Such a run is one step: a thread takes a band of pixels through all of it. That spares barriers,
and a tensor that nothing else reads never leaves the core's cache. A depthwise or direct
convolution can begin a run; pointwise ones, matrix products, softmax and norms can go on with it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from netweld.dims import ceil_div
from netweld.lower.passes.accesses import meet_by_pixel, pixel_step
from netweld.lower.passes.steps import count_users, merged, origins_of
from netweld.lower.schedule.bands import plan_band, retiled, runs_of_pixels, suits_bands
from netweld.lower.schedule.setting import Setting
from netweld.program.kernels import Chain, Gemm, Kernel, Map, Reduce, Shuffle, Sliding
from netweld.program.program import Step
from netweld.program.roles import Access, accesses, with_views
from netweld.program.view import ITEM_BYTES, View, block_stride, replaced

_MAX_PARTS = 6
_LOOKAHEAD = 4


def _works_by_pixel(kernel: Kernel) -> bool:
    if isinstance(kernel, Reduce):
        by_rows = kernel.across_lanes and kernel.kept == kernel.output.rank - 1
        return by_rows and not kernel.collapses
    is_running_sum = any(view.buffer == kernel.output.buffer for view in kernel.formula.views())
    return isinstance(kernel, Gemm | Sliding | Map | Shuffle) and not is_running_sum


class _Chainer:
    def __init__(self, setting: Setting, steps: list[Step], in_arena: Callable[[int], bool]):
        self.setting, self.memory, self.in_arena = setting, setting.memory, in_arena
        self.accesses = {id(step): accesses(step.kernel) for step in steps}
        self.users = count_users(steps, self.memory)

    def by_root(self, steps: Sequence[Step]) -> dict[int, list[tuple[int, Access]]]:
        found = defaultdict(list)
        for step in steps:
            for access in self.accesses[id(step)]:
                found[self.memory.root(access.view.buffer)[0]].append((id(step), access))
        return found

    def handed_on(self, steps: Sequence[Step]) -> dict[int, list[tuple[int, Access]]]:
        """The buffers that one of the steps writes and another touches."""
        return {
            root: uses
            for root, uses in self.by_root(steps).items()
            if any(access.writes for _, access in uses) and len({user for user, _ in uses}) > 1
        }

    def depends(self, step: Step, earlier: Sequence[Step]) -> bool:
        shared = self.handed_on([*earlier, step]).values()
        return any(user == id(step) for uses in shared for user, _ in uses)

    def can_join(self, steps: Sequence[Step]) -> bool:
        kernels = [step.kernel for step in steps]
        if len(steps) > _MAX_PARTS or not all(map(_works_by_pixel, kernels)):
            return False
        if runs_of_pixels(kernels) is None or any(step.chosen != 1 for step in steps):
            return False
        # Products that write one buffer, as the phases of a transposed convolution, never overlap.
        products = {id(step) for step in steps if isinstance(step.kernel, Gemm)}
        handed = [
            uses
            for uses in self.handed_on(steps).values()
            if not all(access.writes and user in products for user, access in uses)
        ]
        is_local = all(meet_by_pixel(access for _, access in uses) for uses in handed)
        self.setting.choices.origins = origins_of(steps)
        return is_local and suits_bands(self.setting, kernels)

    def private_views(self, steps: Sequence[Step]) -> list[View]:
        return [
            next(access.view for _, access in uses if access.writes)
            for root, uses in self.handed_on(steps).items()
            if self.in_arena(root)
            and not self.memory.regions[root].joined
            and len({user for user, _ in uses}) == self.users[root]
            and len({user for user, access in uses if access.writes}) == 1
            and all(access.view.offset == 0 for _, access in uses)
        ]

    def joined(self, steps: Sequence[Step]) -> Step:
        kernels = [step.kernel for step in steps]
        runs = runs_of_pixels(kernels)
        assert runs is not None
        self.setting.choices.origins = origins_of(steps)
        band = plan_band(self.setting, kernels)
        block_step = block_stride(band, self.setting.lanes)
        private = {}
        for view in self.private_views(steps):
            step = pixel_step(view) or 0
            blocks = ceil_div(view.shape[-1], view.block)
            size = band * step if view.blocked is None else blocks * block_step
            item = ITEM_BYTES[view.dtype]
            private[view.buffer] = (view.buffer, step * item, size * item)

        def banded(view: View) -> View:
            if view.buffer not in private or view.blocked is None:
                return view
            return replace(view, strides=replaced(view.strides, view.blocked, block_step))

        parts = [with_views(retiled(kernel, band), banded) for kernel in kernels]
        last = parts[-1]
        chain = Chain(last.output, last.formula, tuple(parts), *runs, band, tuple(private.values()))
        algorithm = "bands: " + ", ".join(step.algorithm for step in steps)
        return merged(steps, algorithm, chain, sum(step.cycles for step in steps))


def chained(setting: Setting, steps: list[Step], in_arena: Callable[[int], bool]) -> list[Step]:
    """`in_arena` tells the buffers that only these steps use."""
    chainer = _Chainer(setting, steps, in_arena)
    runs = [[step] for step in steps[:1]]
    position = 1
    while position < len(steps):
        run, ahead = runs[-1], steps[position : position + _LOOKAHEAD]
        count = next((n for n, step in enumerate(ahead) if chainer.depends(step, run)), 0)
        *unrelated, reader = ahead[: count + 1]
        if chainer.can_join([*run, *unrelated, reader]):
            run += [*unrelated, reader]
        elif unrelated and chainer.can_join([*run, reader]):
            # What stands between, such as the values of an attention, goes first.
            runs[-1:] = [*([step] for step in unrelated), [*run, reader]]
        else:
            runs.append(ahead[:1])
            count = 0
        position += count + 1
    return [chainer.joined(run) if len(run) > 1 else run[0] for run in runs]
