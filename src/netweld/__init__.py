"""A neural-network optimizer and CPU compiler."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netweld.errors import NetweldError
from netweld.process import forks as _forks  # noqa: F401 (it must precede every lazy import)
from netweld.process.garbage import collected_rarely
from netweld.process.imports import import_onnx_ir

if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    import onnx

    from netweld.formats import ModelSource
    from netweld.pipeline.optimize import OptimizedModel
    from netweld.runtime.session import Session
    from netweld.shapes import InputShapes

__all__ = ["NetweldError", "compile", "infer_shapes", "optimize"]


def optimize(
    model: ModelSource,
    input_shapes: InputShapes | None = None,
    skip: Iterable[str] = (),
    *,
    opset: int | None = None,
    fold_limit: int = 16384,
    freeze_initializers: bool = False,
) -> OptimizedModel:
    """A smaller model that gives the same answers, to `save`, `to_proto` or print.

    `model` is a path, bytes or an `onnx.ModelProto`, and is never changed. `input_shapes` fixes or
    renames input dims, and `skip` names rules to leave out. `opset` upgrades the model first.
    One constant fold adds at most `fold_limit` bytes. `freeze_initializers` treats initializers
    that are also inputs as constants.
    """
    with collected_rarely():
        import_onnx_ir()
        from netweld.pipeline import optimize as pipeline

        rules = pipeline.rule_names(skip)
        options = pipeline.Options(input_shapes, rules, opset, fold_limit, freeze_initializers)
        return pipeline.OptimizedModel(pipeline.optimize(model, options))


def infer_shapes(model: ModelSource, input_shapes: InputShapes | None = None) -> onnx.ModelProto:
    """A copy of the model whose `value_info` and outputs give each dim as a number or a formula.

    A formula is a Python expression over the names of the input dims. `input_shapes` fixes or
    renames those first. A contradiction raises a `NetweldError` that names the node.
    """
    with collected_rarely():
        import_onnx_ir()
        from netweld.pipeline import shapes as pipeline

        return pipeline.infer_shapes(model, input_shapes).to_proto()


def compile(
    model: ModelSource,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    isa: str | None = None,
    winograd: bool = True,
    *,
    tune: bool = False,
) -> Session:
    """Kernels made for this model, behind the `run` of an ONNX Runtime session.

    `threads=None` means the cores this process may use. `input_shapes` fixes dims that would
    otherwise be bound at each run. `isa` is "avx512", "avx2", "neon" or "generic", perhaps with a
    feature ("avx512+amx", "avx512+vnni", "avx2+vnni", "neon+dot"); by default the host's best.
    `winograd=False` keeps every sum of products plain: slower, and closer in rounding.
    `tune=True` times several kernels for each layer, once on each machine, and keeps the fastest.
    """
    from netweld.pipeline.compile import compile_model

    return compile_model(model, threads, input_shapes, isa, winograd, tune=tune)


def _unpickle(version: int, state: dict[str, Any]) -> Session:
    """Stored pickles call this by name: it never moves, and reads every earlier version."""
    from netweld.pipeline import pickles
    from netweld.pipeline.compile import compile_model

    source, options = pickles.restored(version, state)
    return compile_model(source, **options)
