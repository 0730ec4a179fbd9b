"""A family of random graphs for each kind of kernel."""

from tests.codegen.families import (  # noqa: F401
    arithmetic,
    attention,
    chains,
    indexed,
    matrices,
    movement,
    positions,
    windows,
)
from tests.codegen.sweeps import FAMILIES

__all__ = ["FAMILIES"]
