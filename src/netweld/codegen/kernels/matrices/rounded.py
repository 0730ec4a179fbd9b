"""Rows that are rounded to 8 bits, a run at a time, and multiplied by integer weights."""

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.dots import accumulate, pair_sums
from netweld.codegen.kernels.lanes import across_lanes
from netweld.codegen.kernels.matrices.rows import padded_vector
from netweld.codegen.kernels.matrices.weights import Weights
from netweld.program.dots import PMADDWD, VPDPBUSD
from netweld.program.matrices import RUN, Streamed

# Keeps the scale of a run of zeros, and its inverse, within range.
_TINY = 1e-35


class RoundedRows:
    """In scratch memory, each run's bytes are followed by its scale and by minus its sum.

    That sum times the weights' zero point is what the products of their unsigned codes lack.
    """

    def __init__(self, f: Function, kernel: Streamed, weights: Weights) -> None:
        assert f.isa.bytes is not None
        self.f, self.source, self.weights, self.packing = f, kernel.source, weights, kernel.packing
        self.dot, self.length = f.isa.bytes, kernel.rounded
        self.per_group = self.packing.group // self.length
        self.runs = self.packing.groups * self.per_group
        self.start = f.scratch(kernel.chunk * self.runs * (self.length + 8), "uint8")
        # Where 8-bit codes could saturate, or would be taken as signed, each half is summed alone.
        self.planes = 2 if self.packing.element == "uint8" and self.dot != VPDPBUSD else 1

    def _at(self, place: Int, run: Int, byte: Int) -> Value:
        distance = (place * self.runs + run) * (self.length + 8) + byte
        return self.f.advance(self.start, distance, "uint8")

    def stage(self, row: Int, place: Int) -> None:
        f, whole = self.f, self.packing.depth // self.length
        count = self.length // f.lanes
        for bounds, is_inside in (((0, whole), True), ((whole, self.runs), False)):
            for run in f.range(*bounds):
                vectors = [
                    padded_vector(f, self.source, row, run * count + n, is_inside=is_inside)
                    for n in range(count)
                ]
                self._round(vectors, place, run)

    def _round(self, vectors: list[Value], place: Int, run: Int) -> None:
        """A NaN or an infinity makes the sum NaN, and so every result of the row."""
        f, largest, total = self.f, self.f.filled(_TINY), self.f.filled(0.0)
        for vector in vectors:
            largest = f.at_least(largest, f.intrinsic("fabs", vector))
        largest = across_lanes(f, largest, f.at_least)
        for n, vector in enumerate(vectors):
            rounded = f.intrinsic("roundeven", f.mul(vector, f.div(127.0, largest)))
            whole = f.convert("fptosi", rounded, "int32")
            whole = f.pure(f"freeze {whole}", whole.dtype, whole.lanes, [whole])
            f.store(self._at(place, run, n * f.lanes), f.convert("trunc", whole, "int8"))
            total = f.add(total, rounded)
        scale = f.first_lane(f.mul(largest, 1 / 127))
        shared = 1 if self.packing.zero is None else self.packing.zero
        lacking = f.mul(f.mul(f.first_lane(across_lanes(f, total, f.add)), scale), -shared)
        f.store(self._at(place, run, self.length), scale)
        f.store(self._at(place, run, self.length + 4), lacking)

    def _add(self, total: Value, codes: Value, sources: Value) -> Value:
        f, signed = self.f, self.f.reinterpreted(sources, "int8")
        if self.dot.saturates:
            return f.add(total, pair_sums(f, codes, signed))
        return accumulate(f, self.dot, total, codes, signed)

    def _products(self, group: Value, part: Int, place: Int, run: Int, height: int) -> list[Value]:
        """Those of one run, by row and block. 16 bits hold 16 products of at most 15 times 127."""
        f, weights, width = self.f, self.weights, self.weights.width
        nothing, count = f.filled(0, "int32"), self.length // RUN
        start = f.reinterpreted(nothing, "int16") if self.dot.saturates else nothing
        sums = [start] * (height * width * self.planes)
        # Unrolled, a tall tile would be reordered row by row, and spill its weights.
        for word in f.range(0, count, carry=sums) if height > 1 else range(count):
            weights.fetch_after(weights.run(group, part * count + word))
            for quad in range(2):
                codes = [
                    weights.quad(weights.run(group, part * count + word), j, quad)
                    for j in range(width)
                ]
                if self.planes > 1:
                    codes = [weights.nibbles(whole, half) for whole in codes for half in range(2)]
                for i in range(height):
                    at = self._at(place + i, run, word * RUN + 4 * quad)
                    sources = f.splat(f.load(at, "int32", vector=False))
                    for n, vector in enumerate(codes, i * len(codes)):
                        sums[n] = self._add(sums[n], vector, sources)
        if self.dot.saturates:
            ones = f.splat(literal(1, "int16"), start.lanes)
            sums = [accumulate(f, PMADDWD, nothing, total, ones) for total in sums]
        if self.planes > 1:
            sums = [f.add(a, f.op("shl", b, 4)) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return [f.widened(total, "float32") for total in sums]

    def add_group(self, totals: list[Value], groups: list[Value], place: Int, number: Int) -> None:
        """The totals are by panel, row and block."""
        f, weights, width = self.f, self.weights, self.weights.width
        height = len(totals) // (len(groups) * width)
        for part in f.range(0, self.per_group, carry=totals):
            run = number * self.per_group + part
            for s, group in enumerate(groups):
                products = self._products(group, part, place, run, height)
                scales = [weights.scale(group, j) for j in range(width)]
                zeros = [weights.zero(group, j) for j in range(width)]
                for n, value in enumerate(products):
                    i, j = divmod(n, width)
                    places = (self._at(place + i, run, self.length + byte) for byte in (0, 4))
                    scale, lacking = (f.load(at, vector=False) for at in places)
                    lacking = f.mul(lacking, zeros[j]) if self.packing.zero is None else lacking
                    at = s * len(products) + n
                    totals[at] = f.fma(f.fma(value, scale, lacking), scales[j], totals[at])
