"""People quantize for size as well as speed, so a model's integer weights may grow only so much."""

from collections.abc import Hashable
from dataclasses import dataclass, field

# What may be added to the 8-bit weights: under three times their size, or else this many bytes.
_GROWTH, _ALWAYS_BYTES = 2.95, 8 << 20


@dataclass
class Widening:
    """Bytes by name. The first layers are served first, and their large maps gain the most."""

    narrow: dict[Hashable, int] = field(default_factory=dict)
    added: dict[Hashable, int] = field(default_factory=dict)

    def allows(self, name: Hashable, size: int) -> bool:
        most = max(_GROWTH * sum(self.narrow.values()), _ALWAYS_BYTES)
        return name in self.added or sum(self.added.values()) + size <= most

    def spend(self, name: Hashable, size: int) -> None:
        self.added[name] = size
