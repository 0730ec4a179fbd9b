"""Runs each mutant in a forked process with capped time and memory, and lists what went wrong."""

import argparse
import collections
import faulthandler
import importlib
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
REFUSED, FAULT = 10, 11


def attempt(stage, path, log):
    """Runs in the child, and returns its exit code."""
    os.dup2(log.fileno(), 2)
    faulthandler.enable(log)
    faulthandler.register(signal.SIGXCPU, log, chain=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 5))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.alarm(WALL_SECONDS)
    try:
        STAGES[stage](path)
    except NetweldError:
        return REFUSED
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next((f for f in reversed(frames) if "/netweld/" in f.filename), frames[-1])
        where = f"{place.filename.rpartition('/netweld/')[2]}:{place.lineno}"
        os.write(2, f"\0{type(error).__name__} at {where}\0{str(error)[:200]!r}".encode())
        return FAULT
    return 0


def outcome(stage, path):
    """A kind ("accepted", "refused" or a fault) and its details."""
    with tempfile.TemporaryFile() as log:
        child = os.fork()
        if not child:
            code = FAULT
            try:
                code = attempt(stage, path, log)
            finally:
                os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        text = log.read().decode(errors="replace")
    if code in (0, REFUSED):
        return ("refused" if code else "accepted"), ""
    if code == FAULT:
        return tuple(text.split("\0")[-2:])
    return (signal.Signals(-code).name if code < 0 else f"exit {code}"), text[:700]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="instead of --first and --count")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--keep", type=Path, help="a folder for the mutants that cause faults")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    tally, faults = collections.Counter(), collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NETWELD_CACHE_DIR"] = str(Path(folder, "cache"))
        originals()
        # The check then runs on netweld's own evaluator, which is what is under test.
        sys.modules.update(onnxruntime=None, ai_edge_litert=None)
        warm_up(Path(folder), arguments.stages)
        for seed in seeds:
            data, suffix = mutant(seed)
            path = Path(folder, f"model{suffix}")
            path.write_bytes(data)
            for stage in arguments.stages:
                kind, details = outcome(stage, path)
                tally[stage, kind if kind in ("accepted", "refused") else "faults"] += 1
                if kind in ("accepted", "refused"):
                    continue
                if not faults[kind] or kind.startswith("SIG"):
                    print(f"seed {seed}, {stage}: {kind}: {details}", flush=True)
                faults[kind].append(seed)
                if arguments.keep:
                    (arguments.keep / f"{seed}{suffix}").write_bytes(data)
    for kind, found in faults.items():
        print(f"{kind}: seeds {sorted(set(found))[:12]}")
    for stage in arguments.stages:
        counts = (f"{tally[stage, kind]} {kind}" for kind in ("accepted", "refused", "faults"))
        print(f"{stage}: {', '.join(counts)}")
    sys.exit(bool(faults))


def warm_up(folder, stages):
    """Imports everything once, before the forks."""
    if "compile" in stages:
        importlib.import_module("netweld.pipeline.compile")
    for data, suffix in zip(
        (models[0] for models in originals()), (".onnx", ".tflite"), strict=True
    ):
        path = folder / f"warm{suffix}"
        path.write_bytes(data)
        for stage in (stage for stage in stages if stage != "compile"):  # it starts threads
            STAGES[stage](path)


main()
