"""Vector arithmetic and memory access, at any width. Scalars are spread where they meet vectors."""

from collections.abc import Sequence

from netweld.codegen.builder.code import Code
from netweld.codegen.builder.values import (
    FLOATS,
    LLVM_TYPES,
    UNSIGNED,
    Condition,
    Index,
    Int,
    Value,
    literal,
    overload_name,
    type_name,
)
from netweld.program.machine import Isa
from netweld.program.view import ITEM_BYTES

Number = Value | float

# Up to LLVM 21 a masked access takes its alignment as an operand. Later ones still read that form.
_UNALIGNED = Value("1", "int32")


class VectorCode(Code):
    def __init__(self, isa: Isa) -> None:
        super().__init__()
        self.isa = isa
        self.lanes = isa.lanes
        self._displaced: dict[Value, tuple[Value, int]] = {}
        self._declared: set[str] = set()

    def splat(self, value: Value, lanes: int = 0) -> Value:
        if value.lanes:
            return value
        lanes = lanes or self.lanes
        if value.is_literal:
            return Value(f"splat ({value})", value.dtype, lanes)
        kind = type_name(value.dtype, lanes)
        text = f"insertelement {kind} poison, {value.type} {value.ref}, i32 0"
        first = self.pure(text, value.dtype, lanes, (value,))
        text = f"shufflevector {kind} {first.ref}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(text, value.dtype, lanes, (first,))

    def filled(self, number: float, dtype: str = "float32") -> Value:
        return self.splat(literal(number, dtype))

    def alike(self, *numbers: Number) -> list[Value]:
        """The operands as values of one width; plain numbers take the type of the others."""
        dtype, lanes = "float32", 0
        for number in numbers:
            if isinstance(number, Value):
                dtype, lanes = number.dtype, number.lanes if number.lanes > lanes else lanes
        operands = []
        for number in numbers:
            operand = number if isinstance(number, Value) else literal(number, dtype)
            operands.append(self.splat(operand, lanes) if lanes and not operand.lanes else operand)
        return operands

    def op(self, instruction: str, left: Number, right: Number) -> Value:
        return self._binary(instruction, *self.alike(left, right))

    def _arithmetic(self, name: str, left: Number, right: Number) -> Value:
        a, b = self.alike(left, right)
        return self._binary(f"f{name}" if a.dtype in FLOATS else name, a, b)

    def add(self, left: Number, right: Number) -> Value:
        return self._arithmetic("add", left, right)

    def sub(self, left: Number, right: Number) -> Value:
        return self._arithmetic("sub", left, right)

    def mul(self, left: Number, right: Number) -> Value:
        return self._arithmetic("mul", left, right)

    def div(self, left: Number, right: Number) -> Value:
        return self.op("fdiv", left, right)

    def fma(self, left: Number, right: Number, addend: Number) -> Value:
        return self.intrinsic("fmuladd", left, right, addend)

    def compare(self, predicate: str, left: Number, right: Number) -> Value:
        a, b = self.alike(left, right)
        instruction = "fcmp" if a.dtype in FLOATS else "icmp"
        return self.pure(f"{instruction} {predicate} {a}, {b.ref}", "bool", a.lanes, (a, b))

    def select(self, condition: Condition, chosen: Number, otherwise: Number) -> Value:
        a, b = self.alike(chosen, otherwise)
        if isinstance(condition, Value) and (condition.lanes or a.lanes):
            condition, a, b = self.splat(condition), self.splat(a), self.splat(b)
        return self.pick(condition, a, b)

    def at_least(self, value: Value, floor: Number) -> Value:
        """One instruction on x86; a NaN in `value` stays."""
        if value.dtype not in FLOATS:
            return self.intrinsic("umax" if value.dtype in UNSIGNED else "smax", value, floor)
        return self.select(self.compare("ogt", floor, value), floor, value)

    def at_most(self, value: Value, ceiling: Number) -> Value:
        return self.select(self.compare("olt", ceiling, value), ceiling, value)

    def convert(self, instruction: str, value: Value, dtype: str) -> Value:
        text = f"{instruction} {value} to {type_name(dtype, value.lanes)}"
        return self.pure(text, dtype, value.lanes, [value])

    def widened(self, value: Value, dtype: str) -> Value:
        """An integer as a type that is at least as wide, float32 among them."""
        if dtype == "float32":
            return self.convert("sitofp", self.widened(value, "int32"), dtype)
        if ITEM_BYTES[dtype] == ITEM_BYTES[value.dtype]:
            return Value(value.ref, dtype, value.lanes, value.depth)
        return self.convert("zext" if value.dtype in UNSIGNED else "sext", value, dtype)

    def reinterpreted(self, vector: Value, dtype: str) -> Value:
        """The same bits, in as many lanes as they fill."""
        lanes = vector.lanes * ITEM_BYTES[vector.dtype] // ITEM_BYTES[dtype]
        return self.pure(f"bitcast {vector} to {type_name(dtype, lanes)}", dtype, lanes, [vector])

    def call_text(self, returns: str, name: str, arguments: Sequence[Value]) -> str:
        if name not in self._declared:
            self._declared.add(name)
            types = ", ".join(argument.type for argument in arguments)
            self.declarations[f"declare {returns} @{name}({types})"] = None
        listed = ", ".join([f"{argument.type} {argument.ref}" for argument in arguments])
        return f"call {returns} @{name}({listed})"

    def intrinsic(self, name: str, *numbers: Number) -> Value:
        operands = self.alike(*numbers)
        first = operands[0]
        overload = f"llvm.{name}.{overload_name(first.dtype, first.lanes)}"
        text = self.call_text(first.type, overload, operands)
        return self.pure(text, first.dtype, first.lanes, operands)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int | None]) -> Value:
        order = ", ".join("i32 poison" if lane is None else f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {first}, {second}, <{len(lanes)} x i32> <{order}>"
        return self.pure(text, first.dtype, len(lanes), (first, second))

    def first_lane(self, vector: Value) -> Value:
        return self.pure(f"extractelement {vector}, i32 0", vector.dtype, 0, [vector])

    def lane_numbers(self, dtype: str) -> Value:
        numbers = ", ".join(f"{LLVM_TYPES[dtype]} {lane}" for lane in range(self.lanes))
        return Value(f"<{numbers}>", dtype, self.lanes)

    def _narrow(self, number: Int) -> Value:
        return self.splat(self.convert("trunc", self.value(number), "int32"))

    def first_lanes(self, count: Int) -> Value:
        """A mask of the first `count` lanes."""
        count = self.minimum(count, self.lanes)
        return self.compare("slt", self.lane_numbers("int32"), self._narrow(count))

    def all_lanes_within(self, number: Int, size: Int) -> Condition:
        """`within` as a mask, which unlike a scalar condition never turns into a branch."""
        known = self.within(number, size)
        if isinstance(known, bool):
            return known
        return self.compare("ult", self._narrow(number), self._narrow(size))

    def base_of(self, pointer: Value) -> tuple[Value, int]:
        """The register that an address needs, and a constant distance from it in bytes."""
        return self._displaced.get(pointer, (pointer, 0))

    def advance(self, pointer: Value, elements: Int, dtype: str = "float32") -> Value:
        pointer, offset = self._displaced.get(pointer, (pointer, 0))
        item = ITEM_BYTES[dtype]
        if isinstance(elements, int):
            offset += elements * item
        else:
            # Outer terms first, so that each partial address leaves as many loops as it can.
            by_depth: dict[int, tuple[tuple[Value, int], ...]] = {}
            for value, factor in elements.terms:
                depth = value.depth if value.depth > pointer.depth else pointer.depth
                by_depth[depth] = (*by_depth.get(depth, ()), (value, factor * item))
            for depth in sorted(by_depth):
                pointer = self._moved(pointer, Index(self, by_depth[depth]))
            offset += elements.constant * item
        if not offset:
            return pointer
        displaced = self._moved(pointer, offset)
        self._displaced[displaced] = pointer, offset
        return displaced

    def _moved(self, pointer: Value, distance: Int) -> Value:
        step = self.value(distance)
        text = f"getelementptr i8, {pointer.type} {pointer.ref}, {step.type} {step.ref}"
        return self.pure(text, "pointer", 0, (pointer, step))

    def pinned(self, pointer: Value) -> Value:
        """The same address. What is computed from it is not hoisted, where it would be spilled."""
        return self.emit(f"getelementptr i8, {pointer}, i64 0", "pointer")

    def stack(self, floats: int) -> Value:
        return self.emit(f"alloca [{floats} x float], align 64", "pointer", depth=0)

    def zeros(self) -> Value:
        """The address of a vector of zeros."""
        self.declarations["@zeros = internal constant [16 x float] zeroinitializer, align 64"] = (
            None
        )
        return Value("@zeros", "pointer")

    def load(
        self,
        pointer: Value,
        dtype: str = "float32",
        *,
        vector: bool = True,
        mask: Value | None = None,
        fixed: bool = False,
    ) -> Value:
        """Gathers if `pointer` is a vector. Memory that is `fixed` need be read only once."""
        stored = "uint8" if dtype == "bool" else dtype
        lanes = self.lanes if vector else 0
        kind, operands = type_name(stored, lanes), [pointer]
        if mask is None and not pointer.lanes:
            text = f"load {kind}, ptr {pointer.ref}, align 1"
        else:
            operands += [_UNALIGNED, mask or self.filled(True, "bool"), self.filled(0, stored)]
            name = self._masked("gather" if pointer.lanes else "load", stored, pointer)
            text = self.call_text(kind, name, operands)
        if fixed:
            value = self.pure(text, stored, lanes, operands, guarded=True)
        else:
            value = self.emit(text, stored, lanes)
        return self.compare("ne", value, 0) if dtype == "bool" else value

    def load_wide(self, pointer: Value, dtype: str, lanes: int) -> Value:
        return self.emit(f"load {type_name(dtype, lanes)}, {pointer}, align 1", dtype, lanes)

    def load_repeated(self, pointer: Value, count: int) -> Value:
        """`count` floats, again and again along a vector. As pairs, that is one broadcast."""
        pairs = self.emit(f"load <{count // 2} x i64>, {pointer}, align 1", "int64", count // 2)
        spread = self.shuffle(pairs, pairs, [n % pairs.lanes for n in range(self.lanes // 2)])
        return self.emit(f"bitcast {spread} to <{self.lanes} x float>", "float32", self.lanes)

    def store(self, pointer: Value, value: Value, mask: Value | None = None) -> None:
        if value.dtype == "bool":
            value = self.convert("zext", value, "uint8")
        if mask is None and not pointer.lanes:
            self.statement(f"store {value}, {pointer}, align 1")
        else:
            name = self._masked("scatter" if pointer.lanes else "store", value.dtype, pointer)
            operands = [value, pointer, _UNALIGNED, mask or self.filled(True, "bool")]
            self.statement(self.call_text("void", name, operands))

    def _masked(self, access: str, dtype: str, pointer: Value) -> str:
        address = f"v{self.lanes}p0" if pointer.lanes else "p0"
        return f"llvm.masked.{access}.{overload_name(dtype, self.lanes)}.{address}"

    def spread(self, pointer: Value, offsets: Value, dtype: str) -> Value:
        """A pointer per lane."""
        element = "i8" if dtype == "bool" else LLVM_TYPES[dtype]
        text = f"getelementptr {element}, {pointer}, {offsets}"
        return self.pure(text, "pointer", self.lanes, (pointer, offsets))

    def opaque(self, number: Int) -> Int:
        """The same number, in a register whose content LLVM does not know."""
        if not isinstance(number, int):
            return number
        self.declarations[f"@number{number} = internal constant i64 {number}"] = None
        return self.index(self.emit(f"load volatile i64, ptr @number{number}", "int64", depth=0))

    def keep_alive(self, *values: Value) -> None:
        """Their registers are not reused before this point."""
        self.declarations["declare void @llvm.fake.use(...)"] = None
        for value in values:
            self.statement(f"call void (...) @llvm.fake.use({value})")

    def prefetch(self, pointer: Value, level: int = 2, write: bool = False) -> None:
        options = [literal(number, "int32") for number in (write, 4 - level, 1)]
        self.statement(self.call_text("void", "llvm.prefetch.p0", [pointer, *options]))
