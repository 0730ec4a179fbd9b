"""Race netweld against its peers on every model in some folders.

A model is timed on the first case in its folder's INDEX.json, or else on seeded samples.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from textwrap import shorten

from benchmarks.cases import make_feeds, read_index
from benchmarks.results import add_output_option, lead, mean_lead, record, times
from benchmarks.sets import SETS, set_of
from netweld import NetweldError, formats
from netweld.bench.engines import PEERS
from netweld.bench.race import race
from netweld.check.inputs.feeds import FeedMaker

_KEPT = ("version", "milliseconds", "netweld_speed", "error", "agrees")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", help=f"names, or the sets {', '.join(SETS)}")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--against", nargs="+", choices=PEERS, help="default: the set's peers")
    parser.add_argument("--rounds", type=int, default=7)
    add_output_option(parser)
    return parser.parse_args()


def find_models(folders, wanted):
    found = {
        path.stem: path
        for folder in folders
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in (".onnx", ".tflite", ".circle")
    }
    names = [
        name for each in wanted or () for name in (SETS[each].models if each in SETS else [each])
    ]
    if missing := [name for name in names if name not in found]:
        raise SystemExit(f"not in these folders: {', '.join(missing)}")
    return [found[name] for name in names or found]


def race_one(path, threads, peers, rounds):
    model = formats.load(path)
    if entry := read_index(path.parent).get(path.stem):
        feeds = make_feeds(entry["cases"][0])
    else:
        feeds = next(FeedMaker(model).candidates(0, {}))
    peers = peers or set_of(path.stem).peers
    facts = race(path, model, feeds, threads=threads, peers=peers, rounds=rounds)
    return {
        "model": path.stem,
        "threads": threads,
        "rounds": rounds,
        "check": facts["check"]["status"],
        "numpy_ops": facts["compiled"]["numpy_ops"],
        "left_out": {name: shorten(why, 200) for name, why in facts["left_out"].items()},
        "engines": {
            name: {key: engine[key] for key in _KEPT} for name, engine in facts["engines"].items()
        },
    }


def describe(result):
    engines = result["engines"]
    notes = [f"{name} {engine['milliseconds']:.3g} ms" for name, engine in engines.items()]
    notes += [f"{name} DISAGREES" for name, engine in engines.items() if engine["agrees"] is False]
    notes += [f"{name} left out: {reason}" for name, reason in result["left_out"].items()]
    notes += [f"{op} in NumPy" for op in result["numpy_ops"]]
    error = engines["netweld"]["error"]
    notes.append("UNCHECKED" if error is None else f"error {error:.0e}")
    return f"{times(lead(result)):>6}  {', '.join(notes)}"


def main():
    arguments = parse_arguments()
    groups, failures = defaultdict(list), 0
    for path in find_models(arguments.folders, arguments.models):
        for threads in arguments.threads:
            print(f"{path.stem:36} threads={threads}", end=" ", flush=True)
            try:
                result = race_one(path, threads, arguments.against, arguments.rounds)
            except NetweldError as error:
                print(f"FAILED: {error}")
                result = {
                    "model": path.stem,
                    "threads": threads,
                    "engines": {},
                    "failed": str(error),
                }
                failures += 1
            else:
                print(describe(result))
                groups[set_of(path.stem).title, threads].append(result)
            record(arguments.output, "races", f"{path.stem}/{threads}", result)
    for (title, threads), races in groups.items():
        print(
            f"{title} ({len(races)}), threads={threads}: geometric mean {times(mean_lead(races))}"
        )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
