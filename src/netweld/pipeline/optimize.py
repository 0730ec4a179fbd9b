"""Load a model, rewrite it, and hand back the result with an account of what happened."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import onnx
import onnx_ir as ir

from netweld import formats, shapes
from netweld.errors import InputError
from netweld.formats.tflite.records import file_record, is_flatbuffer_graph
from netweld.graph.query import all_graphs, is_op
from netweld.pipeline.summary.table import table
from netweld.rewrite import DEFAULT_FOLD_LIMIT, Applied, NearMiss, rewrite
from netweld.rewrite.circle2circle import CIRCLE_ONLY
from netweld.rewrite.engine.driver import Progress
from netweld.rewrite.engine.interface import (
    freeze_overridable,
    mentioned_values_pinned,
    overridable_initializers,
    refresh_notes,
)
from netweld.rewrite.opsets.upgrade import upgrade_opset


@dataclass(frozen=True)
class Options:
    input_shapes: shapes.InputShapes | None = None
    skip: tuple[str, ...] = ()
    opset: int | None = None
    fold_limit: int = DEFAULT_FOLD_LIMIT
    freeze_initializers: bool = False
    requested: tuple[str, ...] = ()
    """Rules to run although they act only on request."""

    def __post_init__(self) -> None:
        if not isinstance(self.fold_limit, int) or self.fold_limit < 0:
            raise InputError(f"the fold limit is a number of bytes, not {self.fold_limit!r}")


@dataclass(frozen=True, repr=False)
class Result:
    """A rewritten graph, with an account of what changed."""

    model: ir.Model
    options: Options
    ops_before: Counter[str]
    ops_after: Counter[str]
    """Nodes in subgraphs and functions count; Constant nodes do not."""
    applied: list[Applied]
    declined: list[NearMiss]
    overridable: list[str]
    """Initializers that are also graph inputs, and so were not treated as constants."""
    notes: list[str]

    def save(self, path: str | os.PathLike[str]) -> None:
        suffix = formats.format_for(path, formats.source_format(self.model))
        converted = {".onnx": self.as_onnx, ".tflite": self._as_tflite}.get(suffix)
        formats.save(converted() if converted else self.model, path)

    @property
    def made_circle_ops(self) -> bool:
        return any(entry.rule in CIRCLE_ONLY for entry in self.applied)

    def _as_tflite(self) -> ir.Model:
        if not self.made_circle_ops:
            return self.model
        options = replace(self.options, skip=self.options.skip + CIRCLE_ONLY)
        return optimize(file_record(self.model).content, options).model

    def to_proto(self) -> onnx.ModelProto:
        return formats.to_proto(self.as_onnx())

    def as_onnx(self) -> ir.Model:
        if formats.source_format(self.model) == ".onnx":
            return self.model
        from netweld import convert

        options = Options(None, self.options.skip, self.options.opset, self.options.fold_limit)
        return optimize_model(convert.to_onnx(self.model), options).model

    def with_model(self, model: ir.Model, notes: list[str]) -> "Result":
        """After a further change. A converted model keeps the counts of its own format."""
        is_alike = formats.source_format(model) == formats.source_format(self.model)
        after = count_ops(model) if is_alike else self.ops_after
        return replace(self, model=model, ops_after=after, notes=self.notes + notes)

    def rule_counts(self) -> Counter[str]:
        return Counter(entry.rule for entry in self.applied)

    def op_rows(self) -> list[tuple[str, int, int]]:
        """Each op with its count before and after, the largest saving first."""
        ops = self.ops_before | self.ops_after
        rows = [(op, self.ops_before[op], self.ops_after[op]) for op in ops]
        return sorted(rows, key=lambda row: (row[2] - row[1], row[0]))

    def __str__(self) -> str:
        total = ("Total", self.ops_before.total(), self.ops_after.total())
        parts = [table([("Op", "Before", "After"), *self.op_rows(), total])]
        if self.applied:
            parts.append(table([("Rule", "Applied"), *self.rule_counts().most_common()]))
        if self.overridable:
            parts.append(
                f"Initializers that are also inputs stay, as a caller may override them: "
                f"{len(self.overridable)}.\nTo fold them, pass --freeze-initializers "
                "(freeze_initializers=True)."
            )
        return "\n\n".join(parts + self.notes)


class OptimizedModel:
    """Made by `netweld.optimize`. Printing it shows what changed, by op and by rule."""

    def __init__(self, result: Result) -> None:
        self._result = result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all. The suffix picks the format."""
        self._result.save(path)

    def to_proto(self) -> onnx.ModelProto:
        """The model as ONNX, holding all of its weights."""
        return self._result.to_proto()

    def __repr__(self) -> str:
        before, after = self._result.ops_before.total(), self._result.ops_after.total()
        return f"<optimized model: {before} -> {after} nodes>"

    def __str__(self) -> str:
        return str(self._result)


def optimize(
    source: formats.ModelSource,
    options: Options,
    *,
    max_rewrites: int | None = None,
    progress: Progress | None = None,
) -> Result:
    model = formats.load(source)
    return optimize_model(model, options, max_rewrites=max_rewrites, progress=progress)


def optimize_model(
    model: ir.Model,
    options: Options,
    *,
    max_rewrites: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Changes `model`. With `max_rewrites=0`, only what the options ask for happens to it."""
    is_onnx = formats.source_format(model) == ".onnx"
    before = count_ops(model)
    if options.freeze_initializers:
        freeze_overridable(model)
    if options.input_shapes:
        shapes.set_input_shapes(model, options.input_shapes)
    if options.opset is not None and is_onnx:
        upgrade_opset(model, options.opset)
    with mentioned_values_pinned(model):
        log = rewrite(
            model,
            skip=options.skip,
            requested=options.requested,
            fold_limit=options.fold_limit,
            max_rewrites=max_rewrites,
            progress=progress,
        )
    if is_onnx:
        refresh_notes(model, log.facts, inputs_changed=bool(options.input_shapes))
    overridable = [value.name or "" for value in overridable_initializers(model)]
    after = count_ops(model)
    return Result(model, options, before, after, log.applied, log.declined, overridable, log.notes)


def rule_names(skip: str | Iterable[str]) -> tuple[str, ...]:
    """One name is as good as a list of them."""
    is_one = isinstance(skip, str) or not isinstance(skip, Iterable | None)
    return tuple(map(str, [skip] if is_one else skip or ()))


def count_ops(model: ir.Model) -> Counter[str]:
    graphs = file_record(model).graphs if is_flatbuffer_graph(model) else all_graphs(model)
    nodes = (node for graph in graphs for node in graph)
    return Counter(
        node.op_type if node.domain in ("", "tflite") else f"{node.domain}.{node.op_type}"
        for node in nodes
        if not is_op(node, "Constant")
    )
