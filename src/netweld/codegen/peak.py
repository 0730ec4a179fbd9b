"""A loop of nothing but independent multiply-adds, to measure a core's peak with."""

from netweld.codegen.builder.values import Value
from netweld.codegen.builder.vector import VectorCode
from netweld.program.machine import Isa

PEAK_SYMBOL = "netweld_peak"


def peak_module(isa: Isa) -> tuple[str, int]:
    """The module and the operations of one trip. `memory` holds a vector for each register."""
    code, memory = VectorCode(isa), Value("%memory", "pointer")
    places = [code.advance(memory, number * isa.lanes) for number in range(isa.registers - 2)]
    factor, addend, *sums = map(code.load, places)
    for _ in code.range(0, code.index(Value("%trips", "int64")), carry=sums):
        sums[:] = [code.fma(total, factor, addend) for total in sums]
    for place, total in zip(places, sums, strict=False):
        code.store(place, total)
    head = f"define void @{PEAK_SYMBOL}(ptr %memory, i64 %trips) nounwind {{"
    text = "\n".join([*code.declarations, head, code.body(), "ret void", "}"])
    return text, 2 * isa.lanes * len(sums)
