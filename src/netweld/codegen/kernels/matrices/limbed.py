"""Many rows times a packed matrix, on the matrix unit.

A slab of a task's rows is split once, and stays in the second-level cache while each panel in turn
meets all of it. The vector unit meanwhile splits the next panel, and finishes the last tile.
"""

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.formulas.formula import Epilogue
from netweld.codegen.kernels.lanes import in_all_lanes
from netweld.codegen.kernels.matrices.rows import padded_vector, row_point, store_tile
from netweld.codegen.kernels.matrices.slabs import Slabs
from netweld.codegen.limbs import (
    Operand,
    multiply_limbs,
    products,
    split,
    split_any,
    store_in_order,
    store_in_pairs,
)
from netweld.codegen.matrix_unit import ROW_BYTES, MatrixUnit, matrix_unit
from netweld.dims import ceil_div
from netweld.program.arrays import LINE_BYTES
from netweld.program.dots import MATRIX_ROWS
from netweld.program.matrices import LIMB_RANGE, LIMB_STEPS, LIMBS, RUN, Limbed

_TALLEST = 2 * MATRIX_ROWS
_ROWS_AHEAD = 4
# The factor for a row with nothing but tiny numbers.
_LIFT = 2.0**100


class _Task:
    """A `stretch` is the steps that one instruction takes. Tiles are numbered panel by panel."""

    def __init__(self, f: Function, slabs: Slabs, unit: MatrixUnit, chunk: Int, part: Int) -> None:
        kernel, packing = slabs.kernel, slabs.packing
        self.f, self.kernel, self.unit, self.packing = f, kernel, unit, packing
        self.slabs, self.weights, self.limbs = slabs, slabs.weights, packing.limbs
        self.stretches = -(-kernel.slab // LIMB_STEPS)
        self.pair_floats = self.limbs * packing.columns
        self.panel_floats = self.stretches * MATRIX_ROWS * self.pair_floats
        self.sources = f.scratch(kernel.chunk * self.stretches * LIMBS * f.lanes)
        self.two_panels = f.scratch(2 * self.panel_floats)
        self.lifts = f.scratch(kernel.chunk)
        self.only_sums = f.stack(_TALLEST * packing.columns)
        self.chunk = chunk
        self.top, self.bottom = f.chunk(chunk, kernel.chunk, kernel.rows)
        self.first, self.last = f.chunk(part, kernel.panels, kernel.all_panels)
        self.tiles = (self.bottom - self.top + _TALLEST - 1) // _TALLEST

    def emit(self) -> None:
        f, slabs, count = self.f, self.slabs, (self.last - self.first) * self.tiles
        for slab in f.range(0, slabs.count):
            with f.when(f.scratch_is_stale(self.chunk * slabs.count + slab)):
                for row in f.range(self.top, self.bottom):
                    with f.when(f.less(slab, 1)):
                        self.choose_lift(row, row - self.top)
                    self.split_row(row, row - self.top, slab)
            self.split_panel(self.first, slab, 0, 1)
            for tile in f.range(0, count):
                self.multiply(tile, slab)
        self.finish(count - 1, 0, 1)

    def share(self, first: Int, last: Int, part: Int, parts: Int) -> tuple[Int, Int]:
        size = (last - first + parts - 1) // parts
        return first + part * size, self.f.minimum(first + (part + 1) * size, last)

    def place(self, tile: Int) -> tuple[Int, Int, Value]:
        """Its panel, its first row within the task, and its sums."""
        panel, row = tile // self.tiles, tile % self.tiles * _TALLEST
        sums = self.slabs.sums(row, panel) if self.slabs.count > 1 else self.only_sums
        return self.first + panel, row, sums

    def pairs(self, panel: Int, step: Int) -> Value:
        distance = panel % 2 * self.panel_floats + step * (self.pair_floats // 2)
        return self.f.advance(self.two_panels, distance)

    def source(self, matrix: Int, stretch: Int, row: Int = 0) -> Value:
        number = (matrix * self.stretches + stretch) * MATRIX_ROWS + row
        return self.f.advance(self.sources, number * LIMBS * self.f.lanes)

    def choose_lift(self, row: Int, place: Int) -> None:
        """Most rows are decided by their first vector."""
        f, carry = self.f, [self.f.value(0), literal(1.0)]
        with f.repeat(carry) as leave:
            number = f.index(carry[0])
            vector = padded_vector(f, self.kernel.source, row, number, is_inside=False)
            is_tiny = in_all_lanes(f, f.compare("olt", f.intrinsic("fabs", vector), 1 / LIMB_RANGE))
            carry[:] = f.value(number + 1), f.select(is_tiny, _LIFT, 1.0)
            leave(f.negated(f.every([is_tiny, f.less((number + 1) * f.lanes, self.packing.depth)])))
        f.store(f.advance(self.lifts, place), carry[1])

    def split_row(self, row: Int, place: Int, slab: Int) -> None:
        f, first, depth = self.f, slab * self.stretches, self.slabs.depth(slab)
        source, lift = self.kernel.source, f.load(f.advance(self.lifts, place), vector=False)
        whole = depth // LIMB_STEPS
        spans = [(0, whole, True), (whole, (depth + LIMB_STEPS - 1) // LIMB_STEPS, False)]
        for start, stop, is_inside in spans[: 1 + bool(self.packing.depth % LIMB_STEPS)]:
            for stretch in f.range(start, stop):
                numbers = [2 * (first + stretch) + half for half in range(2)]
                vectors = [padded_vector(f, source, row, n, is_inside=is_inside) for n in numbers]
                for n in numbers:
                    f.prefetch(f.address(source, row_point(f, source, row + _ROWS_AHEAD, n)))
                at = self.source(place // MATRIX_ROWS, stretch, place % MATRIX_ROWS)
                store_in_order(f, at, *(split_any(f, f.mul(vector, lift)) for vector in vectors))

    def split_panel(self, panel: Int, slab: Int, part: Int, parts: Int) -> None:
        f, packing, blocks = self.f, self.packing, list(range(self.weights.width))
        first, last = self.slabs.groups(slab)
        for step, rows in self.weights.runs(panel, blocks, self.share(first, last, part, parts)):
            for n in range(0, RUN, 2):
                pair = self.pairs(panel, step + n - first * packing.group)
                for block, vectors in enumerate(zip(*rows[n : n + 2], strict=True)):
                    limbs = (split(f, vector, self.limbs) for vector in vectors)
                    store_in_pairs(f, f.advance(pair, block * self.limbs * f.lanes), *limbs)
        missing = -packing.groups * packing.group % LIMB_STEPS
        with f.when(f.every([missing > 0, f.less(part, 1), self.slabs.is_last(slab)])):
            beyond = self.pairs(panel, (last - first) * packing.group)
            for place in f.range(0, missing // 2 * self.pair_floats, f.lanes):
                f.store(f.advance(beyond, place), f.filled(0.0))

    def fetch(self, panel: Int, slab: Int, part: Int, parts: Int) -> None:
        """Past the task's last panel come those of the next slab, or else of the next task."""
        f, slabs = self.f, self.slabs
        start = slabs.start(panel, slab)
        if slabs.count > 1:
            again = slabs.start(self.first + panel - self.last, slab + 1)
            beyond = f.pick(slabs.is_last(slab), slabs.start(panel, 0), again)
            start = f.pick(f.less(panel, self.last), start, beyond)
        for line in f.range(*self.share(0, slabs.nbytes // LINE_BYTES, part, parts)):
            f.prefetch(f.advance(start, line * LINE_BYTES, "uint8"))

    def multiply(self, tile: Int, slab: Int) -> None:
        """The rows that fill the last matrix hold anything."""
        f, unit, columns = self.f, self.unit, self.packing.columns
        (panel, row, sums), turns = self.place(tile), len(products(self.limbs))
        corners = [(i * MATRIX_ROWS * columns + j * f.lanes) for i in range(2) for j in range(2)]
        for register in range(len(corners)):
            unit.clear(register)
        with f.when(f.less(0, slab)):
            for register, corner in enumerate(corners):
                unit.load(register, f.advance(sums, corner), 4 * columns)
        is_tall = f.less(self.top + row + MATRIX_ROWS, self.bottom)
        stretches = (self.slabs.depth(slab) + LIMB_STEPS - 1) // LIMB_STEPS
        for stretch in f.range(0, stretches):
            part, parts = row // _TALLEST * stretches + stretch, self.tiles * stretches
            rows = [self.source(row // MATRIX_ROWS + i, stretch) for i in range(2)]
            pairs = self.pairs(panel, stretch * LIMB_STEPS)
            blocks = [f.advance(pairs, j * self.limbs * f.lanes) for j in range(2)]
            right = Operand(blocks, 4 * self.pair_floats, self.limbs)
            for turn in multiply_limbs(unit, Operand(rows, LIMBS * ROW_BYTES), right, is_tall):
                self.fetch(panel + 2, slab, part * turns + turn, parts * turns)
                if turn == 0:
                    with f.when(f.every([self.slabs.is_last(slab), f.less(0, tile)])):
                        self.finish(tile - 1, stretch, stretches)
                if turn == turns - 1:
                    with f.when(self.slabs.is_last(slab)):
                        self.fetch_results(tile, stretch, stretches)
                if turn == turns // 2:
                    with f.when(f.less(panel + 1, self.last)):
                        self.split_panel(panel + 1, slab, part, parts)
        for register, corner in enumerate(corners):
            unit.store(register, f.advance(sums, corner), 4 * columns)

    def fetch_results(self, tile: Int, part: Int, parts: Int) -> None:
        """A store that misses the cache would hold up the matrix unit's loads."""
        f, output, (panel, first, _) = self.f, self.kernel.output, self.place(tile)
        for row in f.range(*self.share(0, _TALLEST, part, parts)):
            for view in Epilogue(self.kernel).streams(f, range(output.rank - 1)):
                for j in range(2):
                    point = row_point(f, output, self.top + first + row, 2 * panel + j)
                    f.prefetch(f.address(view, point), 1, write=view == output)

    def finish(self, tile: Int, part: Int, parts: Int) -> None:
        f, width, (panel, first, sums) = self.f, self.weights.width, self.place(tile)
        height = f.minimum(self.bottom - self.top - first, _TALLEST)
        for row in f.range(*self.share(0, height, part, parts)):
            vectors = [f.load(f.advance(sums, (row * width + j) * f.lanes)) for j in range(width)]
            back = f.div(1.0, f.load(f.advance(self.lifts, first + row), vector=False))
            vectors = [f.mul(vector, back) for vector in vectors]
            store_tile(f, self.kernel, vectors, self.top + first + row, 1, panel * width)


def emit_limbed(f: Function, kernel: Limbed) -> None:
    slabs = Slabs(f, kernel)
    grid = [ceil_div(kernel.rows, kernel.chunk), ceil_div(kernel.all_panels, kernel.panels)]
    with matrix_unit(f) as unit:
        for chunk, part in f.tasks(grid):
            _Task(f, slabs, unit, chunk, part).emit()
