"""What scheduling decides from."""

from dataclasses import dataclass, field

from netweld.dims import Size, evaluate, symbols
from netweld.lower.memory import Memory
from netweld.program.machine import Machine

_TYPICAL_LENGTH = 256


@dataclass
class Setting:
    """Symbolic sizes are scheduled for the `expected` ones; any size still gets a right answer."""

    machine: Machine
    memory: Memory
    winograd: bool
    expected: dict[str, int]
    # The blocks per panel that a weight has been packed with, so that it is packed only once.
    panel_widths: dict[object, int] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return self.machine.isa.lanes

    def typical(self, size: Size) -> int:
        if isinstance(size, int):
            return max(size, 1)
        values = {name: self.expected.get(name, _TYPICAL_LENGTH) for name in symbols(size)}
        return max(evaluate(size, values), 1)
