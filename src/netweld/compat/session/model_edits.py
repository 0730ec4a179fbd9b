"""The options and feeds of ONNX Runtime that amount to a different model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netweld.compat.exceptions import InvalidArgument
from netweld.compat.runtime_options import SessionOptions
from netweld.compat.session.values import describe
from netweld.errors import ModelError
from netweld.pipeline.cache import keys
from netweld.pipeline.source import MemorySource, Source, snapshot

if TYPE_CHECKING:
    import onnx

    from netweld.formats import ModelSource

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def with_given_weights(model: ModelSource, options: SessionOptions) -> Source:
    """The model, with the initializers and data files that the options supply."""
    source = snapshot(model)
    # ONNX Runtime's own class has neither attribute, and cannot tell what was added to it.
    arrays, files = getattr(options, "_initializers", {}), getattr(options, "_files", {})
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    folder = None
    with suppress(RuntimeError):
        folder = options.get_session_config_entry(_DATA_FOLDER)
    if not (arrays or files or folder):
        return source

    import onnx
    from google.protobuf.message import DecodeError

    if isinstance(source, MemorySource):
        content = source.content
    else:
        assert path is not None
        content, folder = path.read_bytes(), folder or str(path.parent)
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise ModelError(f"only a whole ONNX model can be given weights: {error}") from error
    for tensor in proto.graph.initializer:
        if tensor.name in arrays:
            _replace(tensor, arrays[tensor.name])
    if folder and not files:
        try:
            onnx.load_external_data_for_model(proto, folder)
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InvalidArgument(f"cannot read the external data in {folder}: {error}") from error
    edited = snapshot(proto)
    assert isinstance(edited, MemorySource)
    digests = {name: snapshot(content).digest for name, content in files.items()}
    return replace(edited, data=files, digest=keys.digest_of(edited.digest, digests))


def _replace(tensor: onnx.TensorProto, array: Any) -> None:
    import onnx

    given = onnx.numpy_helper.from_array(array, tensor.name)
    if (given.data_type, given.dims) != (tensor.data_type, tensor.dims):
        raise InvalidArgument(f"initializer {tensor.name!r} cannot be {describe(array)}")
    tensor.CopyFrom(given)


def with_input_shapes(source: Source, shapes: Mapping[str, tuple[int, ...]]) -> Source:
    """Unlike `input_shapes`, this may change an input's rank."""
    import onnx_ir as ir

    from netweld import formats

    model = source.load()
    for value in model.graph.inputs:
        if value.name in shapes:
            value.shape = ir.Shape(shapes[str(value.name)])
    return snapshot(formats.to_proto(model))


def overridden_shapes(source: Source, options: SessionOptions) -> dict[str, list[int | str]] | None:
    """The `input_shapes` that do what the options' free dimension overrides ask."""
    by_name = getattr(options, "_fixed_dims", {})
    by_denotation = getattr(options, "_denoted_dims", {})
    if not by_name and not by_denotation:
        return None
    shapes: dict[str, list[int | str]] = {}
    for value in source.load().graph.inputs:
        if value.shape is None:
            continue
        dims = [dim if isinstance(dim, int) else dim.value or "?" for dim in value.shape]
        fixed = [
            by_denotation.get((value.shape.get_denotation(axis) or "").lower(), by_name.get(d, d))
            for axis, d in enumerate(dims)
        ]
        if fixed != dims:
            shapes[str(value.name)] = fixed
    return shapes
