"""Optimizing with a check of the result, and finding the rewrite to blame when it fails."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from netweld import formats, shapes
from netweld.check.comparison import Comparison, Verdict
from netweld.check.variants import tag_random_nodes
from netweld.errors import InputError, UnsupportedError
from netweld.formats.onnx.write import WANTS_DATA_FILE
from netweld.graph.names import defined_values
from netweld.graph.query import Array
from netweld.pipeline.optimize import Options, Result, optimize_model
from netweld.rewrite.interface import freeze_overridable

Report = Callable[[str], None]


@dataclass(frozen=True)
class Job:
    source: formats.ModelSource
    options: Options
    outputs: Sequence[str] = ()
    """The values to return instead of the model's outputs."""
    unused_outputs: Sequence[str] = ()
    external_data: bool = False
    converts: bool = False
    """Whether the result is wanted as ONNX, whatever the source is."""
    samples: Mapping[str, Array] = field(default_factory=dict)
    sample_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)

    def load(self) -> ir.Model:
        """The original, with the outputs that were asked for."""
        model = formats.load(self.source)
        if self.outputs or self.unused_outputs or self.external_data:
            if formats.source_format(model) != ".onnx":
                raise UnsupportedError("only an ONNX model can get other outputs or external data")
            _select_outputs(model.graph, self.outputs, self.unused_outputs)
            model.meta[WANTS_DATA_FILE] = self.external_data
        tag_random_nodes(model)
        return model

    def run(self, report: Report = lambda _: None, max_rewrites: int | None = None) -> Result:
        return optimize_model(
            self.load(),
            self.options,
            max_rewrites=max_rewrites,
            progress=lambda done, known: report(f"Optimizing: node {done:,} of {known:,}"),
        )


def verify(job: Job, result: Result, report: Report = lambda _: None) -> Verdict:
    """Compares the result with the original. A failure's message names the guilty rewrite."""
    report("Checking the result")
    original = job.load()
    if job.options.freeze_initializers:
        freeze_overridable(original)
    if job.options.input_shapes:
        shapes.set_input_shapes(original, job.options.input_shapes)
    # The installed runtime may be older than the opset that was asked for.
    upgrades = job.options.opset is not None

    with Comparison(original, job.samples, _sample_shapes(job)) as comparison:

        def judge(candidate: Result) -> Verdict:
            model = candidate.as_onnx() if job.converts else candidate.model
            return comparison.judge(model, may_not_load=upgrades)

        def fails_after(count: int) -> bool:
            report(f"The check failed; trying the first {count:,} of {total:,} rewrites")
            return judge(job.run(max_rewrites=count)).status == "failed"

        verdict, total = judge(result), len(result.applied)
        if verdict.status != "failed":
            return verdict
        count = bisect.bisect_left(range(total), True, key=fails_after)
    return Verdict("failed", f"{verdict.message}. {_blame(job, result, count)}")


def _blame(job: Job, result: Result, count: int) -> str:
    if count:
        guilty = result.applied[count - 1]
        return (
            f"The rule {guilty.rule} causes it, at {guilty.node} (rewrite {count} of "
            f"{len(result.applied)}); --skip {guilty.rule} leaves it out"
        )
    if job.converts and formats.source_format(result.model) != ".onnx":
        return "The conversion to ONNX causes it"
    if job.options.opset is not None:
        return f"The upgrade to opset {job.options.opset} causes it"
    return "It differs before any rule is applied"


def _sample_shapes(job: Job) -> dict[str, list[int]]:
    if not job.sample_shapes:
        return {}
    model = job.load()
    shapes.set_input_shapes(model, job.sample_shapes)
    return {
        str(value.name): list(value.shape.numpy())
        for value in model.graph.inputs
        if value.shape is not None and value.shape.is_static()
    }


def _select_outputs(graph: ir.Graph, wanted: Sequence[str], unused: Sequence[str]) -> None:
    values = {value.name: value for value in defined_values(graph)}
    for name in wanted:
        if name not in values:
            raise InputError(f"the model has no tensor {name!r} to make an output of")
    outputs = [values[name] for name in wanted] or list(graph.outputs)
    names = [value.name for value in outputs]
    for name in unused:
        if name not in names:
            raise InputError(f"the model has no output {name!r}; it has {names}")
    kept = [value for value in outputs if value.name not in unused]
    if not kept:
        raise InputError("no output would be left")
    graph.outputs[:] = kept
