"""Attention for one query at a time, as when a decoder makes a token."""

import math

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Epilogue, Formula
from netweld.codegen.kernels.attention.scores import LOWEST, Visible, capped, normalizer, weight
from netweld.codegen.kernels.lanes import across_lanes, sums_of_rows
from netweld.codegen.kernels.microkernel import Panel, multiply_in_runs
from netweld.dims import ceil_div
from netweld.program.attention import AttendFew


class _Task:
    """Scratch memory has a row of scores for each head."""

    def __init__(self, f: Function, kernel: AttendFew, scratch: Value, task: list[Int]) -> None:
        self.f, self.kernel, self.heads, self.scratch = f, kernel, kernel.heads, scratch
        self.sample, self.head, self.query = task[0], task[1] * kernel.rows, task[2]
        self.key_head = self.head // f.size(self.heads.group)
        visible = Visible(f, self.heads, self.sample)
        self.first = visible.first(self.query)
        self.stop = f.maximum(visible.stop(self.query), self.first)
        self.vectors = self.first // f.lanes, (self.stop + f.lanes - 1) // f.lanes

    def scores(self, row: Int, vector: Int = 0) -> Value:
        f = self.f
        length = f.size(ceil_div(self.heads.key.shape[2], f.lanes))
        return f.advance(self.scratch, (row * length + vector) * f.lanes)

    def multiply_keys(self, vector: Int, *, is_whole: bool) -> None:
        """Past the last key, that one is read again."""
        f, heads = self.f, self.heads
        keys = [vector * f.lanes + lane for lane in range(f.lanes)]
        keys = keys if is_whole else [f.minimum(key, self.stop - 1) for key in keys]
        for row in f.range(0, self.kernel.rows):
            sums = [f.filled(0.0)] * f.lanes
            for part in f.range(0, f.size(heads.key.shape[3] // f.lanes), carry=sums):
                query = f.read(
                    heads.query, Point([self.sample, self.head + row, self.query, part], 3)
                )
                for lane, key in enumerate(keys):
                    place = f.address(heads.key, Point([self.sample, self.key_head, key, part], 3))
                    sums[lane] = f.fma(query, f.load(place), sums[lane])
            f.store(self.scores(row, vector), sums_of_rows(f, sums))

    def softmax(self, row: Int) -> Value:
        """Leaves the weights in place of the scores, and gives the factor that they lack."""
        f, heads = self.f, self.heads
        largest = [f.filled(LOWEST)]
        for vector in f.range(*self.vectors, carry=largest):
            score = capped(f, heads, f.mul(f.load(self.scores(row, vector)), heads.scale))
            count = self.stop - vector * f.lanes
            if heads.mask is not None:
                point = Point([self.sample, self.head + row, self.query, vector], 3, count)
                score = f.add(score, Formula(heads.mask).at(f, point))
            score = f.select(f.first_lanes(count), score, -math.inf)
            if heads.reach.left is not None:
                score = f.select(f.first_lanes(self.first - vector * f.lanes), -math.inf, score)
            f.store(self.scores(row, vector), score)
            largest[0] = f.at_least(largest[0], score)
        top, total = across_lanes(f, largest[0], f.at_least), [f.filled(0.0)]
        for vector in f.range(*self.vectors, carry=total):
            share = weight(f, f.load(self.scores(row, vector)), top)
            f.store(self.scores(row, vector), share)
            total[0] = f.add(total[0], share)
        return normalizer(f, heads, across_lanes(f, total[0], f.add))

    def emit(self) -> None:
        f, kernel, value = self.f, self.kernel, self.heads.value
        whole = self.stop // f.lanes
        for vector in f.range(self.vectors[0], whole):
            self.multiply_keys(vector, is_whole=True)
        with f.when(f.less(whole, self.vectors[1])):
            self.multiply_keys(whole, is_whole=False)
        factors = f.stack(kernel.rows * f.lanes)
        for row in f.range(0, kernel.rows):
            f.store(f.advance(factors, row * f.lanes), self.softmax(row))
        rows = [f.advance(self.scores(row), self.first) for row in range(kernel.rows)]
        epilogue, spilled = Epilogue(kernel), f.stack(kernel.rows * kernel.width * f.lanes)
        for part in f.range(0, f.size(value.shape[3] // f.lanes), kernel.width):
            start = f.address(value, Point([self.sample, self.key_head, self.first, part], 3))
            panel = Panel(
                start,
                f.size(value.strides[2]),
                f.size(value.strides[3]) if value.blocked else f.lanes,
            )
            sums = [f.filled(0.0)] * (kernel.rows * kernel.width)
            multiply_in_runs(f, sums, rows, 1, panel, 0, self.stop - self.first)
            for n, vector_sum in enumerate(sums):
                f.store(f.advance(spilled, n * f.lanes), vector_sum)
            for row, j in f.ranges([(0, kernel.rows), (0, kernel.width)]):
                total = f.load(f.advance(spilled, (row * kernel.width + j) * f.lanes))
                point = Point([self.sample, self.head + row, self.query, part + j], 3)
                epilogue.store(f, point, f.mul(total, f.load(f.advance(factors, row * f.lanes))))


def emit_attend_few(f: Function, kernel: AttendFew) -> None:
    batch, heads, queries, _ = kernel.output.shape
    scratch = f.scratch(kernel.rows * ceil_div(kernel.heads.key.shape[2], f.lanes) * f.lanes)
    for task in f.tasks([batch, heads // kernel.rows, queries]):
        f.fence()
        _Task(f, kernel, scratch, task).emit()
