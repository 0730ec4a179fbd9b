"""Reads a packed matrix, a vector of columns at a time."""

from collections.abc import Iterator, Sequence

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value, literal
from netweld.program.arrays import LINE_BYTES
from netweld.program.matrices import BITS, RUN, Packing
from netweld.program.view import View

# By the cache that they are fetched into.
_BYTES_AHEAD = {1: 1024, 2: 8192}


def _floats(f: Function, pointer: Value, element: str, vector: Int) -> Value:
    pointer = f.advance(pointer, vector * (f.lanes * BITS[element] // 8), "uint8")
    if element == "float32":
        return f.load(pointer)
    if element == "bfloat16":
        bits = f.op("shl", f.widened(f.load(pointer, "uint16"), "int32"), 16)
        return f.convert("bitcast", bits, "float32")
    halves = f"<{f.lanes} x half>"
    loaded = f.emit(f"load {halves}, {pointer}, align 1", "uint16", f.lanes)
    return f.emit(f"fpext {halves} {loaded.ref} to <{f.lanes} x float>", "float32", f.lanes)


class Weights:
    """A `block` counts vectors within a panel. Groups and runs go by their addresses."""

    def __init__(self, f: Function, view: View, packing: Packing) -> None:
        self.f, self.view, self.packing = f, view, packing
        self.width = packing.columns // f.lanes

    def group(self, panel: Int, number: Int = 0) -> Value:
        distance = panel * self.packing.panel_bytes + number * self.packing.group_bytes
        return self.f.advance(self.f.start(self.view), distance, "uint8")

    def run(self, group: Value, number: Int) -> Value:
        distance = self.packing.header_bytes + number * self.packing.run_bytes
        return self.f.advance(group, distance, "uint8")

    def fetch_after(self, run: Value) -> None:
        """The hardware's fetching stops at each page, and lags behind a kernel that decodes."""
        for byte in range(0, self.packing.run_bytes, LINE_BYTES):
            for level, distance in _BYTES_AHEAD.items():
                self.f.prefetch(self.f.advance(run, distance + byte, "uint8"), level)

    def scale(self, group: Value, block: Int) -> Value:
        assert self.packing.scale is not None
        return _floats(self.f, group, self.packing.scale, block)

    def zero(self, group: Value, block: Int) -> Value:
        f, packing = self.f, self.packing
        if packing.zero is not None:
            return literal(packing.zero)
        place = f.advance(group, packing.scale_bytes + block * f.lanes, "uint8")
        return f.widened(f.load(place, "uint8"), "float32")

    def quad(self, run: Value, block: Int, number: int) -> Value:
        """The integers of a run's first or second four steps, as the bytes of each lane."""
        if self.packing.element == "uint8":
            return self.words(run, number * self.width + block)
        return self.nibbles(self.words(run, block), number)

    def words(self, run: Value, vector: Int) -> Value:
        f = self.f
        return f.load(f.advance(run, vector * f.lanes), "int32", fixed=True)

    def nibbles(self, words: Value, half: int) -> Value:
        return self.f.op("and", self.f.op("lshr", words, 4) if half else words, 0x0F0F0F0F)

    def unscaled(self, run: Value, block: Int, step: int, zero: Value) -> Value:
        """One step of a run, which only lacks its group's scale."""
        f = self.f
        if self.packing.scale is None:
            return _floats(f, run, self.packing.element, step * self.width + block)
        quad = f.reinterpreted(self.quad(run, block, step // 4), "uint8")
        nothing = f.splat(literal(0, "uint8"), quad.lanes)
        order = [quad.lanes + n if n % 4 else n + step % 4 for n in range(quad.lanes)]
        code = f.reinterpreted(f.shuffle(quad, nothing, order), "int32")
        return f.sub(f.widened(code, "float32"), zero)

    def runs(
        self,
        panel: Int,
        blocks: Sequence[Int],
        groups: tuple[Int, Int],
        carry: list[Value] | None = None,
    ) -> Iterator[tuple[Int, list[list[Value]]]]:
        """The loop over these groups, padding included: a run's first step, and its weights."""
        f, packing = self.f, self.packing
        for number in f.range(*groups, carry=carry):
            group = self.group(panel, number)
            zeros = [self.zero(group, block) for block in blocks]
            scales = [self.scale(group, block) for block in blocks if packing.scale]
            for run in f.range(0, packing.group // RUN, carry=carry):
                place, rows = self.run(group, run), []
                for step in range(RUN):
                    pairs = zip(blocks, zeros, strict=True)
                    vectors = [self.unscaled(place, block, step, zero) for block, zero in pairs]
                    rows.append(list(map(f.mul, vectors, scales)) if scales else vectors)
                yield number * packing.group + run * RUN, rows
