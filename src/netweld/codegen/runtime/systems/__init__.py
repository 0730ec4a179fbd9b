"""What the runtime needs of each system: memory, threads, waiting and the number of cores."""

from netweld.codegen.runtime.routine import Routine
from netweld.codegen.runtime.systems.posix import Linux, MacOS
from netweld.codegen.runtime.systems.shim import Shim
from netweld.codegen.runtime.systems.windows import Windows

_SHIMS: dict[str, type[Shim]] = {"linux": Linux, "macos": MacOS, "windows": Windows}


def system(r: Routine) -> Shim:
    return _SHIMS[r.isa.system](r)
