"""Ops defined once, through standard ones: for shapes, for evaluation and for the compiler."""

from netweld.expand import ops as ops
from netweld.expand.body import Body, Operand, Undetermined
from netweld.expand.registry import EXPANSIONS, Call, Expansion, expansion_of

__all__ = ["EXPANSIONS", "Body", "Call", "Expansion", "Operand", "Undetermined", "expansion_of"]
