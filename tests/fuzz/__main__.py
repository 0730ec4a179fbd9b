"""Runs mutants in a forked worker with capped time and memory, and lists what went wrong."""

import argparse
import collections
import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from netweld import NetweldError
from tests.fuzz.cases import STAGES, mutant, originals

CPU_SECONDS, WALL_SECONDS, MEMORY_BYTES = 20, 180, 4 << 30
ORDERLY = ("accepted", "refused")


def attempt(stage, path):
    """A kind ("accepted", "refused" or a fault) and its details. A hang kills the process."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(WALL_SECONDS)
    try:
        STAGES[stage](path)
    except NetweldError:
        return "refused", ""
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next((f for f in reversed(frames) if "/netweld/" in f.filename), frames[-1])
        where = f"{place.filename.rpartition('/netweld/')[2]}:{place.lineno}"
        return f"{type(error).__name__} at {where}", repr(str(error)[:200])
    return "accepted", ""


def work(trials, folder, results):
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    faulthandler.enable(2)
    for deadline in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(deadline, 2, chain=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for seed, stage in trials:
        data, suffix = mutant(seed)
        path = folder / f"model{suffix}"
        path.write_bytes(data)
        os.ftruncate(2, 0)  # keep only what this trial prints
        results.send(attempt(stage, path))


def outcomes(trials, folder):
    """One for each trial. A worker serves until a trial kills it, since forks are slow."""
    forking, done = multiprocessing.get_context("fork"), 0
    while done < len(trials):
        receiver, sender = forking.Pipe(duplex=False)
        worker = forking.Process(target=work, args=(trials[done:], folder, sender))
        worker.start()
        sender.close()
        try:
            while done < len(trials):
                done += 1
                yield receiver.recv()
        except EOFError:
            worker.join()
            code = worker.exitcode
            kind = signal.Signals(-code).name if code < 0 else f"exit {code}"
            yield kind, (folder / "log").read_text(errors="replace")[-8000:]
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="instead of --first and --count")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--keep", type=Path, help="a folder for the mutants that cause faults")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    trials = [(seed, stage) for seed in seeds for stage in arguments.stages]
    tally, faults = collections.Counter(), collections.defaultdict(list)
    originals()
    # The check then runs on netweld's own evaluator, which is what is under test.
    sys.modules.update(onnxruntime=None, ai_edge_litert=None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NETWELD_CACHE_DIR"] = str(Path(folder, "cache"))
        results = outcomes(trials, Path(folder))
        for (seed, stage), (kind, details) in zip(trials, results, strict=True):
            tally[stage, kind if kind in ORDERLY else "faults"] += 1
            if kind in ORDERLY:
                continue
            if not faults[kind] or kind.startswith("SIG"):
                print(f"seed {seed}, {stage}: {kind}: {details}", flush=True)
            faults[kind].append(seed)
            if arguments.keep:
                data, suffix = mutant(seed)
                (arguments.keep / f"{seed}{suffix}").write_bytes(data)
    for kind, found in faults.items():
        print(f"{kind}: seeds {sorted(set(found))[:12]}")
    for stage in arguments.stages:
        counts = (f"{tally[stage, kind]} {kind}" for kind in (*ORDERLY, "faults"))
        print(f"{stage}: {', '.join(counts)}")
    sys.exit(bool(faults))


main()
