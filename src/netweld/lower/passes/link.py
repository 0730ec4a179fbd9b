"""Schedules fused ops, groups them into stages, and decides where each buffer lives."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush

from netweld.dims import product
from netweld.errors import UnsupportedError
from netweld.limits import MAX_TENSOR_BYTES
from netweld.lower.op import Item, Op, buffers_read, buffers_written, scheduled
from netweld.lower.passes.chains import chained
from netweld.lower.passes.reuse import overwrite_inputs
from netweld.lower.schedule.pools import with_pools_fused
from netweld.lower.schedule.setting import Setting
from netweld.program.kernels import Kernel, Sliding, Winograd
from netweld.program.program import (
    Assume,
    Branch,
    Buffer,
    Guard,
    Home,
    HostStep,
    Loop,
    Port,
    Reserve,
    Stage,
    Statement,
    Step,
    nested,
)
from netweld.program.roles import accesses
from netweld.program.view import ITEM_BYTES
from netweld.program.weights import Pack, Weights, pack, postpone


class Linker:
    """Statements are numbered as they stand, and a buffer lives from its first to its last.

    Every step is given to `settled` at the end, and some also as soon as they are scheduled.
    """

    def __init__(
        self,
        setting: Setting,
        inputs: list[Port],
        outputs: list[Port],
        settled: Callable[[Step], None],
    ) -> None:
        self._settled = settled
        self.setting, self.memory, self.outputs = setting, setting.memory, outputs
        self.op_counts: Counter[str] = Counter()
        self.numpy_ops: Counter[str] = Counter()
        self._counted: set[object] = set()
        self._now = 0
        # By root buffer, in order of first use.
        self._lives: dict[int, tuple[int, int]] = {}
        self._first_stages: dict[int, Stage] = {}
        self._brought = {port.buffer for port in inputs}
        # The targets of loops: their memory moves or grows, so a caller cannot lend it.
        self._restless: set[int] = set()
        # The buffers of the steps that run whatever the sizes are.
        self._always_read: set[int] = set()
        self._use(self._brought, Stage())

    def link(self, items: list[Item]) -> list[Statement]:
        body = self._block(items, [port.buffer for port in self.outputs])
        for root, stage in self._first_stages.items():
            region = self.memory.regions[root]
            if self._home(root) == "holder" and not region.external:
                stage.reserves.append(Reserve(root, region.start + region.size, region.start))
        for stage in (each for each in nested(body) if isinstance(each, Stage)):
            steps = with_pools_fused(stage.steps, self.memory, self._in_arena)
            stage.steps = chained(self.setting, steps, self._in_arena)
            overwrite_inputs(self.memory, [step.kernel for step in stage.steps], self._in_arena)
            for step in stage.steps:
                self._settled(step)
        return _without_idle(body)

    def _block(self, items: list[Item], results: Iterable[int] = ()) -> list[Statement]:
        self._now += 1
        statements: list[Statement] = [stage := Stage()]
        for item in items:
            if isinstance(item, Op):
                self._add_op(item, stage)
            elif isinstance(item, Guard):
                stage.guards.append(item)
            elif isinstance(item, Reserve):
                stage.reserves.append(item)
                self._restless.add(item.buffer)
                self._use([item.buffer], stage)
            else:
                statements += [self._statement(item, stage), stage := Stage()]
                self._now += 1
        self._pass_on(results, stage)
        return statements

    def _statement(self, item: Item, before: Stage) -> Statement:
        assert not isinstance(item, Op | Guard | Reserve)
        if isinstance(item, Branch):
            self.op_counts["If"] += 1
            return Branch(item.condition, self._block(item.chosen), self._block(item.otherwise))
        if isinstance(item, Loop):
            self.op_counts["Loop"] += 1
            start, body = self._now + 1, self._block(item.body)
            # What a trip reads from outside must be there for the next.
            for root, (first, last) in self._lives.items():
                if first < start <= last:
                    self._lives[root] = first, self._now
            return Loop(item.condition, body)
        if isinstance(item, HostStep):
            self._brought |= buffers_written(item)
            if item.op:
                self.op_counts[item.op] += 1
                self.numpy_ops[item.op] += 1
        self._pass_on(buffers_read(item) | buffers_written(item), before)
        return item

    def _add_op(self, op: Op, stage: Stage) -> None:
        if op.counts_as is not None and op.counts_as not in self._counted:
            self._counted.add(op.counts_as)
            self.op_counts[op.name] += 1
        self.setting.choices.origins = op.origins
        for part in scheduled(op, self.setting):
            if stage.steps and _is_settled(stage.steps[-1].kernel, part.kernel):
                self._settled(stage.steps[-1])
            cost = part.flops, part.cycles
            stage.steps.append(
                Step(op.name, part.algorithm, op.origins, *cost, part.kernel, part.chosen)
            )
            buffers = {access.view.buffer for access in accesses(part.kernel)}
            self._use(buffers, stage)
            self._always_read |= buffers if part.chosen == 1 else set()
        self._use(buffers_read(op) | buffers_written(op), stage)

    def _use(self, buffers: Iterable[int], stage: Stage) -> None:
        for buffer in sorted(buffers):
            root = self.memory.root(buffer)[0]
            self._first_stages.setdefault(root, stage)
            for used in {root, self._owner(root)}:
                self._lives[used] = self._lives.get(used, (self._now,))[0], self._now

    def _pass_on(self, buffers: Iterable[int], stage: Stage) -> None:
        """They are used as the stage ends, and after it."""
        self._use(buffers, stage)
        self._now += 1
        self._use(buffers, stage)

    def _owner(self, root: int) -> int:
        target = self.memory.regions[root].target
        return root if target is None else target

    def _in_arena(self, root: int) -> bool:
        return self._home(root) == "arena"

    def _home(self, root: int) -> Home:
        region, (first, last) = self.memory.regions[root], self._lives.get(root, (0, 0))
        if region.fill is not None:
            return "weights"
        if root in self._brought or root == self.memory.generator:
            return "brought" if root in self._brought else "generator"
        is_local = first == last and not region.external and region.target is None
        return "arena" if is_local else "holder"

    def buffers_and_weights(
        self, known: Sequence[Pack], *, postpones: bool
    ) -> tuple[list[Buffer], Weights]:
        """If it `postpones`, it leaves unpacked the filters that only some sizes need."""
        weights, places = self._packed(known, postpones)
        numbers = self._numbered("holder", self._lendable()) | self._numbered("brought", {})
        buffers = []
        for number in range(len(self.memory.regions)):
            root, start = self.memory.root(number)
            region, home = self.memory.regions[root], self._home(root)
            owner, place = places.get(root) or (numbers.get(self._owner(root), root), region.start)
            if root not in self._lives:
                home, owner, place = "weights", 0, 0
            buffers.append(Buffer(home, owner, start + place, region.size, region.block_step))
        return buffers, weights

    def _packed(
        self, known: Sequence[Pack], postpones: bool
    ) -> tuple[Weights, dict[int, tuple[int, int]]]:
        regions = ((root, self.memory.regions[root]) for root in self._lives)
        constants = {n: (r.size, r.fill) for n, r in regions if r.fill and isinstance(r.size, int)}
        total = sum(size for size, _ in constants.values())
        if total > MAX_TENSOR_BYTES:
            raise UnsupportedError(f"the packed weights would take {total:,} bytes, over the limit")
        later = {
            root: (size, source[0], source[1].to_json())
            for root, (size, _) in constants.items()
            if postpones and size and root not in self._always_read
            if (source := self.memory.regions[root].filters)
        }
        now = {root: constant for root, constant in constants.items() if root not in later}
        weights, found = pack(list(now.values()), known)
        weights = postpone(weights, list(later.values()), known)
        places = {root: (number, 0) for number, root in enumerate(later, len(weights.packs))}
        return weights, places | dict(zip(now, found, strict=True))

    def _lendable(self) -> dict[int, int]:
        """The buffers that are all of an output, each with that output's number."""
        found: dict[int, int] = {}
        for number, view in enumerate(port.view for port in self.outputs):
            if view is not None:
                root, start = self.memory.root(view.buffer)
                size = product(view.shape) * ITEM_BYTES[view.dtype]
                is_whole = (start, view.offset, size) == (0, 0, self.memory.regions[root].size)
                if is_whole and self._home(root) == "holder" and root not in self._restless:
                    found.setdefault(root, number)
        return found

    def _numbered(self, home: Home, fixed: dict[int, int]) -> dict[int, int]:
        """Buffers that are never live together share a number."""
        numbers, following = dict(fixed), len(self.outputs) if home == "holder" else 0
        ends: list[tuple[int, int]] = []
        for root, (first, last) in self._lives.items():
            if self._home(root) == home and self._owner(root) == root and root not in numbers:
                if ends and ends[0][0] < first:
                    numbers[root] = heappop(ends)[1]
                else:
                    numbers[root], following = following, following + 1
                heappush(ends, (last, numbers[root]))
        return numbers


def _is_settled(kernel: Kernel, following: Kernel) -> bool:
    """No chain takes a Winograd step, so only a pool after it could change it."""
    return isinstance(kernel, Winograd) and not isinstance(following, Sliding)


def _without_idle(block: list[Statement]) -> list[Statement]:
    return [each for each in block if each not in (Stage(), Assume([]))]
