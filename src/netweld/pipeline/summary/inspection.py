"""Models side by side: their inputs, outputs, ops and costs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from netweld import formats
from netweld.pipeline.optimize import count_ops
from netweld.pipeline.summary.costs import Costs, costs_of
from netweld.pipeline.summary.table import table
from netweld.shapes.inputs import shapes_text


def inspection(sources: Sequence[formats.ModelSource]) -> str:
    columns = [_facts(source, formats.load(source)) for source in sources]
    sections = [
        [(label, *(column[part].get(label, "") for column in columns)) for label in labels]
        for part in range(len(columns[0]) if columns else 0)
        if (labels := dict.fromkeys(label for column in columns for label in column[part]))
    ]
    return table([row for section in sections for row in section]) if sections else ""


def file_bytes(path: str | os.PathLike[str], model: ir.Model) -> int:
    """With the data files that the model was read from."""
    return sum(file.stat().st_size for file in {Path(path), *formats.source_files(model)})


def cost_rows(stages: Mapping[str, Mapping[str, Any]]) -> tuple[list[tuple[str, ...]], str]:
    """Rows with a cell for each stage's `file_bytes` and `Costs`, and a note on the FLOPs."""
    columns, costs = [], Costs(0)
    for stage in stages.values():
        costs = Costs(**{key: value for key, value in stage.items() if key != "file_bytes"})
        columns.append(_cost_cells(stage["file_bytes"], costs))
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    return rows, f"The FLOPs are for {shapes_text(costs.shapes)}." if costs.shapes else ""


def _cost_cells(size: int | None, costs: Costs) -> dict[str, str]:
    flops = "unknown" if costs.flops is None else _amount(costs.flops, "")
    return {
        "File size": "" if size is None else _amount(size, "B"),
        "Parameters": f"{costs.parameters:,}",
        "FLOPs": flops if costs.is_complete or costs.flops is None else f"at least {flops}",
    }


def _amount(count: int, unit: str) -> str:
    prefixes = ("", "k", "M", "G", "T")
    power = min((len(str(count)) - 1) // 3, len(prefixes) - 1)
    number = f"{count / 1000**power:.2f}" if power else str(count)
    return f"{number} {prefixes[power]}{unit}".strip()


def _facts(source: formats.ModelSource, model: ir.Model) -> list[dict[str, Any]]:
    path = source if isinstance(source, str | os.PathLike) else None
    graph, ops, costs = model.graph, count_ops(model), costs_of(model)
    head = {"Model": Path(path).name if path else graph.name or ""}
    if formats.source_format(model) == ".onnx":
        head["IR version"] = str(model.ir_version)
        head |= {f"Opset {domain}".strip(): str(n) for domain, n in model.opset_imports.items()}
    return [
        head,
        {f"Input {v.name}": _declared(v) for v in graph.inputs if not v.is_initializer()},
        {f"Output {value.name}": _declared(value) for value in graph.outputs},
        dict(sorted(ops.items())),
        {"Total": ops.total()} | _cost_cells(file_bytes(path, model) if path else None, costs),
        {"FLOPs are for": shapes_text(costs.shapes or {})},
    ]


def _declared(value: ir.Value) -> str:
    kind = "float32" if value.dtype == ir.DataType.FLOAT else str(value.dtype or "?").lower()
    return f"{kind} {'?' if value.shape is None else value.shape}"
