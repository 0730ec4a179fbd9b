"""One use of the optimizer, with all that the command line and other tools' signatures can ask."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import formats, shapes
from netweld.adapt import cutting, floats
from netweld.check.variants import tag_random_nodes
from netweld.errors import InputError, ModelError, UnsupportedError
from netweld.formats.onnx.write import WANTS_DATA_FILE
from netweld.graph.query import Array
from netweld.pipeline.jobs.halving import halved
from netweld.pipeline.optimize import Options, Result, optimize_model
from netweld.rewrite.engine.prepare import inline_functions
from netweld.shapes.inputs import with_own_dims
from netweld.shapes.notes import annotate

Report = Callable[[str], None]
DTYPES = ("fp16", "fp32")


@dataclass(frozen=True)
class Job:
    source: formats.ModelSource
    options: Options
    overwritten_shapes: shapes.InputShapes = field(default_factory=dict)
    """More `input_shapes`, with onnxsim's meaning."""
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    """With `inputs`, the tensors between which to cut out a part."""
    unused_outputs: Sequence[str] = ()
    inlines: bool = False
    dtype: str | None = None
    keeps_io_types: bool = False
    annotates: bool = False
    external_data: bool = False
    converts: bool = False
    """Whether the result is wanted as ONNX, whatever the source is."""
    samples: Mapping[str, Any] = field(default_factory=dict)
    sample_shapes: shapes.InputShapes = field(default_factory=dict)
    tolerances: tuple[float, float] | None = None
    """Relative and absolute, as `numpy.allclose` takes them, in place of the check's own limit."""

    def __post_init__(self) -> None:
        if self.dtype not in (None, *DTYPES):
            raise InputError(f"dtype is {' or '.join(DTYPES)}, not {self.dtype!r}")

    def load(self) -> tuple[ir.Model, Options]:
        """The original, with the inputs and outputs that were asked for, and the options for it."""
        model, input_shapes = formats.load(self.source), dict(self.options.input_shapes or {})
        if formats.source_format(model) != ".onnx":
            if self.inputs or self.outputs or self.unused_outputs or self.external_data:
                raise UnsupportedError("only an ONNX model can be cut, or get external data")
            if self.dtype and not self.converts:
                raise UnsupportedError("only an ONNX file can be written with another dtype")
        if self.overwritten_shapes:
            input_shapes = with_own_dims(model, self.overwritten_shapes, others=True) | input_shapes
        if self.inputs or self.outputs:
            # The old inputs' shapes tell the sizes at the cut. The new ones' must wait for it.
            old = {"", None, *(value.name for value in model.graph.inputs)}
            shapes.set_input_shapes(model, {n: s for n, s in input_shapes.items() if n in old})
            cutting.cut(model, self.inputs, self.outputs)
            left = {value.name for value in model.graph.inputs}
            input_shapes = {n: s for n, s in input_shapes.items() if n in left or n not in old}
        if self.unused_outputs:
            cutting.drop_outputs(model.graph, self.unused_outputs)
        if self.external_data:
            model.meta[WANTS_DATA_FILE] = True
        tag_random_nodes(model)
        return model, replace(self.options, input_shapes=input_shapes or None)

    def run(self, report: Report = lambda _: None, max_rewrites: int | None = None) -> Result:
        """The rewrites, which keep the answers. `finish` does what comes after their check."""
        model, options = self.load()
        if self.inlines:
            inline_functions(model)
        if self.dtype == "fp32" and formats.source_format(model) == ".onnx":
            floats.widen(model)
        return optimize_model(
            model,
            options,
            max_rewrites=max_rewrites,
            progress=lambda done, known: report(f"Optimizing: node {done:,} of {known:,}"),
        )

    def finish(self, result: Result, report: Report = lambda _: None) -> Result:
        is_onnx = formats.source_format(result.model) == ".onnx"
        if not (self.dtype or self.annotates) or not (is_onnx or self.converts):
            return result
        model, notes = result.as_onnx(), []
        if self.dtype == "fp32" and not is_onnx:
            floats.widen(model)
        if self.dtype == "fp16":
            data = self.given(model), self.wanted_shapes()
            model, note = halved(model, *data, keeps_io_types=self.keeps_io_types, report=report)
            notes.append(note)
        if self.annotates:
            try:
                annotate(model, shapes.infer(model), keeps_output_names=True)
            except ModelError as error:
                notes.append(f"No shapes are noted, since they contradict each other: {error}")
        return result.with_model(model, notes)

    def given(self, model: ir.Model) -> dict[str, Array]:
        """The check's data. A list has the type of its input."""
        types = {value.name: value.dtype.numpy() for value in model.graph.inputs if value.dtype}
        return {
            name: np.asarray(data, types.get(name) if isinstance(data, list | tuple) else None)
            for name, data in self.samples.items()
        }

    def wanted_shapes(self) -> dict[str, list[int]]:
        if not self.sample_shapes:
            return {}
        model, options = self.load()
        shapes.set_input_shapes(model, options.input_shapes)
        shapes.set_input_shapes(model, with_own_dims(model, self.sample_shapes, others=False))
        return {
            str(value.name): list(value.shape.numpy())
            for value in model.graph.inputs
            if value.shape is not None and value.shape.is_static()
        }
