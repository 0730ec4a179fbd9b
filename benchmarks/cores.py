"""Simulate more cores than this machine has, by replaying each step's tasks as threads take them.

Each model is planned for that many threads, and one core then runs and times every task alone.
The barrier is measured on two cores, and grows by a quarter with each further thread. Traffic
between the cores' caches and a shortage of memory bandwidth are not simulated.
"""

import argparse
import ctypes
import heapq
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.cases import make_feeds, read_index
from benchmarks.race import find_models
from benchmarks.results import add_output_option, record
from netweld import formats
from netweld.codegen.runtime.walker import CYCLES_PER_THREAD
from netweld.pipeline.assembly import Assembly
from netweld.pipeline.generate import generate
from netweld.pipeline.loading import executable_of
from netweld.program.program import steps_of
from netweld.program.script import Call
from netweld.runtime import host
from netweld.runtime.variants import Variant

_WORD = ctypes.c_int64
_KERNEL = ctypes.PYFUNCTYPE(None, *[_WORD] * 5)
_NOTHING = ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value


@dataclass
class Step:
    """`seconds` has each task's time when every thread begins its own range afresh."""

    width: int
    seconds: np.ndarray


def planned(path, threads):
    machine = host.host_machine(host.runnable_isa(None), threads)
    generated = generate(formats.load(path), machine, None, True, Variant(), lambda _: None)
    with Assembly(replace(machine, threads=2)) as assembly:
        for step in steps_of(generated[1].body):
            assembly.needs(step)
        return assembly.finish(*generated, lambda _: None)


def loaded(artifact, threads):
    return executable_of(artifact, host.host_machine(host.runnable_isa(None), threads))


def ranges(tasks, width):
    return [[tasks * n // width, tasks * (n + 1) // width] for n in range(width)]


def timed(kernel, arguments, frame, task, scratch):
    start = perf_counter()
    kernel(arguments, frame, task, task + 1, scratch)
    return perf_counter() - start


def step_timer(artifact, feeds, threads):
    """A function that runs the model once, and gives its steps."""
    executable, steps = loaded(artifact, 1), []
    overhead = median(timed(_KERNEL(_NOTHING), 0, 0, 0, 0) for _ in range(999))

    def task_by_task(kernel):
        def run(arguments, frame, first, tasks, scratch):
            cycles = _WORD.from_address(arguments + 8 * (Call.CYCLES - Call.ARGUMENTS)).value
            width, seconds = max(min(threads, tasks, cycles // CYCLES_PER_THREAD), 1), []
            for begin, end in ranges(tasks, width):
                _WORD.from_address(scratch).value = -1
                seconds += [timed(kernel, arguments, frame, n, scratch) for n in range(begin, end)]
            steps.append(Step(width, np.array(seconds) - overhead))

        return _KERNEL(run)

    stand_ins = [task_by_task(_KERNEL(address)) for address in executable.stock.kernels]

    def measure():
        for number, each in enumerate(stand_ins):
            executable.stock.kernels[number] = ctypes.cast(each, ctypes.c_void_p).value
        for _ in range(2):  # the first fills the caches
            steps.clear()
            executable.run(feeds, None)
        return list(steps)

    return measure


def typical_steps(timers, rounds):
    """The plans take turns, and each task gets its median time."""
    runs = [[timer() for timer in timers] for _ in range(rounds)]
    return [
        [
            Step(same[0].width, np.median([step.seconds for step in same], axis=0))
            for same in zip(*of_plan, strict=True)
        ]
        for of_plan in zip(*runs, strict=True)
    ]


def measured_barrier(artifact, feeds):
    """What sharing a step between two threads costs when its kernel does nothing."""

    def seconds(threads):
        executable, times = loaded(artifact, threads), []
        for number in range(len(executable.stock.kernels)):
            executable.stock.kernels[number] = _NOTHING
        for _ in range(200):
            start = perf_counter()
            executable.run(feeds, None)
            times.append(perf_counter() - start)
        return median(times)

    shared = sum(step.width > 1 for step in step_timer(artifact, feeds, 2)())
    return (seconds(2) - seconds(1)) / shared


def replayed(step, barrier):
    """A thread takes half of what is left: of its own range, then from the end of another's."""
    left, width = ranges(len(step.seconds), step.width), step.width
    free, end = [(0.0, thread) for thread in range(width)], 0.0
    while free:
        now, thread = heapq.heappop(free)
        end = max(end, now)
        seats = ((thread + turn) % width for turn in range(width if thread == 0 else 4))
        seat = next((seat for seat in seats if left[seat][0] < left[seat][1]), None)
        if seat is not None:
            begin, stop = left[seat]
            count = (stop - begin + 1) // 2
            first = begin if seat == thread else stop - count
            left[seat] = [begin + count, stop] if seat == thread else [begin, first]
            heapq.heappush(free, (now + step.seconds[first : first + count].sum(), thread))
    return end + (barrier * (width + 2) / 4 if width > 1 else 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cores", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", default=["resnet50", "unet", "yolo"])
    parser.add_argument("--cores", nargs="+", type=int, default=[8, 16, 64])
    parser.add_argument("--rounds", type=int, default=15)
    add_output_option(parser)
    arguments = parser.parse_args()

    for path in find_models(arguments.folders, arguments.models):
        feeds = make_feeds(read_index(path.parent)[path.stem]["cases"][0])
        barrier = measured_barrier(planned(path, 2), feeds)
        timers = [step_timer(planned(path, n), feeds, n) for n in (1, *arguments.cores)]
        alone, *shared = (
            sum(replayed(step, barrier) for step in steps)
            for steps in typical_steps(timers, arguments.rounds)
        )
        efficiencies = {
            n: alone / took / n for n, took in zip(arguments.cores, shared, strict=True)
        }
        shown = ", ".join(f"{share:.0%} on {cores}" for cores, share in efficiencies.items())
        print(f"{path.stem}: simulated efficiency {shown}; barrier {barrier * 1e6:.2f} µs")
        record(arguments.output, "cores", path.stem, efficiencies)


if __name__ == "__main__":
    main()
