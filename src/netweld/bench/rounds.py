"""Timing in short alternating rounds.

A machine's speed drifts within seconds, so engines are only compared within one round.
"""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from time import sleep

from netweld.bench.worker import Worker, time_round

ROUND_SECONDS = 0.15
# ONNX Runtime's threads spin for tens of milliseconds after a run, on the next engine's cores.
PAUSE_SECONDS = 0.1


def alternate(
    workers: Mapping[str, Worker], rounds: int, on_progress: Callable[[str], None]
) -> dict[str, list[float]]:
    """For each worker, the median seconds of a call in every round. Who starts rotates."""
    names = list(workers)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        on_progress(f"Round {number + 1} of {rounds}")
        first = number % len(names)
        for name in names[first:] + names[:first]:
            sleep(PAUSE_SECONDS)
            times[name].append(median(workers[name].call(time_round, ROUND_SECONDS)))
    return times


def speed_over(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """How many times as fast `ours` is: the median of the ratios round by round."""
    return median(their / our for our, their in zip(ours, theirs, strict=True))
