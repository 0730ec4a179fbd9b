"""Run libraries on ONNX Runtime and after `netweld.compat.install()`; compare results and time."""

import argparse
import os
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.clients import libraries
from netweld.bench.agreement import ONNX_TOLERANCE
from netweld.bench.rounds import alternate, speed_over
from netweld.bench.worker import outputs
from netweld.check.outputs import measure
from netweld.process.workers import Worker, WorkerError


def switch_off_analytics(folder):
    os.environ.update(
        HF_HUB_DISABLE_TELEMETRY="1",
        DO_NOT_TRACK="1",
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_CONFIG_DIR=str(folder),
    )


def error(ours, theirs):
    """Texts and whole numbers must be equal. An empty result would show nothing."""
    if not theirs or not all(np.size(each) for each in theirs):
        raise WorkerError("the library found nothing to compare")
    return measure.error(list(map(np.asarray, ours)), list(map(np.asarray, theirs)))


def compare(name, folder, rounds):
    with ExitStack() as processes:
        workers, results = {}, {}
        for side in ("onnxruntime", "netweld"):
            worker = workers[side] = processes.enter_context(Worker(f"{name} on {side}"))
            worker.open(libraries.load, name, folder, side == "netweld")
            results[side] = worker.call(outputs)
            if worker.call(libraries.has_real_runtime) != (side == "onnxruntime"):
                raise WorkerError(f"{name} did not run on {side} alone")
        seconds = alternate(workers, rounds, lambda _: None)
    return error(results["netweld"], results["onnxruntime"]), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the inputs that are made are kept")
    parser.add_argument("--only", nargs="+", choices=libraries.CLIENTS, default=libraries.CLIENTS)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    switch_off_analytics(folder)

    failures = []
    print("| Library | Job | Error | ONNX Runtime | netweld | Speed |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name in arguments.only:
        _, distribution, job = libraries.CLIENTS[name]
        try:
            found, seconds = compare(name, folder, arguments.rounds)
        except WorkerError as failure:
            failures.append(f"{name}: {failure}")
            continue
        if found > ONNX_TOLERANCE:
            failures.append(f"{name}: the error is {found:.1e}")
        cells = [f"{distribution} {metadata.version(distribution)}", job]
        cells += [f"{found:.0e}" if found else "0"]
        cells += [f"{1e3 * median(each):.1f} ms" for each in seconds.values()]
        cells += [f"{speed_over(seconds['netweld'], seconds['onnxruntime']):.2f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
