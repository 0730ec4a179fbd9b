"""A deep matrix is met a slab of steps at a time, so that both operands stay cached."""

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Condition, Int, Value
from netweld.codegen.kernels.matrices.weights import Weights
from netweld.program.matrices import BySlabs


class Slabs:
    def __init__(self, f: Function, kernel: BySlabs) -> None:
        self.f, self.kernel, self.packing = f, kernel, kernel.packing
        self.weights = Weights(f, kernel.weights, kernel.packing)
        self.count = -(-self.packing.depth // kernel.slab)
        self._groups = kernel.slab // self.packing.group
        self.nbytes = self._groups * self.packing.group_bytes
        self._sums = f.scratch(
            kernel.panels * kernel.chunk * self.packing.columns * (self.count > 1)
        )

    def is_last(self, slab: Int) -> Condition:
        return self.f.less(self.count - 2, slab)

    def depth(self, slab: Int) -> Int:
        first, last = self.f.chunk(slab, self.kernel.slab, self.packing.depth)
        return last - first

    def groups(self, slab: Int) -> tuple[Int, Int]:
        return self.f.chunk(slab, self._groups, self.packing.groups)

    def start(self, panel: Int, slab: Int) -> Value:
        return self.weights.group(panel, slab * self._groups)

    def sums(self, row: Int, panel: Int) -> Value:
        """Where the sums of a task's row and panel wait for the next slab."""
        place = panel * self.f.size(self.kernel.chunk) + row
        return self.f.advance(self._sums, place * self.packing.columns)

    def added(self, sums: list[Value], slab: Int, row: Int, panel: Int) -> list[Value]:
        """A tile's sums up to this slab. Each starts from zero, to spare a long sum's digits."""
        f, sums = self.f, list(sums)
        if self.count > 1:
            places = [f.advance(self.sums(row, panel), n * f.lanes) for n in range(len(sums))]
            with f.when(f.less(0, slab), sums):
                sums[:] = map(f.add, sums, map(f.load, places))
            with f.when(f.negated(self.is_last(slab))):
                for place, vector in zip(places, sums, strict=True):
                    f.store(place, vector)
        return sums
