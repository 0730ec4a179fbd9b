"""The builder's conditions and loops, on a function that Python computes too."""

import ctypes

from netweld.codegen.builder.code import Code
from netweld.codegen.builder.values import Value
from netweld.codegen.target import compile_object
from netweld.runtime.host import runnable_isa
from netweld.runtime.native import LoadedCode


def collatz_steps(number):
    return 0 if number == 1 else 1 + collatz_steps(3 * number + 1 if number % 2 else number // 2)


def test_values_are_carried_through_a_loop_and_a_condition():
    code = Code()
    state = [Value("%number", "int64"), code.value(0)]
    with code.repeat(state) as leave:
        number, steps = map(code.index, state)
        leave(code.less(number, 2))
        following = [code.value(number // 2)]
        with code.when(code.differs(number % 2, 0), following):
            following[0] = code.value(3 * number + 1)
        state[:] = [following[0], code.value(steps + 1)]
    text = f"define i64 @steps(i64 %number) {{\n{code.body()}\nret {state[1]}\n}}"
    loaded = LoadedCode([compile_object(text, runnable_isa("generic"))])
    steps = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(loaded.address("steps"))
    assert list(map(steps, range(1, 30))) == list(map(collatz_steps, range(1, 30)))
