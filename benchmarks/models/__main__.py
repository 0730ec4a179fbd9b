"""Write our own models and their INDEX.json into a folder."""

import argparse
from pathlib import Path

import onnx

from benchmarks.cases import add_to_index
from benchmarks.models import STYLES, build

parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--models", nargs="+", choices=STYLES, default=list(STYLES))
parser.add_argument("--small", action="store_true", help="the size that the tests use")
arguments = parser.parse_args()

arguments.folder.mkdir(parents=True, exist_ok=True)
for name in arguments.models:
    model, cases = build(name, arguments.small)
    onnx.save(model, arguments.folder / f"{name}.onnx")
    add_to_index(arguments.folder, name, source="benchmarks.models", licence="own", cases=cases)
    print(f"{name}: {len(model.graph.node)} nodes, {model.ByteSize() / 1e6:.1f} MB")
