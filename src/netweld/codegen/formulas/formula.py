"""The one emitter of elementwise expressions, for fused loops and for every epilogue."""

import math
from collections.abc import Callable, Iterator, Sequence

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import FLOATS, UNSIGNED, Int, Value, literal
from netweld.codegen.formulas import random, transcendental
from netweld.codegen.formulas.quantized import CONVERSIONS, PACKED_VECTORS, can_pack, packed
from netweld.codegen.formulas.tables import looked_up
from netweld.dims import Dim
from netweld.program.expression import Expr
from netweld.program.kernels import Kernel
from netweld.program.quantized import as_bytes
from netweld.program.view import ITEM_BYTES, View

Emitter = Callable[..., Value]

_SHORT_TERMS = 12
# The bounds and the zero point of a final quantization, which cost next to nothing.
_CODING_TERMS = 4
_POLYNOMIALS = ("exp", "log", "erf", "tanh", "sigmoid", "uniform", "normal")


def _instruction(on_floats: str, on_integers: str) -> Emitter:
    return lambda f, a, b: f.op(on_floats if a.dtype in FLOATS else on_integers, a, b)


def _comparison(on_floats: str, signed: str, unsigned: str) -> Emitter:
    predicates = dict.fromkeys(FLOATS, on_floats) | dict.fromkeys(UNSIGNED, unsigned)
    return lambda f, a, b: f.compare(predicates.get(a.dtype, signed), a, b)


def _intrinsic(name: str) -> Emitter:
    return lambda f, x: f.intrinsic(name, x)


def _from_libm(name: str) -> Emitter:
    """One call for each lane."""

    def emit(f: Function, *numbers: Value) -> Value:
        operands = f.alike(*numbers)
        vector = operands[0]
        dtype = vector.dtype
        if not vector.lanes:
            call = f.call_text(vector.type, name + "f" * (dtype == "float32"), operands)
            return f.pure(call, dtype, 0, operands)
        for lane in range(vector.lanes):
            parts = (f.pure(f"extractelement {x}, i32 {lane}", dtype, 0, [x]) for x in operands)
            value = emit(f, *parts)
            text = f"insertelement {vector}, {value}, i32 {lane}"
            vector = f.pure(text, dtype, vector.lanes, (vector, value))
        return vector

    return emit


def _own_or_libm(name: str) -> Emitter:
    """The vector code has the digits of float32."""
    own, library = getattr(transcendental, name), _from_libm(name)
    return lambda f, x: (own if x.dtype == "float32" else library)(f, x)


def _negative(f: Function, x: Value) -> Value:
    if x.dtype in FLOATS:
        return f.pure(f"fneg {x}", x.dtype, x.lanes, [x])
    return f.op("sub", 0, x)


def _absolute(f: Function, x: Value) -> Value:
    if x.dtype in FLOATS:
        return f.intrinsic("fabs", x)
    return f.select(f.compare("slt", x, 0), _negative(f, x), x)


def _rounded_product(f: Function, a: Value, b: Value) -> Value:
    """Never fused with an addition. On AArch64 the addition's flag alone would allow that."""
    if a.dtype not in FLOATS:
        return f.op("mul", a, b)
    return f.intrinsic("arithmetic.fence", f.mul(a, b))


def _harmless_divisor(f: Function, divisor: Value) -> Value:
    """Division by 0, and of the lowest integer by -1, would trap."""
    return f.select(f.compare("ule", f.op("add", divisor, 1), 1), 1, divisor)


def _divide(f: Function, a: Value, b: Value) -> Value:
    if a.dtype in FLOATS:
        return f.div(a, b)
    quotient = f.op("sdiv", a, _harmless_divisor(f, b))
    quotient = f.select(f.compare("eq", b, -1), _negative(f, a), quotient)
    return f.select(f.compare("eq", b, 0), 0, quotient)


def _extreme(larger: bool) -> Emitter:
    def emit(f: Function, a: Value, b: Value) -> Value:
        if a.dtype not in FLOATS:
            sign = "u" if a.dtype in UNSIGNED else "s"
            return f.intrinsic(sign + ("max" if larger else "min"), a, b)
        extreme = f.at_least(a, b) if larger else f.at_most(a, b)
        return f.select(f.compare("uno", b, b), b, extreme)

    return emit


def _bound(on_floats: Emitter, larger: bool) -> Emitter:
    return lambda f, a, b: (on_floats if a.dtype in FLOATS else _extreme(larger))(f, a, b)


def _round_to_half(f: Function, x: Value) -> Value:
    """By adding a number whose last bit is float16's, since not every CPU can convert."""
    size = f.intrinsic("fabs", x)
    power = f.op("and", f.convert("bitcast", size, "int32"), 0x7F800000)
    rounder = f.at_most(f.at_least(f.convert("bitcast", power, "float32"), 2.0**-14), 2.0**16)
    rounder = f.mul(rounder, 2.0**13)
    rounded = f.sub(f.add(size, rounder), rounder)
    return f.intrinsic("copysign", f.select(f.compare("ogt", rounded, 65504), math.inf, rounded), x)


OPERATIONS: dict[str, Emitter] = {
    "add": _instruction("fadd contract", "add"),
    "sub": _instruction("fsub contract", "sub"),
    "mul": _instruction("fmul contract", "mul"),
    "rounded_mul": _rounded_product,
    "div": _divide,
    "remainder": lambda f, a, b: f.op("srem", a, _harmless_divisor(f, b)),
    "neg": _negative,
    "abs": _absolute,
    "max": _extreme(larger=True),
    "min": _extreme(larger=False),
    # As max and min, for a bound that is not NaN.
    "at_least": _bound(Function.at_least, larger=True),
    "at_most": _bound(Function.at_most, larger=False),
    "sqrt": _intrinsic("sqrt"),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round": _intrinsic("rint"),
    "round_to_half": _round_to_half,
    **{name: _own_or_libm(name) for name in ("exp", "log", "erf", "tanh", "sin", "cos")},
    **{name: _from_libm(name) for name in ("pow", "fmod", "tan", "sinh", "cosh", "expm1", "log1p")},
    **{
        f"a{name}": _from_libm(f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "sigmoid": transcendental.sigmoid,
    # Of a position and a key.
    "uniform": random.uniform,
    "normal": random.normal,
    "copysign": lambda f, a, b: f.intrinsic("copysign", a, b),
    "equal": _comparison("oeq", "eq", "eq"),
    "unequal": _comparison("une", "ne", "ne"),
    "less": _comparison("olt", "slt", "ult"),
    "less_equal": _comparison("ole", "sle", "ule"),
    "greater": _comparison("ogt", "sgt", "ugt"),
    "greater_equal": _comparison("oge", "sge", "uge"),
    "and": _instruction("and", "and"),
    "or": _instruction("or", "or"),
    "xor": _instruction("xor", "xor"),
    "where": Function.select,
}


def cast(f: Function, x: Value, dtype: str) -> Value:
    unsigned = x.dtype in UNSIGNED
    if dtype == x.dtype:
        return x
    if dtype == "bool":
        return f.compare("une" if x.dtype in FLOATS else "ne", x, 0)
    if dtype in FLOATS and x.dtype in FLOATS:
        return f.convert("fpext" if dtype == "float64" else "fptrunc", x, dtype)
    if dtype in FLOATS:
        return f.convert("uitofp" if unsigned else "sitofp", x, dtype)
    if x.dtype in FLOATS:
        wide = f.convert("fptosi", x, "int64" if dtype == "int64" else "int32")
        # Out of range the value is anyone's guess, but it must be one value to be checked.
        x = f.pure(f"freeze {wide}", wide.dtype, wide.lanes, [wide])
    if x.dtype == "bool" or ITEM_BYTES[dtype] > ITEM_BYTES[x.dtype]:
        return f.convert("zext" if unsigned else "sext", x, dtype)
    if ITEM_BYTES[dtype] < ITEM_BYTES[x.dtype]:
        return f.convert("trunc", x, dtype)
    return Value(x.ref, dtype, x.lanes, x.depth)


def _checked_index(f: Function, index: Value, size: Value, point: Point) -> Value:
    index = f.select(f.compare("slt", index, 0), f.op("add", index, size), index)
    outside = wrong = f.compare("uge", index, size)
    if wrong.lanes:
        if point.count is not None:
            wrong = f.op("and", wrong, f.first_lanes(point.count))
        name = f"llvm.vector.reduce.or.v{f.lanes}i1"
        wrong = f.emit(f.call_text("i1", name, [wrong]), "bool")
    with f.when(wrong):
        f.fail()
    return f.select(outside, 0, index)


def _number(f: Function, term: Expr) -> Value:
    if isinstance(term.number, Dim):
        return cast(f, f.value(f.size(term.number)), term.dtype)
    return literal(term.number, term.dtype)


def _position(f: Function, view: View, point: Point) -> Value:
    def typed(number: Int) -> Value:
        return cast(f, f.value(number), view.dtype)

    first, axis = typed(f.distance(view, point) + f.size(view.offset)), point.axis
    if axis is None or view.shape[axis] == 1 or view.strides[axis] == 0:
        return first
    steps = f.op("mul", f.lane_numbers(view.dtype), typed(f.size(view.strides[axis])))
    return f.op("add", first, steps)


def _streams(f: Function, pixel_axes: Sequence[int], views: list[View]) -> list[View]:
    return [
        view
        for view in dict.fromkeys(views)
        if view.merged_stride(pixel_axes) != 0 and view.buffer not in f.relocated
    ]


def _term(
    f: Function, term: Expr, args: list[Value], point: Point, results: Sequence[Value]
) -> Value:
    if term.view is not None and term.op == "position":
        return _position(f, term.view, point)
    if term.view is not None and term.op == "lookup":
        return looked_up(f, f.start(term.view), term.dtype, args)[0]
    if term.view is not None:
        return f.read(term.view, point, *args)
    if term.op == "constant":
        return _number(f, term)
    if term.op == "result":
        assert isinstance(term.number, int)
        return results[term.number]
    if term.op == "cast":
        return cast(f, args[0], term.dtype)
    if term.op in CONVERSIONS:
        return CONVERSIONS[term.op](f, term.dtype, *args)
    if term.op == "checked":
        return _checked_index(f, args[0], _number(f, term), point)
    return OPERATIONS[term.op](f, *args)


class Formula:
    """An expression, ready to be emitted at many points."""

    def __init__(self, expression: Expr) -> None:
        self.terms = expression.terms()
        self.loads = [term.view for term in self.terms if term.view and term.op == "load"]

    @property
    def is_long(self) -> bool:
        """Whether it belongs in a loop, which keeps code small and registers free."""
        count = len(self.terms) - _CODING_TERMS * bool(as_bytes(self.terms[-1]))
        return count > _SHORT_TERMS or any(t.op in _POLYNOMIALS for t in self.terms)

    def streams(self, f: Function, pixel_axes: Sequence[int]) -> list[View]:
        """The tensors in main memory that it touches anew at each pixel."""
        return _streams(f, pixel_axes, self.loads)

    def at(self, f: Function, point: Point, results: Sequence[Value] = ()) -> Value:
        values: dict[Expr, Value] = {}
        for term in self.terms:
            values[term] = _term(f, term, [values[arg] for arg in term.args], point, results)
        return values[self.terms[-1]]

    def in_step(
        self, f: Function, points: Sequence[Point], results: Sequence[Sequence[Value]]
    ) -> list[Value]:
        """At up to `PACKED_VECTORS` points, whose bytes share one register."""
        values: dict[Expr, list[Value]] = {}
        for term in self.terms:
            args, coding = [values[arg] for arg in term.args], as_bytes(term)
            if term.view is not None and term.op == "lookup":
                values[term] = looked_up(f, f.start(term.view), term.dtype, *args)
            elif coding and can_pack(f):
                values[term] = packed(f, term.dtype, values[coding[0]], *coding[1:])
            else:
                each = zip(points, results, *args, strict=True)
                values[term] = [_term(f, term, own, at, given) for at, given, *own in each]
        return values[self.terms[-1]]


def scalar_value(f: Function, expression: Expr) -> Value:
    """Of an expression whose views have no axes."""
    return Formula(expression).at(f, Point([], None))


class Epilogue(Formula):
    """What a kernel does with each vector that it has computed."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.formula)
        self.output = kernel.output

    def streams(self, f: Function, pixel_axes: Sequence[int]) -> list[View]:
        return _streams(f, pixel_axes, [self.output, *self.loads])

    @property
    def vectors_at_once(self) -> int:
        """Bytes are cheaper to make and to look up for several."""
        has_bytes = any(term.op == "lookup" or as_bytes(term) for term in self.terms)
        return PACKED_VECTORS if has_bytes else 1

    def at_each(
        self, f: Function, points: Sequence[Point], results: Sequence[Value] = ()
    ) -> Iterator[Value]:
        """For one result at each point, or none."""
        each, count = [results[n : n + 1] for n in range(len(points))], self.vectors_at_once
        for n in range(0, len(points), count):
            if len(group := points[n : n + count]) == 1:
                yield self.at(f, points[n], each[n])
            else:
                yield from self.in_step(f, group, each[n : n + count])

    def store_each(
        self, f: Function, points: Sequence[Point], results: Sequence[Value] = ()
    ) -> None:
        for point, value in zip(points, self.at_each(f, points, results), strict=True):
            f.write(self.output, point, value)

    def store(self, f: Function, point: Point, *results: Value) -> None:
        f.write(self.output, point, self.at(f, point, results))
