"""Writes the tables of docs/operators.md: `python -m netweld.lower.manual docs/operators.md`."""

import sys
from pathlib import Path

import onnx

import netweld.lower.ops  # noqa: F401  (fills the registry)
from netweld.expand import EXPANSIONS
from netweld.lower.nodes.bodies import EXPANDED
from netweld.lower.nodes.registry import LOWERINGS

_HEADING = "## Every op\n"
_SEQUENCE_OPS = (
    "ConcatFromSequence",
    "SplitToSequence",
    *(f"Sequence{end}" for end in ("At", "Construct", "Empty", "Erase", "Insert", "Length", "Map")),
)
_OTHERWISE = {
    "If": "branches are compiled",
    **dict.fromkeys(("Loop", "Scan"), "the body is compiled, if kernels can hold its values"),
    **dict.fromkeys(_SEQUENCE_OPS, "as tensors, with [exceptions](#in-numpy)"),
    **dict.fromkeys(("Constant", "Shape", "Size"), "needs no step"),
}


def native_ops() -> dict[str, str]:
    """Each op that has a kernel, with the uses of it that have none."""
    limits = {name: each.limits for name, each in LOWERINGS.items() if name not in _OTHERWISE}
    expanded = {name: "" for domain, name in EXPANSIONS if not domain and onnx.defs.has(name)}
    return expanded | EXPANDED | limits


def _row(name: str, native: dict[str, str]) -> str:
    runs = "native" if name in native else _OTHERWISE.get(name, "NumPy")
    return f"| {name} | {runs} | {native.get(name, '')} |"


def updated(page: str) -> str:
    """The page with its last section written afresh."""
    native = native_ops()
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    rows = (_row(name, native) for name in sorted(names))
    table = "\n".join(["| Op | Runs | But in NumPy |", "| --- | --- | --- |", *rows])
    return f"{page.partition(_HEADING)[0]}{_HEADING}\n{table}\n"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text()))
