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
from statistics import geometric_mean, median

import numpy as np

import netweld
from benchmarks.cases import make_feeds, read_index
from benchmarks.race import find_models
from benchmarks.results import add_output_option, record

_MODELS = ["resnet50", "resnet18_dyn", "ppocr_v6_det", "yolo", "piper_ljspeech"]
_OPENERS = {
    "netweld": "import netweld; session = netweld.compile(model, threads or None)",
    "onnxruntime": """import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(model, options)""",
}
# VmHWM counts mapped files too and, unlike ru_maxrss, starts afresh at exec.
_PROGRAM = """
import os, sys, time, numpy
model, feeds, threads = sys.argv[1], dict(numpy.load(sys.argv[2])), int(sys.argv[3])
{open_session}
session.run(None, feeds)
print(time.monotonic(), sum(os.times()[:4]))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def first_result(engine, arguments, **environment):
    """The processor's seconds include those of helper processes, and the memory does not."""
    command = [sys.executable, "-c", _PROGRAM.format(open_session=_OPENERS[engine]), *arguments]
    environment = os.environ | environment | {"ORT_DISABLE_TELEMETRY": "1"}
    start = time.monotonic()
    end, cpu, kibibytes = map(float, subprocess.check_output(command, env=environment).split())
    return {"seconds": end - start, "cpu_seconds": cpu, "megabytes": kibibytes * 1024 / 1e6}


def measure(path, sources, threads, rounds):
    """Medians by title. `sources` has the folder from which each netweld is imported."""
    samples = defaultdict(list)
    with tempfile.NamedTemporaryFile(suffix=".npz") as feeds:
        np.savez(feeds.name, **make_feeds(read_index(path.parent)[path.stem]["cases"][0]))
        arguments = path, feeds.name, str(threads)
        for number in range(rounds):
            samples["onnxruntime"].append(first_result("onnxruntime", arguments))
            # In a virtual machine, memory that a process has just freed is faster for the next.
            for name, source in list(sources.items())[:: -1 if number % 2 else 1]:
                with tempfile.TemporaryDirectory() as cache:
                    where = {"PYTHONPATH": source, "NETWELD_CACHE_DIR": cache}
                    for title in (f"{name}, empty cache", f"{name}, warm cache"):
                        samples[title].append(first_result("netweld", arguments, **where))
    return {
        title: {key: median(each[key] for each in measured) for key in measured[0]}
        for title, measured in samples.items()
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", default=_MODELS)
    parser.add_argument("--checkout", type=Path, help="another version of netweld to compare with")
    parser.add_argument("--threads", type=int, default=0, help="by default, all the cores")
    parser.add_argument("--rounds", type=int, default=6)
    add_output_option(parser)
    arguments = parser.parse_args()

    sources = {"netweld": Path(netweld.__file__).parents[1]}
    if arguments.checkout:
        sources["checkout"] = arguments.checkout / "src"
    for source in sources.values():  # an installed package has its bytecode, and a checkout may not
        compileall.compile_dir(source / "netweld", quiet=1)
    results = []
    for path in find_models(arguments.folders, arguments.models):
        results.append(medians := measure(path, sources, arguments.threads, arguments.rounds))
        record(arguments.output, "startup", path.stem, medians)
        for title, figures in medians.items():
            line = "{seconds:6.2f} s {cpu_seconds:6.2f} CPU s {megabytes:6.0f} MB".format(**figures)
            print(f"{path.stem:16} {title:22} {line}", flush=True)
    for cache in ("empty cache", "warm cache") if arguments.checkout else ():
        pairs = [(each[f"netweld, {cache}"], each[f"checkout, {cache}"]) for each in results]
        means = (
            f"{key} {geometric_mean(ours[key] / theirs[key] for ours, theirs in pairs):.2f}x"
            for key in pairs[0][0]
        )
        print(f"netweld over the checkout, {cache}:", ", ".join(means))


if __name__ == "__main__":
    main()
