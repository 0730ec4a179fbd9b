"""An exported library's speed over its session's, in alternating rounds."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import sleep
from timeit import repeat

import netweld
from benchmarks.cases import make_feeds, read_index
from benchmarks.results import add_output_option, record
from netweld.bench.rounds import PAUSE_SECONDS, speed_over

_RUNS = 15


def speed_of_export(model, feeds, threads, rounds):
    session = netweld.compile(model, threads, {name: x.shape for name, x in feeds.items()})
    ours, sessions = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags = [f"--input-shape={name}:{list(x.shape)}" for name, x in feeds.items()]
        export = [sys.executable, "-m", "netweld", "export", model, folder, f"--threads={threads}"]
        subprocess.check_output([*export, *flags])
        subprocess.check_output(["make", "-C", folder])
        inputs = (feeds[declared.name].tobytes() for declared in session.get_inputs())
        (folder / "in.bin").write_bytes(b"".join(inputs))
        example = ["./example", "in.bin", "out.bin", str(_RUNS), str(threads)]
        for _ in range(rounds):
            sleep(PAUSE_SECONDS)
            ours.append(float(subprocess.check_output(example, cwd=folder).split()[0]) / 1e3)
            times = repeat(lambda: session.run(None, feeds), number=1, repeat=_RUNS + 1)
            sessions.append(median(times[1:]))
    return speed_over(ours, sessions)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exported", description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--models", default="resnet18,mobilenet_v2")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    add_output_option(parser)
    arguments = parser.parse_args()

    for name in arguments.models.split(","):
        entry = read_index(arguments.zoo)[name]
        model, feeds = arguments.zoo / entry["file"], make_feeds(entry["cases"][0])
        speed = speed_of_export(model, feeds, arguments.threads, arguments.rounds)
        print(f"{name:22} {speed:.3f}x its session's speed")
        record(arguments.output, "exported", f"{name}, threads: {arguments.threads}", speed)


if __name__ == "__main__":
    main()
