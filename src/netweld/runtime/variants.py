"""The further compilations of a model, for feeds that the first does not suit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netweld.program.script import Interface

Axes = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Variant:
    """How a compilation differs from the first. It says nothing of sizes, so it serves them all.

    `overridden` are the initializers that are fed. Each group of (input, axis) in `apart` has a
    size of its own, whatever its name. `doubted` are the assumptions not to make.
    """

    overridden: tuple[str, ...] = ()
    apart: tuple[Axes, ...] = ()
    doubted: tuple[str, ...] = ()

    def without(
        self, assumptions: Iterable[str], interface: Interface, feeds: Mapping[str, Any]
    ) -> "Variant":
        """The one to try when the feeds have broken these assumptions of this one."""
        apart: list[Axes] = []
        for namesakes in interface.namesakes:
            by_size = defaultdict(list)
            for name, axis in namesakes:
                by_size[np.shape(feeds[name])[axis]].append((name, axis))
            apart += map(tuple, list(by_size.values())[1:])
        if apart:
            return replace(self, apart=(*self.apart, *apart))
        return replace(self, doubted=tuple(sorted({*self.doubted, *assumptions})))

    def explained(self, error: Exception, first: Interface, feeds: Mapping[str, Any]) -> str:
        """A refusal in the names that the model gives its dims."""
        if not self.apart:
            return str(error)
        (name, axis), *_ = self.apart[0]
        dims = {each.name: each.shape or [] for each in (*first.inputs, *first.overridable)}
        shape, dim = list(np.shape(feeds[name])), dims[name][axis]
        other = next(other for other in dims if dim in dims[other] and other in feeds)
        wanted = np.shape(feeds[other])[dims[other].index(dim)]
        return (
            f"input {name!r} has shape {shape}, but axis {axis} must be {wanted} ({dim}): {error}"
        )
