"""AMX: eight registers that each hold a matrix of 16 rows of 64 bytes.

On a CPU without them they are emulated in memory, which lets any host test their kernels.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from netweld.codegen.builder.values import Value, literal
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.dots import accumulate
from netweld.program.dots import MATRIX_ROWS, VPDPBUSD

ROW_BYTES, _REGISTERS = 64, 8
# The palette, then each register's bytes per row and its rows.
_SHAPES = b"".join(
    part.ljust(size, b"\0")
    for part, size in (
        (b"\1", 16),
        (ROW_BYTES.to_bytes(2, "little") * _REGISTERS, 32),
        (bytes([MATRIX_ROWS]) * _REGISTERS, 16),
    )
)


class MatrixUnit:
    """Registers go by their numbers. A `stride` is the bytes from one row to the next."""

    def __init__(self, f: VectorCode) -> None:
        self.f = f

    def call(self, name: str, *operands: int | Value) -> None:
        values = [literal(x, "int8") if isinstance(x, int) else x for x in operands]
        self.f.statement(self.f.call_text("void", f"llvm.x86.{name}", values))

    def clear(self, register: int) -> None:
        self.call("tilezero", register)

    def load(self, register: int, start: Value, stride: int) -> None:
        self.call("tileloadd64", register, start, self.f.value(stride))

    def store(self, register: int, start: Value, stride: int) -> None:
        self.call("tilestored64", register, start, self.f.value(stride))

    def multiply(self, sums: int, sources: int, weights: int) -> None:
        self.call("tdpbusd", sums, sources, weights)

    def multiply_halves(self, sums: int, sources: int, weights: int) -> None:
        """Of bfloat16, into float32."""
        self.call("tdpbf16ps", sums, sources, weights)


class _Emulation(MatrixUnit):
    def __init__(self, f: VectorCode) -> None:
        super().__init__(f)
        self.registers = [f.stack(MATRIX_ROWS * f.lanes) for _ in range(_REGISTERS)]

    def _copy(self, source: Value, source_stride: int, target: Value, target_stride: int) -> None:
        f = self.f
        for row in f.range(0, MATRIX_ROWS):
            vector = f.load(f.advance(source, row * source_stride, "uint8"), "int32")
            f.store(f.advance(target, row * target_stride, "uint8"), vector)

    def clear(self, register: int) -> None:
        self._copy(self.f.zeros(), 0, self.registers[register], ROW_BYTES)

    def load(self, register: int, start: Value, stride: int) -> None:
        self._copy(start, stride, self.registers[register], ROW_BYTES)

    def store(self, register: int, start: Value, stride: int) -> None:
        self._copy(self.registers[register], ROW_BYTES, start, stride)

    def _multiply(
        self,
        registers: tuple[int, int, int],
        dtype: str,
        add: Callable[[Value, Value, Value], Value],
    ) -> None:
        """As in the hardware, an instruction's products are added up before they join the sums."""
        f, (sums, sources, weights) = self.f, (self.registers[n] for n in registers)
        for row in f.range(0, MATRIX_ROWS):
            total = [f.filled(0, dtype)]
            for step in f.range(0, MATRIX_ROWS, carry=total):
                word = f.load(f.advance(sources, row * f.lanes + step), "int32", vector=False)
                words = f.load(f.advance(weights, step * f.lanes), "int32")
                total[0] = add(total[0], f.splat(word), words)
            place = f.advance(sums, row * f.lanes)
            f.store(place, f.add(f.load(place, dtype), total[0]))

    def multiply(self, sums: int, sources: int, weights: int) -> None:
        def add(total: Value, left: Value, right: Value) -> Value:
            return accumulate(self.f, VPDPBUSD, total, left, self.f.reinterpreted(right, "int8"))

        self._multiply((sums, sources, weights), "int32", add)

    def multiply_halves(self, sums: int, sources: int, weights: int) -> None:
        def add(total: Value, *words: Value) -> Value:
            for op, bits in (("shl", 16), ("and", -1 << 16)):
                left, right = (
                    self.f.reinterpreted(self.f.op(op, word, bits), "float32") for word in words
                )
                total = self.f.fma(left, right, total)
            return total

        self._multiply((sums, sources, weights), "float32", add)


@contextmanager
def matrix_unit(f: VectorCode) -> Iterator[MatrixUnit]:
    """Its state belongs to the thread, so each use sets it up and releases it."""
    if not f.isa.has("amx-int8"):
        yield _Emulation(f)
        return
    text = "".join(f"\\{byte:02X}" for byte in _SHAPES)
    f.declarations[f'@matrix_shapes = internal constant [64 x i8] c"{text}", align 64'] = None
    unit = MatrixUnit(f)
    unit.call("ldtilecfg", Value("@matrix_shapes", "pointer"))
    yield unit
    unit.call("tilerelease")
