"""The table of shape rules by op. One of another domain than the standard one is `domain.Op`."""

from collections.abc import Callable, Sequence

from netweld.shapes.facts import Fact
from netweld.shapes.nodes.site import Site

Rule = Callable[[Site], Fact | Sequence[Fact]]

RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    """Register a function that gives the facts of a node's outputs, in order."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register
