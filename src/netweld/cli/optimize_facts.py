"""An optimization as plain data, for `--json` and `--report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from netweld.errors import NetweldError
from netweld.pipeline.optimize import Result
from netweld.pipeline.shapes import inference_of
from netweld.rewrite import Applied

# Each fold along a chain inherits all the earlier origins, so listing them all is quadratic.
_MOST_ORIGINS = 100


def optimize_facts(source: Path, result: Result, check: dict[str, str]) -> dict[str, Any]:
    """`check` has a `status` (passed, unchecked or failed) and a `message`."""
    return {"command": "optimize", "model": str(source), "check": check, **rewrite_facts(result)}


def rewrite_facts(result: Result) -> dict[str, Any]:
    return {
        "ops": {"before": dict(result.ops_before), "after": dict(result.ops_after)},
        "rules": dict(result.rule_counts()),
        "rewrites": [_rewrite(applied) for applied in result.applied],
        "declined": [asdict(miss) for miss in result.declined],
        "notes": list(result.notes),
        "shapes": _shapes(result),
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
