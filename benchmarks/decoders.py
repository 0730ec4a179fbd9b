"""Race decoders with a KV cache against ONNX Runtime: a prompt, then one token at a time."""

import argparse
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from benchmarks.decoding import Decoder
from benchmarks.results import add_output_option, record, times
from netweld.process.workers import Worker

_ENGINES = ("netweld", "onnxruntime")
_TOKENS_PER_TURN = 8
# ONNX Runtime's threads spin for about this long after a run.
_PAUSE = 0.1


def opened(engine, model, threads):
    worker = Worker(engine)
    worker.open(Decoder, engine, model, threads)
    return worker


def reference(model, prompt, count):
    """The steps' tokens and logits, as ONNX Runtime makes them with no activation rounded."""
    proto = onnx.load(model, load_external_data=False)
    levels = [a for node in proto.graph.node for a in node.attribute if a.name == "accuracy_level"]
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=model.parent) as exact:
        for level in levels:
            level.i = 0
        if levels:
            onnx.save(proto, exact.name)
        del proto
        with closing(opened("onnxruntime", exact.name if levels else model, 1)) as worker:
            worker.call(Decoder.start)
            feeds, logits = [prompt], []
            for _ in range(count + 1):
                logits += worker.call(Decoder.steps, feeds[-1:])[1]
                feeds.append([int(logits[-1].argmax())])
    return feeds[:-1], np.array(logits)


def race(model, threads, feeds, exact, rounds):
    """The engines take turns, and are fed the same tokens."""
    opened("netweld", model, threads).close()  # fills the cache
    workers = {engine: opened(engine, model, threads) for engine in _ENGINES}
    turns = [
        feeds[:1],
        *(feeds[n:][:_TOKENS_PER_TURN] for n in range(1, len(feeds), _TOKENS_PER_TURN)),
    ]
    prompts, tokens = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        seconds, logits = defaultdict(list), defaultdict(list)
        for worker in workers.values():
            worker.call(Decoder.start)
        for turn in turns:
            for engine, worker in workers.items():
                time.sleep(_PAUSE * (threads > 1))
                spent, made = worker.call(Decoder.steps, turn)
                seconds[engine] += spent
                logits[engine] += made
        for engine, spent in seconds.items():
            prompts[engine].append(spent[0])
            tokens[engine].append(np.mean(spent[1:]))
    facts = {}
    for engine, worker in workers.items():
        gaps = np.array(logits[engine]) - exact
        facts[engine] = {
            "prompt_seconds": median(prompts[engine]),
            "token_seconds": float(median(tokens[engine])),
            "megabytes": worker.call(Decoder.peak_megabytes),
            "largest_error": float(np.abs(gaps).max()),
            "rms_error": float(np.sqrt(np.mean(gaps**2))),
            "other_tokens": int((np.argmax(logits[engine], 1) != exact.argmax(1)).sum()),
        }
        worker.close()
    return facts


def show(title, facts):
    ours, theirs = (facts[engine] for engine in _ENGINES)
    speeds = (times(theirs[key] / ours[key]) for key in ("token_seconds", "prompt_seconds"))
    print("{}: tokens {}, prompt {}".format(title, *speeds))
    for engine, row in facts.items():
        print(
            f"  {engine:12}{row['token_seconds'] * 1e3:7.2f} ms a token,"
            f" prompt {row['prompt_seconds'] * 1e3:6.0f} ms, {row['megabytes']:5.0f} MB,"
            f" error {row['rms_error']:.2g} rms and {row['largest_error']:.2g} at most,"
            f" {row['other_tokens']} other tokens",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoders", description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--prompt", type=int, default=8, help="its length")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    add_output_option(parser)
    arguments = parser.parse_args()

    prompt = np.random.default_rng(0).integers(100, 10_000, arguments.prompt).tolist()
    for model in arguments.models:
        feeds, exact = reference(model, prompt, arguments.tokens)
        for threads in arguments.threads:
            title = f"{model.stem}, prompt={arguments.prompt}, threads={threads}"
            facts = race(model, threads, feeds, exact, arguments.rounds)
            show(title, facts)
            record(arguments.output, "decoders", title, facts)


if __name__ == "__main__":
    main()
