"""`onnxruntime.InferenceSession`'s signature over `netweld.compile`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import netweld
from netweld.compat.runtime_options import RunOptions, SessionOptions
from netweld.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from netweld.formats import ModelSource
    from netweld.pipeline.source import Source

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

_CPU = "CPUExecutionProvider"
_KEYWORDS_WITHOUT_EFFECT = {"disabled_optimizers", "enable_fallback"}


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes ONNX Runtime's own `SessionOptions` as well as the class of that name here."""

    def __init__(
        self,
        path_or_bytes: "ModelSource",
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: object,
    ) -> None:
        if unknown := keywords.keys() - _KEYWORDS_WITHOUT_EFFECT:
            raise UnsupportedError(
                f"InferenceSession does not support {', '.join(sorted(unknown))}"
            )
        options = sess_options or SessionOptions()
        if not hasattr(options, "intra_op_num_threads"):
            raise InputError(
                f"sess_options must be a SessionOptions, not {type(options).__name__}; "
                "pass providers by keyword"
            )
        if options.enable_profiling:
            raise UnsupportedError("enable_profiling is not supported: use netweld bench --profile")
        self.set_providers(providers, provider_options)

        from netweld.pipeline.compile import compile_model
        from netweld.pipeline.source import snapshot

        self._source, self._options = snapshot(path_or_bytes), options
        self._used_options = _portable(options)
        input_shapes = _overridden_shapes(self._source, self._used_options._fixed_dims)
        threads = options.intra_op_num_threads or None
        self._session = compile_model(self._source, threads, input_shapes)
        if options.optimized_model_filepath:
            netweld.optimize(path_or_bytes, input_shapes).save(options.optimized_model_filepath)

    def __reduce__(self) -> tuple[Any, ...]:
        return InferenceSession, (self._source.portable(), self._used_options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise InputError("the run is stopped, because run_options.terminate is set")
        return self._session.run(output_names, input_feed)

    def get_inputs(self) -> Sequence[Any]:
        return self._session.get_inputs()

    def get_outputs(self) -> Sequence[Any]:
        return self._session.get_outputs()

    def get_overridable_initializers(self) -> Sequence[Any]:
        return self._session.get_overridable_initializers()

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Warns of any provider but the CPU, as ONNX Runtime does of one that it lacks."""
        listed = [providers] if isinstance(providers, str) else providers or ()
        for provider in listed:
            name = provider if isinstance(provider, str) else provider[0]
            if name != _CPU:
                warnings.warn(f"{name} is not available: netweld runs on the CPU", stacklevel=3)

    def get_modelmeta(self) -> ModelMetadata:
        model = self._source.load()
        return ModelMetadata(
            producer_name=model.producer_name or "",
            graph_name=model.graph.name or "",
            domain=model.domain or "",
            description=model.doc_string or "",
            graph_description=model.graph.doc_string or "",
            version=model.model_version or 0,
            custom_metadata_map=dict(model.metadata_props),
        )


def _portable(options: SessionOptions) -> SessionOptions:
    """The options that shape a session. ONNX Runtime's own class does not pickle."""
    copy = SessionOptions(options.intra_op_num_threads)
    for name, size in getattr(options, "_fixed_dims", {}).items():
        copy.add_free_dimension_override_by_name(name, size)
    return copy


def _overridden_shapes(
    source: "Source", sizes: Mapping[str, int]
) -> dict[str, list[int | str]] | None:
    if not sizes:
        return None
    shapes: dict[str, list[int | str]] = {}
    for value in source.load().graph.inputs:
        dims = [dim if isinstance(dim, int) else dim.value or "?" for dim in value.shape or ()]
        if sizes.keys() & dims:
            shapes[str(value.name)] = [sizes.get(str(dim), dim) for dim in dims]
    return shapes
