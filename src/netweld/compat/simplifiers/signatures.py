"""`onnxsim.simplify` and `onnxslim.slim`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from netweld.compat.simplifiers import peer_options
from netweld.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    import onnx

    from netweld.formats import ModelSource
    from netweld.pipeline.jobs.job import Job
    from netweld.pipeline.optimize import Options, Result

_Shapes = Mapping[Any, Sequence[int | str]]
_Path = str | os.PathLike[str]

# These choose how onnxsim works inside, and leave its result's meaning alone.
_ONNXSIM_WITHOUT_EFFECT = {
    *("import_custom_schemas", "providers", "gemm_fusion_backend", "input_fill"),
    "external_data_threshold",
}
# These are refused only when they are switched on.
_ONNXSIM_SWITCHES = {
    *("extra_optimizers", "custom_rewriter", "function_rewrite_rules", "profile", "ort_profile"),
    *("merge_ort_profile", "certify", "check_hazards", "check_gradients", "range_opt"),
}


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
    initializers_as_constants: bool = True,
    inline_functions: bool = False,
    check_rtol: float | None = None,
    check_atol: float | None = None,
    output_path: _Path | None = None,
    **others: object,
) -> tuple[onnx.ModelProto, bool]:
    """As `onnxsim.simplify`: the optimized model, and False if a check found it to differ.

    Any `check_n` above 0 runs netweld's check. Subgraphs are always optimized. An initializer that
    is also an input stays one, unless `mutable_initializer=False` is passed.
    """
    from netweld.pipeline.jobs.job import Job

    _refuse(
        "simplify",
        custom_lib=custom_lib,
        initializers_as_constants=not initializers_as_constants,
        **{
            name: value if name in _ONNXSIM_SWITCHES else name not in _ONNXSIM_WITHOUT_EFFECT
            for name, value in others.items()
        },
    )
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
            None, passes, tensor_size_threshold, target_opset_version, mutable_initializer is False
        ),
        overwritten_shapes=fixed or {},
        unused_outputs=_listed(unused_output),
        inlines=inline_functions,
        annotates=not skip_shape_inference,
        converts=True,
        samples=input_data or {},
        sample_shapes=test_input_shapes or (input_shapes if dynamic_input_shape else None) or {},
        tolerances=peer_options.tolerances(check_rtol, check_atol),
    )
    result = job.run()
    if mutable_initializer is None:
        _warn_of_overridable(result, "mutable_initializer=False")
    is_right = check_n <= 0 or _passes_check(job, result)
    result = job.finish(result)
    if output_path is not None and is_right:
        result.save(output_path)
    return result.to_proto(), is_right


def slim(
    model: ModelSource | list[ModelSource],
    output_model: _Path | None = None,
    *,
    model_check: bool = False,
    model_check_inputs: Sequence[str] | None = None,
    input_shapes: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    dtype: str | None = None,
    no_shape_infer: bool = False,
    no_constant_folding: bool = False,
    skip_optimizations: Sequence[str] | None = None,
    skip_fusion_patterns: Sequence[str] | None = None,
    size_threshold: int | None = None,
    save_as_external_data: bool = False,
    freeze_initializers: bool = False,
    inspect: bool = False,
    verbose: bool = False,
    **unsupported: object,
) -> onnx.ModelProto | None:
    """As `onnxslim.slim`: the optimized model, or None once it is saved or if its check fails.

    A list of models is only inspected.
    """
    from netweld.pipeline.jobs.job import Job
    from netweld.pipeline.summary.inspection import inspection
    from netweld.shapes import parse_input_shape_flags

    _refuse("slim", **{n: n != "dump_to_disk" or value for n, value in unsupported.items()})
    if isinstance(model, list) or inspect:
        _print(inspection(model if isinstance(model, list) else [model]))
    if isinstance(model, list):
        return None
    files, sample_shapes = peer_options.split_check_inputs(_listed(model_check_inputs))
    passes = [*_listed(skip_optimizations), *_listed(skip_fusion_patterns)]
    passes += ["constant_folding"] * bool(no_constant_folding)
    shapes = parse_input_shape_flags(_listed(input_shapes))
    job = Job(
        model,
        _options(shapes, passes, size_threshold or None, None, freeze_initializers),
        inputs=_listed(inputs),
        outputs=_listed(outputs),
        dtype=dtype or None,
        annotates=not no_shape_infer,
        external_data=save_as_external_data and bool(output_model),
        converts=not output_model or os.fspath(output_model).lower().endswith(".onnx"),
        samples={name: _array(file) for name, file in files},
        sample_shapes=parse_input_shape_flags(sample_shapes),
    )
    result = job.run()
    _warn_of_overridable(result, "freeze_initializers=True")
    if model_check and not _passes_check(job, result):
        return None
    result = job.finish(result)
    if output_model:
        result.save(output_model)
    if output_model or verbose:
        _print(result)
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


def _array(file: str) -> Any:
    import numpy as np

    try:
        return np.load(file)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {file} of model_check_inputs: {error}") from error


def _print(text: object) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(str(text).encode(encoding, "backslashreplace").decode(encoding))


def _passes_check(job: Job, result: Result) -> bool:
    from netweld.pipeline.jobs.checked import verify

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
