"""Race an engine against itself: dynamic sizes, a larger batch, two threads, a narrower ISA."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from benchmarks.cases import make_feeds, normal, read_index
from benchmarks.results import add_output_option, record, times
from netweld import NetweldError, formats
from netweld.bench.agreement import expected_outputs
from netweld.bench.engines import Entrant
from netweld.bench.rounds import alternate, speed_over
from netweld.bench.worker import Worker, outputs
from netweld.check.outputs import measure


def entrant(folder, name, *, engine="netweld", threads=1, batch=1, **options):
    _, *shape = read_index(folder)[name]["cases"][0]["input"]["shape"]
    feeds = make_feeds({"input": normal(batch, *shape)})
    return Entrant(engine, folder / f"{name}.onnx", feeds, threads, options)


def comparisons(folder):
    """Each is a kind, a title, the variant and its baseline."""
    for name in ("resnet18", "unet"):
        for threads in (1, 2):
            static = entrant(folder, name, threads=threads)
            dynamic = entrant(folder, f"{name}_dyn", threads=threads)
            eight = entrant(folder, f"{name}_dyn", threads=threads, batch=8)
            yield "dynamic", f"{name}, threads={threads}: dynamic over static", dynamic, static
            yield "batch", f"{name}_dyn, threads={threads}: batch 8 over batch 1", eight, dynamic
    for engine in ("netweld", "onnxruntime", "openvino"):
        two, one = (entrant(folder, "resnet50", engine=engine, threads=n) for n in (2, 1))
        yield "threads", f"resnet50 in {engine}: 2 threads over 1", two, one
    narrow, wide = (entrant(folder, "resnet50", isa=isa) for isa in ("avx2", "avx512"))
    yield "isa", "resnet50, threads=1: avx2 over avx512", narrow, wide


def speed_per_image(variant, baseline, rounds):
    with ExitStack() as processes:
        workers = {
            "variant": processes.enter_context(Worker(variant)),
            "baseline": processes.enter_context(Worker(baseline)),
        }
        for worker in workers.values():
            worker.load()
            expected = expected_outputs(formats.load(worker.entrant.model), worker.entrant.feeds)
            if (
                error := measure.error(worker.call(outputs), expected.outputs)
            ) > expected.tolerance:
                raise SystemExit(f"{worker.entrant.model}: the error is {error:.1e}")
        seconds = alternate(workers, rounds, lambda _: None)
    images = len(variant.feeds["input"]) / len(baseline.feeds["input"])
    return images * speed_over(seconds["variant"], seconds["baseline"])


def main():
    kinds = ["dynamic", "batch", "threads", "isa"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--rounds", type=int, default=7)
    add_output_option(parser)
    arguments = parser.parse_args()

    for kind, title, variant, baseline in comparisons(arguments.zoo):
        if kind not in arguments.only:
            continue
        try:
            speed = speed_per_image(variant, baseline, arguments.rounds)
        except NetweldError as error:
            print(f"{title}: not measured: {error}")
            continue
        print(f"{title}: {times(speed)}", flush=True)
        record(arguments.output, "scaling", title, speed)


if __name__ == "__main__":
    main()
