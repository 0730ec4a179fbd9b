"""What a run of the rules did, and what it nearly did."""

from dataclasses import dataclass, field

from netweld.graph.origins import Lineage, flatten
from netweld.rewrite.engine.facts import Facts


@dataclass(frozen=True)
class Applied:
    rule: str
    node: str
    """The matched node, as messages name it."""
    removed_ops: tuple[str, ...]
    added_ops: tuple[str, ...]
    lineage: Lineage = field(repr=False, compare=False)

    @property
    def origins(self) -> tuple[str, ...]:
        """The nodes of the original model that this rewrite replaced."""
        return flatten(self.lineage)


@dataclass(frozen=True)
class NearMiss:
    rule: str
    node: str
    reason: str


@dataclass
class Log:
    applied: list[Applied] = field(default_factory=list)
    """In order: `max_rewrites=n` applies exactly the first n."""
    declined: list[NearMiss] = field(default_factory=list)
    """About nodes of the final graph only."""
    notes: list[str] = field(default_factory=list)
    """What else the user should know, such as metadata that had to go."""
    facts: Facts = field(default_factory=lambda: Facts(lambda: None))
    """What is known about the values of the rewritten main graph."""
