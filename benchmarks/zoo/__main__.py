"""Write the zoo and its INDEX.json into a folder. Needs benchmarks/zoo/requirements.txt."""

import argparse
import warnings
from pathlib import Path

from benchmarks.cases import add_to_index
from benchmarks.zoo.catalogue import ZOO

parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--models", nargs="+", choices=ZOO, default=list(ZOO))
arguments = parser.parse_args()

warnings.simplefilter("ignore")
arguments.folder.mkdir(parents=True, exist_ok=True)
for name in arguments.models:
    entry, draft = ZOO[name], arguments.folder / f".{name}.onnx"
    entry.build(draft)
    path = draft.replace(arguments.folder / f"{name}.onnx")
    add_to_index(
        arguments.folder,
        name,
        source=entry.source,
        licence=entry.licence,
        cases=entry.cases,
        dynamic=len(entry.cases) > 1,
    )
    print(f"{name}: {path.stat().st_size / 1e6:.1f} MB", flush=True)
