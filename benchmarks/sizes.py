"""What a size not seen before costs, and what a call costs when there is little to compute."""

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime

import netweld
from benchmarks.results import add_output_option, record, times

_CALLS_PER_ROUND = 300
_ONE_NODE = (
    '<ir_version: 9, opset_import: ["": 18]> g (float[n,8] x) => (float[n,8] y) {y = Relu(x)}'
)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def sentence(length):
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {name: np.ones((1, length), np.int64) for name in names}


SERIES = {
    "minilm_l6": [sentence(length) for length in range(4, 45)],
    "shufflenet_v2_x1_0_dyn": [{"input": noise(1, 3, 48, width)} for width in range(48, 320, 7)],
    "unet_dyn": [{"input": noise(1, 3, 64, width)} for width in range(64, 320, 8)],
}


def seconds(session, feeds, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        session.run(None, feeds)
    return time.perf_counter() - start


def new_size_over_repeat(path, series):
    session = netweld.compile(path, 1)
    first, *rest = (series[n] for n in np.random.default_rng(0).permutation(len(series)))
    session.run(None, first)
    return median(seconds(session, feeds) / seconds(session, feeds) for feeds in rest)


def speed_of_calls(model, feeds, rounds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, peer = netweld.compile(model, 1), onnxruntime.InferenceSession(model, options)
    return median(
        seconds(peer, feeds, _CALLS_PER_ROUND) / seconds(ours, feeds, _CALLS_PER_ROUND)
        for _ in range(rounds)
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizes", description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--rounds", type=int, default=21)
    add_output_option(parser)
    arguments = parser.parse_args()

    chunk = {"input": noise(1, 576), "state": noise(2, 1, 128), "sr": np.array(16_000)}
    calls = {
        "One Relu": (onnx.parser.parse_model(_ONE_NODE).SerializeToString(), {"x": noise(1, 8)}),
        "silero_vad, one chunk": (str(arguments.zoo / "silero_vad.onnx"), chunk),
    }
    ratios = {
        f"{name}: time at a new size over a repeat of it": new_size_over_repeat(
            arguments.zoo / f"{name}.onnx", series
        )
        for name, series in SERIES.items()
    }
    for name, call in calls.items():
        ratios[f"{name}: speed over ONNX Runtime"] = speed_of_calls(*call, arguments.rounds)
    for title, ratio in ratios.items():
        print(f"{title}: {times(ratio)}")
        record(arguments.output, "sizes", title, ratio)


if __name__ == "__main__":
    main()
