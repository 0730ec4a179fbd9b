"""An optimization as plain data, for `--json` and `--report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx_ir as ir

from netweld.cli.terminal import printable
from netweld.errors import NetweldError
from netweld.formats.onnx.write import needs_data_file
from netweld.pipeline.optimize import Result
from netweld.pipeline.shapes import inference_of
from netweld.pipeline.summary.costs import costs_of
from netweld.pipeline.summary.inspection import cost_rows, file_bytes
from netweld.pipeline.summary.table import table
from netweld.rewrite import Applied

# Each fold along a chain inherits all the earlier origins, so listing them all is quadratic.
_MOST_ORIGINS = 100


def optimize_facts(source: Path, result: Result) -> dict[str, Any]:
    return {"command": "optimize", "model": str(source), **rewrite_facts(result)}


def original_costs(source: Path, model: ir.Model) -> dict[str, Any]:
    return {"file_bytes": file_bytes(source, model), **asdict(costs_of(model))}


def result_costs(result: Result, written: Path | None) -> dict[str, Any]:
    size = None
    if written is not None:
        data = written.with_name(f"{written.name}.data")
        has_data = needs_data_file(result.model) and data.exists()
        size = sum(file.stat().st_size for file in (written, *[data] * has_data))
    return {"file_bytes": size, **asdict(costs_of(result.model))}


def cost_table(costs: dict[str, Any]) -> str:
    rows, note = cost_rows(costs)
    return "\n".join([table([("", "Before", "After"), *rows]), printable(note)]).rstrip()


def rewrite_facts(result: Result) -> dict[str, Any]:
    """This uses up the result's model."""
    return {
        "ops": {"before": dict(result.ops_before), "after": dict(result.ops_after)},
        "rules": dict(result.rule_counts()),
        "rewrites": [_rewrite(applied) for applied in result.applied],
        "declined": [asdict(miss) for miss in result.declined],
        "notes": list(result.notes),
        "shapes": _shapes(result),
        "obstacles": _obstacles(result),
    }


def _rewrite(applied: Applied) -> dict[str, Any]:
    origins = applied.origins
    return {
        "rule": applied.rule,
        "removed_ops": list(applied.removed_ops),
        "added_ops": list(applied.added_ops),
        "origins": list(origins[:_MOST_ORIGINS]),
        "has_more_origins": len(origins) > _MOST_ORIGINS,
    }


def _shapes(result: Result) -> dict[str, Any]:
    try:
        inference = inference_of(result.model)
    except NetweldError as error:  # a model can be optimized without its shapes being known
        return {"tensors": [], "constraints": [], "error": str(error)}
    return {
        "tensors": [asdict(row) for row in inference.rows()],
        "constraints": [str(constraint) for constraint in inference.shapes.constraints],
        "error": None,
    }


def _obstacles(result: Result) -> dict[str, Any]:
    """It takes the compiler, short of generating code."""
    try:
        from netweld.pipeline.export import obstacles
    except ImportError as error:  # llvmlite has no wheel for every system
        return {"numpy_ops": {}, "export": f"the compiler is not installed: {error}"}
    numpy_ops, refusal = obstacles(result.model)
    return {"numpy_ops": numpy_ops, "export": refusal}
