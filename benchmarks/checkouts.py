"""Race this checkout against another one, to see what a change has gained or lost.

Each runs in a process of its own, and they alternate in short rounds. The other one may be of any
version, so it is asked for nothing but `netweld.compile` and `run`.
"""

import argparse
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.cases import make_feeds, read_index
from benchmarks.race import find_models
from netweld.bench.rounds import speed_over

_OURS = Path(__file__).parents[1] / "src"
_ROUND_SECONDS = 0.05
_ENTRANT = """
import pickle, statistics, sys, time, netweld
path, options, feeds, seconds = pickle.load(sys.stdin.buffer)
session = netweld.compile(path, **options)
while sys.stdin.buffer.readline():
    session.run(None, feeds)
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    print(statistics.median(times), flush=True)
"""


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checkouts", description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout's src folder")
    parser.add_argument("folders", nargs="+", type=Path, help="of models, with an INDEX.json")
    parser.add_argument("--models", nargs="+", default=["cnn", "own", "transformer"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--isa")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if not (arguments.other / "netweld").is_dir():
        parser.error(f"{arguments.other} has no netweld package")
    return arguments


def start(source, job):
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _ENTRANT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(source)},
    )
    pickle.dump(job, process.stdin)
    return process


def time_round(process):
    process.stdin.write(b"\n")
    process.stdin.flush()
    return float(process.stdout.readline())


def race_one(path, sources, options, rounds):
    """For each source, the seconds of a call in every round."""
    feeds = make_feeds(read_index(path.parent)[path.stem]["cases"][0])
    with ExitStack() as stack:
        job = path, options, feeds, _ROUND_SECONDS
        processes = [stack.enter_context(start(source, job)) for source in sources]
        # The first round waits for compiling.
        _, *times = ([time_round(process) for process in processes] for _ in range(rounds + 1))
    return zip(*times, strict=True)


def main():
    arguments = parse_arguments()
    for threads in arguments.threads:
        speeds, options = [], {"threads": threads, "isa": arguments.isa}
        for path in find_models(arguments.folders, arguments.models):
            ours, theirs = race_one(path, (_OURS, arguments.other), options, arguments.rounds)
            speeds.append(speed_over(ours, theirs))
            print(
                f"{path.stem:28} threads={threads} {speeds[-1]:5.2f}x "
                f"{1e3 * median(ours):.3g} ms against {1e3 * median(theirs):.3g} ms",
                flush=True,
            )
        print(f"threads={threads}: geometric mean {geometric_mean(speeds):.3f}x")


if __name__ == "__main__":
    main()
