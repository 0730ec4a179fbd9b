"""Time from a new process to a model's first result, and that process's peak memory."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

import netweld
from benchmarks.cases import make_feeds, read_index
from benchmarks.results import add_output_option, record

_OPENERS = {
    "netweld": "import netweld; session = netweld.compile(model)",
    "onnxruntime": "import onnxruntime; session = onnxruntime.InferenceSession(model)",
}
# VmHWM counts mapped files too and, unlike ru_maxrss, starts afresh at exec.
_PROGRAM = """
import sys, time, numpy
model, feeds = sys.argv[1], dict(numpy.load(sys.argv[2]))
{open_session}
session.run(None, feeds)
print(time.monotonic(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def first_result(engine, model, feeds_file, cache):
    """Seconds and megabytes."""
    program = _PROGRAM.format(open_session=_OPENERS[engine])
    environment = os.environ | {"NETWELD_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    start = time.monotonic()
    command = [sys.executable, "-c", program, model, feeds_file]
    end, kibibytes = subprocess.check_output(command, env=environment).split()
    return float(end) - start, int(kibibytes) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--rounds", type=int, default=5)
    add_output_option(parser)
    arguments = parser.parse_args()

    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(Path(netweld.__file__).parent, quiet=1)
    entry = read_index(arguments.zoo)[arguments.model]
    samples = defaultdict(list)
    with tempfile.NamedTemporaryFile(suffix=".npz") as feeds:
        np.savez(feeds.name, **make_feeds(entry["cases"][0]))
        for _ in range(arguments.rounds):
            with tempfile.TemporaryDirectory() as cache:
                for title in ("onnxruntime", "netweld, empty cache", "netweld, warm cache"):
                    engine, model = title.partition(",")[0], arguments.zoo / entry["file"]
                    samples[title].append(first_result(engine, model, feeds.name, cache))

    medians = {}
    for title, measured in samples.items():
        seconds, megabytes = map(median, zip(*measured, strict=True))
        medians[title] = {"seconds": seconds, "megabytes": megabytes}
        ratio = seconds / medians["onnxruntime"]["seconds"]
        print(f"{title:22} {seconds:6.2f} s ({ratio:.2f}x) {megabytes:6.0f} MB")
    record(arguments.output, "startup", arguments.model, medians)


if __name__ == "__main__":
    main()
