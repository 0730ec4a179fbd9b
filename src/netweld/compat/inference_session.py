"""`onnxruntime.InferenceSession`'s signature over `netweld.compile`.

Stored pickles name this module.
"""

from __future__ import annotations

import os
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netweld.compat import exceptions
from netweld.compat.environment import CPU
from netweld.compat.runtime_options import RunOptions, SessionOptions
from netweld.compat.session import model_edits
from netweld.compat.session.descriptions import ModelMetadata, NodeArg, metadata_of
from netweld.compat.session.io_binding import IOBinding
from netweld.compat.session.values import OrtValue, unwrapped
from netweld.errors import InputError, ModelError, NetweldError, UnsupportedError
from netweld.pipeline import pickles
from netweld.pipeline.source import Source, snapshot

if TYPE_CHECKING:
    from netweld.formats import ModelSource
    from netweld.runtime.session import Session

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
Names = Sequence[str] | None
Feeds = Mapping[str, Any]

_RESHAPED_SESSIONS = 4


class InferenceSession:
    """Takes ONNX Runtime's own `SessionOptions` as well as the class of that name here.

    Other keywords are ignored, as ONNX Runtime ignores those that it does not know. Those that it
    knows change no answer.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: object,
    ) -> None:
        options = sess_options or SessionOptions()
        if not hasattr(options, "intra_op_num_threads"):
            raise InputError(
                f"sess_options must be a SessionOptions, not {type(options).__name__}; "
                "pass providers by keyword"
            )
        if options.enable_profiling:
            raise UnsupportedError("enable_profiling is not supported: use netweld bench --profile")
        _warn_of_providers(providers)
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        # Libraries read these three under ONNX Runtime's private names.
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = options
        with _load_errors(path_or_bytes):
            source = model_edits.with_given_weights(path_or_bytes, options)
            shapes = model_edits.overridden_shapes(source, options)
            self._compile(source, max(options.intra_op_num_threads, 0) or None, shapes)
        if options.optimized_model_filepath:
            from netweld.pipeline.optimize import Options, optimize_model

            optimize_model(source.load(), Options(shapes)).save(options.optimized_model_filepath)

    def _compile(self, source: Source, threads: int | None, input_shapes: Any) -> None:
        from netweld.pipeline.compile import compile_model

        self._source, self._providers = source, [CPU]
        self._compile_options = {"threads": threads and int(threads), "input_shapes": input_shapes}
        self._session = compile_model(source, threads, input_shapes)
        self._metadata: ModelMetadata | None = None
        inputs = self._session.get_inputs()
        self._required = {x.name for x in inputs if not x.type.startswith("optional")}
        self._scalars = [x.name for x in inputs if x.shape == [] and x.type.startswith("tensor")]
        self._reshaped = lru_cache(_RESHAPED_SESSIONS)(
            partial(_reshaped_session, source, threads, input_shapes)
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._model_path, *pickles.reduced(self._source, **self._compile_options)[1]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._model_path, self._model_bytes = state[0], None
        source, options = pickles.restored(*state[1:])
        self._sess_options = SessionOptions(options["threads"] or 0)
        self._compile(source, **options)

    def run(
        self, output_names: Names, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise exceptions.RunError("the run is stopped, because run_options.terminate is set")
        session, feeds = self._session, _plain(input_feed)
        try:
            # ONNX Runtime does not check the shape of an input that is declared as a scalar.
            if self._scalars and (shapes := self._misdeclared(feeds)):
                session = self._reshaped(shapes)
            return session.run(output_names, feeds)
        except NetweldError as error:
            self._require_inputs(input_feed)
            raise exceptions.RunError(*error.args) from None

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Feeds,
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. No error is ""."""
        self._require_inputs(input_feed)
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, feeds, run_options), ""
            except Exception as error:  # the caller would otherwise wait for ever
                outputs, failure = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, failure)
            except Exception:  # nobody holds the future
                traceback.print_exc()

        _background(os.getpid()).submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(partial(InferenceSession.run, self, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self._session.get_inputs()))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self._session.get_outputs()))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self._session.get_overridable_initializers()))

    def get_modelmeta(self) -> ModelMetadata:
        self._metadata = self._metadata or metadata_of(self._source)
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _warn_of_providers(providers)

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty as profiling is off."""
        return ""

    def _misdeclared(self, feeds: Feeds) -> tuple[tuple[str, tuple[int, ...]], ...]:
        shapes = ((name, np.shape(feeds.get(name, 0))) for name in self._scalars)
        return tuple((name, shape) for name, shape in shapes if shape)

    def _require_inputs(self, feeds: Feeds) -> None:
        if isinstance(feeds, Mapping) and (missing := sorted(self._required - feeds.keys())):
            raise exceptions.MissingInput(f"the inputs {missing} are missing") from None


def _plain(feeds: Feeds) -> Feeds:
    """A feed of None counts as not given, whatever its name."""
    if not isinstance(feeds, Mapping) or all([type(x) is np.ndarray for x in feeds.values()]):  # noqa: C419
        return feeds
    values = zip(feeds, map(unwrapped, feeds.values()), strict=True)
    return {name: value for name, value in values if value is not None}


def _reshaped_session(
    source: Source, threads: int | None, input_shapes: Any, shapes: Sequence[tuple[str, Any]]
) -> Session:
    from netweld.pipeline.compile import compile_model

    return compile_model(model_edits.with_input_shapes(source, dict(shapes)), threads, input_shapes)


@cache
def _background(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    from netweld.runtime.cores import usable_cores

    return ThreadPoolExecutor(usable_cores(), "netweld")


def _warn_of_providers(providers: Providers | None) -> None:
    """As ONNX Runtime does of a provider that it lacks."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU:
            warnings.warn(f"{name} is not available: netweld runs on the CPU", stacklevel=3)


@contextmanager
def _load_errors(model: ModelSource) -> Iterator[None]:
    """Gives a refusal the type that it has in ONNX Runtime."""
    try:
        yield
    except UnsupportedError as error:
        raise exceptions.CannotCompile(*error.args) from None
    except ModelError as error:
        if isinstance(model, str | os.PathLike) and not Path(model).exists():
            raise exceptions.NoSuchFile(*error.args) from None
        try:
            snapshot(model).load()
        except ModelError:
            raise exceptions.InvalidProtobuf(*error.args) from None
        raise exceptions.InvalidGraph(*error.args) from None
