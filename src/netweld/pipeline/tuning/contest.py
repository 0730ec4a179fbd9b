"""Times two compilations of a model, and tells for each layer how they compare.

A layer is timed within its model, where its weights and its input arrive as they really do.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

from netweld.lower.schedule.choices import Choices
from netweld.runtime.executable import Executable

_FEWEST_ROUNDS, _MOST_ROUNDS, _SECONDS = 5, 25, 0.6
# The seconds of the steps, by the nodes that they are made of.
Times = dict[tuple[str, ...], float]


@dataclass(frozen=True)
class Contender:
    choices: Choices
    executable: Executable

    def times(self, feeds: dict[str, Any]) -> Times:
        """Of a run that follows another, which has filled the caches."""
        found: Times = defaultdict(float)

        def observe(step: Any, seconds: float, flops: int) -> None:
            found[step.origins] += seconds

        self.executable.run(feeds, None)
        self.executable.run(feeds, observe)
        return found


def _groups(sets: Iterable[Iterable[str]]) -> dict[str, str]:
    """A leader for each node, which it shares with all that it is in any set with."""
    leaders: dict[str, str] = {}

    def leader(node: str) -> str:
        while (above := leaders.setdefault(node, node)) != node:
            leaders[node], node = leaders[above], above
        return node

    for nodes in sets:
        first, *others = [*map(leader, nodes)] or [""]
        leaders.update(dict.fromkeys(others, first))
    return {node: leader(node) for node in list(leaders)}


def time_ratios(trial: Contender, holder: Contender, feeds: dict[str, Any]) -> dict[str, float]:
    """The trial's time over the holder's, for each layer that it computes otherwise.

    Layers that share a step in either, and layers that are equal, are judged together.
    """
    rounds: list[tuple[Times, Times]] = []
    end = time.perf_counter() + _SECONDS
    while len(rounds) < (_MOST_ROUNDS if time.perf_counter() < end else _FEWEST_ROUNDS):
        rounds.append((trial.times(feeds), holder.times(feeds)))
    ranks = trial.choices.ranks
    changed = {
        layer: nodes
        for layer, nodes in trial.choices.nodes.items()
        if nodes and ranks[layer] != holder.choices.ranks.get(layer, 0)
    }
    leaders = _groups([*changed.values(), *rounds[0][0], *rounds[0][1]])

    def by_group(times: Times) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for nodes, seconds in times.items():
            totals[leaders[nodes[0]] if nodes else ""] += seconds
        return totals

    totals = [(by_group(ours), by_group(theirs)) for ours, theirs in rounds]
    return {
        layer: median(
            ours[group] / theirs[group] if ours[group] and theirs[group] else math.inf
            for ours, theirs in totals
        )
        for layer, nodes in changed.items()
        for group in [leaders[min(nodes)]]
    }
