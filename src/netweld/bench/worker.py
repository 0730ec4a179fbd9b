"""An engine in a process of its own, so that no engine's threads or memory disturb another's."""

from time import perf_counter
from typing import Any

from netweld.bench.engines import ENGINES, Entrant, Loaded
from netweld.process import workers


class Worker(workers.Worker):
    """Once the model is loaded, `call` passes its `Loaded` to a function, such as those below."""

    def __init__(self, entrant: Entrant) -> None:
        super().__init__(entrant.engine)
        self.entrant = entrant

    def load(self) -> None:
        self.open(ENGINES[self.entrant.engine].load, self.entrant)


def outputs(loaded: Loaded) -> list[Any]:
    return list(loaded.run())


def time_calls(loaded: Loaded, seconds: float) -> list[float]:
    """Call for about this long, and at least once. Returns each call's time."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    while (start := perf_counter()) < deadline or not times:
        loaded.run()
        times.append(perf_counter() - start)
    return times


def time_round(loaded: Loaded, seconds: float) -> list[float]:
    # The pause has put the engine's threads to sleep, and the others have emptied its caches.
    time_calls(loaded, seconds / 4)
    return time_calls(loaded, seconds)
