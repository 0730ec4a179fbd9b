"""Score every row of a large .npy array on a Dask cluster.

    pip install "dask[distributed]"
    python examples/score_with_dask.py model.onnx images.npy scores.npy

The model has one input, whose first dim is a dynamic batch. Without --scheduler the cluster is
local. On a real one, every worker needs netweld, and the array at the same path.
"""

import argparse
from pathlib import Path

import numpy as np
from dask.distributed import Client

import netweld


def score(start, session, path, count):
    rows = np.load(path, mmap_mode="r")[start : start + count]
    return session.run(None, {session.get_inputs()[0].name: rows})[0]


def main():
    parser = argparse.ArgumentParser(description="Score a large array on a Dask cluster.")
    parser.add_argument("model", type=Path)
    parser.add_argument("array", type=Path)
    parser.add_argument("scores", type=Path)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--scheduler", help="the address of a running cluster")
    arguments = parser.parse_args()

    # Dask runs one task on each core, so each task takes one thread.
    session = netweld.compile(arguments.model, threads=1)
    path = arguments.array.resolve()
    starts = range(0, len(np.load(path, mmap_mode="r")), arguments.batch)

    local = {} if arguments.scheduler else {"dashboard_address": None}
    with Client(arguments.scheduler, **local) as client:
        # A session pickles as its model and options, so each worker compiles it for its own CPU.
        shared = client.scatter(session, broadcast=True, hash=False)
        batches = client.map(score, starts, session=shared, path=path, count=arguments.batch)
        scores = np.concatenate(client.gather(batches))
    np.save(arguments.scores, scores)
    print(f"{arguments.scores}: {scores.shape}")


if __name__ == "__main__":
    main()
