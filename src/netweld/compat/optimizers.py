"""`onnxsim.simplify` and `onnxslim.slim`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from netweld.compat import peer_options
from netweld.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    import onnx

    from netweld.formats import ModelSource
    from netweld.pipeline.checked import Job
    from netweld.pipeline.optimize import Options, Result

_Shapes = Mapping[Any, Sequence[int | str]]


def simplify(
    model: ModelSource,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: _Shapes | None = None,
    test_input_shapes: _Shapes | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = True,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str | None = None,
    mutable_initializer: bool | None = None,
    *,
    input_shapes: _Shapes | None = None,
    target_opset_version: int | str | None = None,
    **unsupported: object,
) -> tuple[onnx.ModelProto, bool]:
    """As `onnxsim.simplify`: the optimized model, and False if a check found it to differ.

    Any `check_n` above 0 runs netweld's check. Subgraphs are always optimized. An initializer that
    is also an input stays one, unless `mutable_initializer=False` is passed.
    """
    from netweld.pipeline.checked import Job

    _refuse("simplify", skip_shape_inference=skip_shape_inference, custom_lib=custom_lib)
    _refuse("simplify", **dict.fromkeys(unsupported, True))
    passes = [
        *_listed(skipped_optimizers),
        *(() if perform_optimization else peer_options.ALL_BUT_FOLDING),
        *["fuse_bn_into_conv"] * bool(skip_fuse_bn),
        *["constant_folding"] * bool(skip_constant_folding),
    ]
    # The old `input_shapes` fixed the inputs, unless they were declared dynamic.
    fixed = overwrite_input_shapes or (None if dynamic_input_shape else input_shapes)
    job = Job(
        model,
        _options(
            fixed, passes, tensor_size_threshold, target_opset_version, mutable_initializer is False
        ),
        unused_outputs=_listed(unused_output),
        converts=True,
        samples=_arrays(input_data or {}),
        sample_shapes=test_input_shapes or (input_shapes if dynamic_input_shape else None) or {},
    )
    result = job.run()
    if mutable_initializer is None:
        _warn_of_overridable(result, "mutable_initializer=False")
    return result.to_proto(), check_n <= 0 or _passes_check(job, result)


def slim(
    model: ModelSource,
    output_model: str | os.PathLike[str] | None = None,
    *,
    model_check: bool = False,
    model_check_inputs: Sequence[str] | None = None,
    input_shapes: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    skip_optimizations: Sequence[str] | None = None,
    skip_fusion_patterns: Sequence[str] | None = None,
    size_threshold: int | None = None,
    save_as_external_data: bool = False,
    freeze_initializers: bool = False,
    verbose: bool = False,
    **unsupported: object,
) -> onnx.ModelProto | None:
    """As `onnxslim.slim`: the optimized model, or None once it is saved or if its check fails."""
    import numpy as np

    from netweld.pipeline.checked import Job
    from netweld.shapes import parse_input_shape_flags

    known_switches = ("no_shape_infer", "inputs", "dtype", "inspect", "dump_to_disk")
    _refuse("slim", **{n: n not in known_switches or value for n, value in unsupported.items()})
    peer_options.refuse_output_types(_listed(outputs))
    files, sample_shapes = peer_options.split_check_inputs(_listed(model_check_inputs))
    try:
        samples = {name: np.load(file) for name, file in (f.rsplit("=", 1) for f in files)}
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read model_check_inputs {files}: {error}") from error
    passes = [*_listed(skip_optimizations), *_listed(skip_fusion_patterns)]
    shapes = parse_input_shape_flags(_listed(input_shapes))
    job = Job(
        model,
        _options(shapes, passes, size_threshold or None, None, freeze_initializers),
        outputs=_listed(outputs),
        external_data=save_as_external_data,
        converts=not output_model or os.fspath(output_model).lower().endswith(".onnx"),
        samples=samples,
        sample_shapes=parse_input_shape_flags(sample_shapes),
    )
    result = job.run()
    _warn_of_overridable(result, "freeze_initializers=True")
    if model_check and not _passes_check(job, result):
        return None
    if output_model:
        result.save(output_model)
    if output_model or verbose:
        print(result)
    return None if output_model else result.to_proto()


def _options(
    input_shapes: _Shapes | None,
    passes: Sequence[str],
    fold_limit: int | str | None,
    opset: int | str | None,
    freeze: bool,
) -> Options:
    from netweld.pipeline.optimize import Options
    from netweld.rewrite import DEFAULT_FOLD_LIMIT

    return Options(
        input_shapes=input_shapes or None,
        skip=peer_options.rules_to_skip(passes),
        opset=peer_options.opset_number(opset),
        fold_limit=DEFAULT_FOLD_LIMIT
        if fold_limit is None
        else peer_options.byte_count(fold_limit),
        freeze_initializers=freeze,
    )


def _refuse(function: str, **requested: object) -> None:
    for name, value in requested.items():
        if value:
            raise UnsupportedError(f"netweld.compat.{function} does not support {name!r}")


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _arrays(data: Mapping[str, Any]) -> dict[str, Any]:
    import numpy as np

    return {name: np.asarray(value) for name, value in data.items()}


def _passes_check(job: Job, result: Result) -> bool:
    from netweld.pipeline.checked import verify

    verdict = verify(job, result)
    if verdict.status != "passed":
        lead = "the check failed" if verdict.status == "failed" else "the result is unchecked"
        warnings.warn(f"{lead}: {verdict.message}", stacklevel=3)
    return verdict.status != "failed"


def _warn_of_overridable(result: Result, remedy: str) -> None:
    if result.overridable:
        warnings.warn(
            f"{len(result.overridable)} initializers are also inputs, so a caller may override "
            f"them and they were not folded; pass {remedy} to fold them",
            stacklevel=3,
        )
