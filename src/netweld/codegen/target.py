"""From LLVM IR to object code for an ISA, on any host."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from netweld.process.llvm import llvm
from netweld.program.machine import SYSTEMS, Isa

# Each as it is wanted, and as it usually is.
_OPTIONS = {
    # Strength reduction would take two thirds of the time, and hot loops are written reduced.
    "disable-lsr": (True, False),
    # It regroups the integer sums of a register tile, which then no longer fit the registers.
    "x86-machine-combiner": (False, True),
    # A longer search for where to spill takes a twentieth of the time, and gains no speed.
    "grow-region-complexity-budget": (100, 10_000),
}


@cache
def _target_machine(isa: Isa, is_linked: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    system = SYSTEMS[isa.system]
    triple = f"{isa.architecture}-{system.linked if is_linked else system.loaded}"
    target = llvm.Target.from_triple(triple)
    features = ",".join(filter(None, [isa.options, *(f"+{name}" for name in isa.features)]))
    return target.create_target_machine(isa.cpu, features, opt=2, reloc="pic", codemodel="small")


def emit_object(module: llvm.ModuleRef, isa: Isa, *, is_linked: bool = False) -> bytes:
    """For this process to load, or else for a linker."""
    machine = _target_machine(isa, is_linked)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The options are the whole process's, so they are put back.
    for option, (wanted, _) in _OPTIONS.items():
        llvm.set_option("netweld", f"-{option}={wanted}")
    try:
        return bytes(machine.emit_object(module))
    finally:
        for option, (_, usual) in _OPTIONS.items():
            llvm.set_option("netweld", f"-{option}={usual}")


@lru_cache(maxsize=512)
def compile_object(text: str, isa: Isa) -> bytes:
    # A context of its own is freed with the module; the global one would keep every constant.
    return emit_object(llvm.parse_assembly(text, llvm.create_context()), isa)


def compiler() -> Callable[[Sequence[tuple[str, Isa]]], list[bytes]]:
    """What a helper process holds."""
    return lambda modules: [compile_object.__wrapped__(*module) for module in modules]
