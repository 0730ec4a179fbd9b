"""Where one of a layer's candidates is chosen: the cost model's favourite, unless it was tuned."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import islice
from typing import Literal, TypeVar

Candidate = TypeVar("Candidate")
Question = Literal["product", "chain", "band"]


@dataclass
class Choices:
    """A layer's answer is the rank of a candidate, counted from the favourite's 0.

    Layers that are `settled` keep their rank. Those that are asked the `trial`'s question take
    its rank if they have that many candidates, and the rest take their rank so far.
    """

    settled: Mapping[str, int] = field(default_factory=dict)
    so_far: Mapping[str, int] = field(default_factory=dict)
    trial: tuple[Question, int] | None = None
    # What each layer that is not settled has taken, and the nodes that it is made of.
    ranks: dict[str, int] = field(default_factory=dict)
    nodes: dict[str, set[str]] = field(default_factory=dict)
    # Those being scheduled.
    origins: tuple[str, ...] = ()

    def pick(self, question: Question, layer: object, candidates: Iterable[Candidate]) -> Candidate:
        """`layer` is all that decides which is best. Candidates are made only as far as needed."""
        key = sha256(ascii((question, layer)).encode()).hexdigest()[:16]
        usual = wanted = self.settled.get(key, self.so_far.get(key, 0))
        if key not in self.settled and self.trial and self.trial[0] == question:
            wanted = self.trial[1]
        made = list(islice(candidates, max(usual, wanted) + 1))
        rank = next(rank for rank in (wanted, usual, 0) if rank < len(made))
        if key not in self.settled:
            self.ranks[key] = rank
            self.nodes.setdefault(key, set()).update(self.origins)
        return made[rank]
