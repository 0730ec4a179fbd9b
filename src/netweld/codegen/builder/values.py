"""The values that generated code computes with."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Protocol

LLVM_TYPES = {
    "float32": "float",
    "float64": "double",
    "int64": "i64",
    "int32": "i32",
    "int16": "i16",
    "uint16": "i16",
    "int8": "i8",
    "uint8": "i8",
    "bool": "i1",
    "pointer": "ptr",
}
FLOATS = ("float32", "float64")
UNSIGNED = ("bool", "uint8", "uint16")


class Value:
    """An SSA value or a literal. `lanes` is 0 for a scalar; `depth` is the scope that made it."""

    __slots__ = ("depth", "dtype", "lanes", "ref", "type")

    def __init__(self, ref: str, dtype: str, lanes: int = 0, depth: int = 0) -> None:
        self.ref, self.dtype, self.lanes, self.depth = ref, dtype, lanes, depth
        self.type = type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    @property
    def is_literal(self) -> bool:
        return not self.ref.startswith("%")


@cache
def type_name(dtype: str, lanes: int) -> str:
    return f"<{lanes} x {LLVM_TYPES[dtype]}>" if lanes else LLVM_TYPES[dtype]


@cache
def overload_name(dtype: str, lanes: int) -> str:
    """The suffix that selects an intrinsic's type."""
    element = dtype.replace("float", "f") if dtype in FLOATS else LLVM_TYPES[dtype]
    return f"v{lanes}{element}" if lanes else element


def literal(number: float, dtype: str = "float32") -> Value:
    if dtype == "float32":
        (number,) = struct.unpack("f", struct.pack("f", number))
    if dtype in FLOATS:
        # LLVM spells a float as the bits of the double that equals it.
        return Value("0x" + struct.pack(">d", number).hex(), dtype)
    if dtype == "bool":
        return Value("true" if number else "false", dtype)
    return Value(str(int(number)), dtype)


class IndexArithmetic(Protocol):
    def integer(self, op: str, left: "Int", right: "Int") -> "Index": ...


@dataclass(unsafe_hash=True, slots=True)  # never changed, but a frozen one is slow to make
class Index:
    """A 64-bit integer, kept as a linear form so that constants end up in addressing modes."""

    code: IndexArithmetic
    terms: tuple[tuple[Value, int], ...]
    constant: int = 0

    def __add__(self, other: "Int") -> "Int":
        if isinstance(other, int):
            return Index(self.code, self.terms, self.constant + other) if other else self
        merged = dict(self.terms)
        for value, factor in other.terms:
            merged[value] = merged.get(value, 0) + factor
        terms = tuple([term for term in merged.items() if term[1]])
        total = self.constant + other.constant
        return Index(self.code, terms, total) if terms else total

    def __mul__(self, other: "Int") -> "Int":
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            terms = tuple([(value, factor * other) for value, factor in self.terms])
            return Index(self.code, terms, self.constant * other)
        return self.code.integer("mul", self - self.constant, other) + other * self.constant

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: "Int") -> "Int":
        return self + other * -1

    def __rsub__(self, other: int) -> "Int":
        return self * -1 + other

    def __floordiv__(self, other: "Int") -> "Int":
        """For numbers that are not negative."""
        return self if other == 1 else self.code.integer("udiv", self, other)

    def __rfloordiv__(self, other: int) -> "Int":
        return self.code.integer("udiv", other, self) if other else 0

    def __mod__(self, other: "Int") -> "Int":
        return self - self // other * other

    def remainder(self, divisor: int) -> int | None:
        """If its form tells."""
        return None if any(term[1] % divisor for term in self.terms) else self.constant % divisor

    def __rmod__(self, other: int) -> "Int":
        return other - other // self * self


Int = int | Index
Condition = bool | Value
