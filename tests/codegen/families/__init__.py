"""A family of random graphs for each kind of kernel."""

from tests.codegen.families import arithmetic, attention, chains, movement, positions, windows  # noqa: F401
from tests.codegen.sweeps import FAMILIES

__all__ = ["FAMILIES"]
