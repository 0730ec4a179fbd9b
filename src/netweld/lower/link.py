"""Schedules fused ops, cuts them into stages, and decides where each buffer lives."""

from collections import Counter, defaultdict

from netweld.errors import UnsupportedError
from netweld.graph.query import Array
from netweld.limits import MAX_TENSOR_BYTES
from netweld.lower.chains import chained
from netweld.lower.op import Op, buffers_read, buffers_written, scheduled
from netweld.lower.reuse import overwrite_inputs
from netweld.lower.schedule.pools import with_pools_fused
from netweld.lower.schedule.setting import Setting
from netweld.lower.steps import kernel_of
from netweld.lower.walk import Draft
from netweld.program.arrays import LINE_BYTES, aligned_bytes, whole_lines
from netweld.program.program import Block, Branch, Buffer, HostStep, Stage, Step
from netweld.program.roles import accesses


class Linker:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.memory = setting, setting.memory
        self.op_counts: Counter[str] = Counter()
        self.numpy_ops: Counter[str] = Counter()
        self._counted: set[object] = set()
        # By root buffer, in order of first use. None stands for a use from Python.
        self._users: dict[int, set[int | None]] = defaultdict(set)

    def _use(self, buffers: set[int], stage: Stage | None) -> None:
        for buffer in sorted(buffers):
            self._users[self.memory.root(buffer)[0]].add(None if stage is None else id(stage))

    def _add_op(self, op: Op, stage: Stage) -> None:
        if op.counts_as is not None and op.counts_as not in self._counted:
            self._counted.add(op.counts_as)
            self.op_counts[op.name] += 1
        for part in scheduled(op, self.setting):
            stage.steps.append(
                Step(
                    op.name,
                    part.algorithm,
                    op.origins,
                    part.flops,
                    part.cycles,
                    part.kernel,
                    part.chosen,
                )
            )
            self._use({access.view.buffer for access in accesses(part.kernel)}, stage)
        self._use(buffers_read(op) | buffers_written(op), stage)

    def block(self, draft: Block) -> Block:
        assert isinstance(draft, Draft)
        stages = [Stage()]
        made: dict[int, Stage] = {}
        last_read: dict[int, Stage] = {}
        for item in draft.items:
            stage = stages[-1]
            roots = {self.memory.root(buffer)[0] for buffer in buffers_read(item)}
            last_read.update(dict.fromkeys(roots, stage))
            if isinstance(item, Op):
                self._add_op(item, stage)
                for buffer in sorted(buffers_written(item)):
                    made.setdefault(self.memory.root(buffer)[0], stage)
                    last_read[self.memory.root(buffer)[0]] = stage
                continue
            self._use(buffers_read(item) | buffers_written(item), None)
            if not isinstance(item, HostStep) or item.at_binding:
                stage.prepared.append(item)
                continue
            self.op_counts[item.op] += 1
            if isinstance(item.work, Branch):
                item.work = Branch(self.block(item.work.chosen), self.block(item.work.otherwise))
            else:
                self.numpy_ops[item.op] += 1
            stage.host = item
            last_read.update(dict.fromkeys(buffers_written(item), stage))
            stages.append(Stage())
        results = {self.memory.root(port.buffer)[0] for port in draft.results}
        self._use(results, None)
        brought = {
            buffer for stage in stages if stage.host for buffer in buffers_written(stage.host)
        }
        for root, stage in made.items():
            if self._home(root) == "array":
                stage.allocates.append(root)
        for root, stage in last_read.items():
            if root not in results and (
                root in brought or (root in made and self._home(root) == "array")
            ):
                stage.releases.append(root)
        for stage in stages:
            steps = with_pools_fused(stage.steps, self.memory, self._in_arena)
            stage.steps = chained(self.setting, steps, self._in_arena)
            overwrite_inputs(self.memory, list(map(kernel_of, stage.steps)), self._in_arena)
        return Block(stages, draft.results)

    def _in_arena(self, root: int) -> bool:
        return self._home(root) == "arena"

    def _home(self, root: int) -> str:
        region, users = self.memory.regions[root], self._users.get(root, {None})
        if region.fill is not None:
            return "weights"
        return "array" if region.external or None in users or len(users) > 1 else "arena"

    def buffers_and_weights(self) -> tuple[list[Buffer], Array]:
        """Constants lie in the order of their use, so prefetching runs from one to the next."""
        regions, starts, total = self.memory.regions, {}, 0
        for root in self._users:
            size = regions[root].size
            if regions[root].fill is not None and isinstance(size, int):
                starts[root], total = total, total + whole_lines(size)
        if total > MAX_TENSOR_BYTES:
            raise UnsupportedError(f"the packed weights would take {total:,} bytes, over the limit")
        # One more line, since a last block of channels is read whole.
        weights = aligned_bytes(total + LINE_BYTES, zeroed=True)
        buffers = []
        for number, region in enumerate(regions):
            root, start = self.memory.root(number)
            if number in starts and region.fill is not None:
                start = starts[number]
                region.fill(weights[start : start + region.size])
            parent = None if root == number else root
            buffers.append(Buffer(region.size, self._home(root), parent, start, region.block_step))
        return buffers, weights
