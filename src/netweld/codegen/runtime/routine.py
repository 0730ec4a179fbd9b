"""Plain functions, which unlike kernels call each other and work on records of 64-bit words."""

from collections.abc import Iterator
from contextlib import contextmanager

from netweld.codegen.builder.values import Condition, Index, Int, Value, literal, type_name
from netweld.codegen.builder.vector import VectorCode
from netweld.program.machine import Isa

NULL = Value("null", "pointer")
Argument = Value | Int


class Routine(VectorCode):
    def __init__(self, isa: Isa, returns: str | None) -> None:
        super().__init__(isa)
        self.returns = returns

    def _operand(self, argument: Argument) -> Value:
        return argument if isinstance(argument, Value) else self.value(argument)

    def at(self, record: Value, word: Int) -> Value:
        return self.advance(record, word, "int64")

    def word(self, record: Value, word: Int = 0, order: str = "") -> Index:
        """With an `order`, the access is atomic."""
        return self.index(self._read(record, word, "int64", order))

    def pointer(self, record: Value, word: Int = 0) -> Value:
        return self._read(record, word, "pointer", "")

    def _read(self, record: Value, word: Int, dtype: str, order: str) -> Value:
        access = f"{type_name(dtype, 0)}, {self.at(record, word)} {order}"
        return self.emit(f"load {order and 'atomic'} {access}, align 8", dtype)

    def put(self, record: Value, word: Int, content: Argument, order: str = "") -> None:
        access = f"{self._operand(content)}, {self.at(record, word)} {order}"
        self.statement(f"store {order and 'atomic'} {access}, align 8")

    def update(self, op: str, record: Value, word: Int, operand: Argument, order: str) -> Value:
        """An atomic `add` or `xchg`. Gives what was there."""
        given = self._operand(operand)
        return self.emit(f"atomicrmw {op} {self.at(record, word)}, {given} {order}", given.dtype)

    def equal(self, left: Argument, right: Argument) -> Value:
        return self.compare("eq", self._operand(left), self._operand(right))

    def unequal(self, left: Argument, right: Argument) -> Value:
        return self.compare("ne", self._operand(left), self._operand(right))

    def call(self, name: str | Value, *arguments: Argument) -> None:
        """A function by its name or address, whose result, if any, is of no interest."""
        self.statement(self._call_text("void", name, arguments))

    def result(self, dtype: str, name: str, *arguments: Argument) -> Value:
        return self.emit(self._call_text(type_name(dtype, 0), name, arguments), dtype)

    def _call_text(self, returns: str, name: str | Value, arguments: tuple[Argument, ...]) -> str:
        operands = list(map(self._operand, arguments))
        if isinstance(name, str):
            return self.call_text(returns, name, operands)
        return f"call {returns} {name.ref}({', '.join(map(str, operands))})"

    def give(self, result: Argument | None = None) -> None:
        if self.returns is None or result is None:
            self.end_block("ret void")
        else:
            given = literal(result, self.returns) if isinstance(result, int) else result
            self.end_block(f"ret {self._operand(given)}")

    def give_if(self, condition: Condition, result: Argument | None = None) -> None:
        with self.when(condition):
            self.give(result)

    def words_on_stack(self, count: int) -> Value:
        return self.emit(f"alloca [{max(count, 1)} x i64], align 8", "pointer", depth=0)


class Module:
    """`attributes` go on every function."""

    def __init__(self, isa: Isa, attributes: str = "") -> None:
        self.isa, self.attributes = isa, attributes
        self._definitions: dict[str, str] = {}
        self._declarations: dict[str, str] = {}

    @contextmanager
    def routine(
        self, name: str, *parameters: str, returns: str | None = None, attributes: str = ""
    ) -> Iterator[tuple[Routine, list[Value]]]:
        """Parameters are given by their types. Only a name that begins `netweld_` is exported."""
        routine = Routine(self.isa, returns)
        values = [Value(f"%p{number}", dtype) for number, dtype in enumerate(parameters)]
        yield routine, values
        linkage = "" if name.startswith(("netweld_", "nw_")) else "internal"
        result = type_name(returns, 0) if returns else "void"
        head = f"define {linkage} {result} @{name}({', '.join(map(str, values))})"
        last = "unreachable" if returns else "ret void"
        text = f"{head} nounwind {attributes or self.attributes} {{\n{routine.body()}\n{last}\n}}"
        self.define(name, text)
        for line in routine.declarations:
            self._declarations.setdefault(line.partition("@")[2].partition("(")[0], line)

    def define(self, name: str, text: str) -> Value:
        self._definitions[name] = text
        return address_of(name)

    def constant(self, name: str, content: bytes) -> Value:
        text = "\\" + content.hex("\\") if content else ""
        return self.define(
            name, f'@{name} = private constant [{len(content)} x i8] c"{text}", align 8'
        )

    def text(self) -> str:
        foreign = (line for n, line in self._declarations.items() if n not in self._definitions)
        return "\n".join([*foreign, *self._definitions.values()])


def address_of(name: str) -> Value:
    return Value(f"@{name}", "pointer")
