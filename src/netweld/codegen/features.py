"""The code with which an exported library asks whether the CPU has its target's features."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from netweld.codegen.builder.values import Value, literal
from netweld.codegen.builder.vector import VectorCode
from netweld.program.machine import (
    CPUID_BITS,
    HWCAP_BITS,
    MATRIX_PERMISSION,
    SAVED_STATE,
    VECTOR_ISAS,
    Isa,
)

ABLE_SYMBOL = "netweld_cpu_is_able"

_AT_HWCAP = 16
# XGETBV may run only where the system has turned it on.
_OSXSAVE = (1, 0, "ecx", 27)
# As machine code, because llvmlite has an assembler only for its own host:
#   push rbx; mov eax, edi; mov ecx, esi; cpuid; mov eax, REGISTER; pop rbx; ret
_CPUID = r"\53\89\F8\89\F1\0F\A2\89\{}\5B\C3"
_REGISTERS = {"eax": "C0", "ebx": "D8", "ecx": "C8", "edx": "D0"}


def _has(code: VectorCode, word: Value, bits: int) -> Value:
    return code.compare("eq", code.op("and", word, bits), bits)


def _on_x86(code: VectorCode, features: tuple[str, ...]) -> Value:
    wanted: dict[tuple[int, int, str], int] = defaultdict(int)
    for leaf, subleaf, register, bit in (_OSXSAVE, *(CPUID_BITS[name] for name in features)):
        wanted[leaf, subleaf, register] |= 1 << bit
    able = literal(True, "bool")
    for (leaf, subleaf, register), bits in wanted.items():
        code.declarations[
            f"define internal x86_64_sysvcc i32 @cpuid_{register}(i32, i32) naked nounwind "
            f'prologue [11 x i8] c"{_CPUID.format(_REGISTERS[register])}" {{ unreachable }}'
        ] = None
        call = f"call x86_64_sysvcc i32 @cpuid_{register}(i32 {leaf}, i32 {subleaf})"
        word = code.emit(call, "int32")
        able = code.op("and", able, _has(code, word, bits))
    carry = [able]
    with code.when(able, carry):
        state = code.emit(code.call_text("i64", "llvm.x86.xgetbv", [literal(0, "int32")]), "int64")
        carry[0] = _has(code, state, sum(SAVED_STATE.get(name, 0) for name in features))
    if "amx-tile" in features and code.isa.system == "linux":
        code.declarations["declare i64 @syscall(i64, ...)"] = None
        request = ", ".join(f"i64 {number}" for number in MATRIX_PERMISSION)
        with code.when(carry[0], carry):
            status = code.emit(f"call i64 (i64, ...) @syscall({request})", "int64")
            carry[0] = code.compare("eq", status, 0)
    return carry[0]


def able_module(isa: Isa) -> str:
    """Defines `i1 ABLE_SYMBOL()`, in instructions that every CPU of the architecture has."""
    code, able, attributes = VectorCode(isa), literal(True, "bool"), ""
    if isa.features and isa.architecture == "x86_64":
        able = _on_x86(code, isa.features)
        attributes = '"target-cpu"="x86-64" "target-features"="+xsave"'
    elif isa.features and isa.system == "linux":  # every ARM Mac has them all
        word = code.emit(code.call_text("i64", "getauxval", [literal(_AT_HWCAP, "int64")]), "int64")
        able = _has(code, word, sum(1 << HWCAP_BITS[name] for name in isa.features))
    head = f"define i1 @{ABLE_SYMBOL}() nounwind noinline {attributes} {{"
    return "\n".join([*code.declarations, head, code.body(), f"ret {able}", "}"])


def least_isa(isa: Isa, modules: Collection[str]) -> Isa:
    """Without an extension whose instructions no kernel uses, so that more CPUs run the code."""
    base, _, extension = isa.name.partition("+")
    if not extension:
        return isa
    lesser = replace(VECTOR_ISAS[f"{base}+vnni" if isa.matrix else base], system=isa.system)
    added = {isa.words, isa.bytes} - {lesser.words, lesser.bytes}
    names = ["ldtilecfg", "vpermi2var.qi"] if isa.matrix else [dot.name for dot in added if dot]
    is_used = any(name in text for name in names for text in modules)
    return isa if is_used else least_isa(lesser, modules)
