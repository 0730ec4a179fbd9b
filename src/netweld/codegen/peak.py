"""A loop of nothing but independent multiply-adds, to measure a core's peak with."""

from netweld.codegen.builder.values import Int, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.dots import accumulate, pair_sums, word_type
from netweld.codegen.matrix_unit import ROW_BYTES, matrix_unit
from netweld.program.dots import FMA, MATRIX_ROWS, PMADDWD, Dot
from netweld.program.machine import Isa

PEAK_SYMBOL = "netweld_peak"


def _floats(code: VectorCode, places: list[Value], trips: Int) -> list[Value]:
    factor, addend, *sums = map(code.load, places)
    for _ in code.range(0, trips, carry=sums):
        sums[:] = [code.fma(total, factor, addend) for total in sums]
    return sums


def _integers(code: VectorCode, dot: Dot, places: list[Value], trips: Int) -> list[Value]:
    """Each sum takes two steps, from sources that are loaded anew, or the product would be kept."""
    *weights, ones = (code.load_wide(at, dot.weight, code.lanes * dot.depth) for at in places[:3])
    sums = [code.load(place, dot.total) for place in places[6:]]
    for _ in code.range(0, trips, carry=sums):
        for n in range(0, len(sums), 2):
            words = (code.advance(places[n], k) for k in (0, 1))
            sources = [code.splat(code.load(at, word_type(dot), vector=False)) for at in words]
            for m, columns in enumerate((weights, weights[::-1]), n):
                steps = list(zip(sources, columns, strict=True))
                if dot.saturates:
                    pairs = code.add(*(pair_sums(code, *step) for step in steps))
                    widening = code.reinterpreted(ones, "int16")
                    sums[m] = accumulate(code, PMADDWD, sums[m], pairs, widening)
                for step in () if dot.saturates else steps:
                    sums[m] = accumulate(code, dot, sums[m], *step)
    return sums


def _matrices(code: VectorCode, memory: Value, trips: Int) -> int:
    """Gives the multiplications of one trip."""
    with matrix_unit(code) as unit:
        for register in range(8):
            unit.load(register, memory, ROW_BYTES)
        for _ in code.range(0, trips):
            for sums in range(4):
                unit.multiply(sums, 4 + sums // 2, 6 + sums % 2)
    return 4 * MATRIX_ROWS * ROW_BYTES * code.lanes


def peak_module(isa: Isa, dot: Dot = FMA) -> tuple[str, int]:
    """The module and the operations of one trip. `memory` holds a vector for each register."""
    code, memory = VectorCode(isa), Value("%memory", "pointer")
    places = [code.advance(memory, number * isa.lanes) for number in range(isa.registers - 2)]
    trips = code.index(Value("%trips", "int64"))
    if dot == isa.matrix:
        products = _matrices(code, memory, trips)
    else:
        sums = _floats(code, places, trips) if dot == FMA else _integers(code, dot, places, trips)
        products = isa.lanes * len(sums) * (1 if dot == FMA else 2 * dot.depth)
        for place, total in zip(places, sums, strict=False):
            code.store(place, total)
    head = f"define void @{PEAK_SYMBOL}(ptr %memory, i64 %trips) nounwind {{"
    text = "\n".join([*code.declarations, head, code.body(), "ret void", "}"])
    return text, 2 * products
