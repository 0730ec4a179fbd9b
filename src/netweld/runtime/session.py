"""`Session`: a compiled model, as users hold it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from netweld.errors import InputError, NetweldError
from netweld.program.program import HostStep, Signature, Step
from netweld.runtime.executable import Executable, Observer
from netweld.runtime.feeds import check_names, meets_assumptions, take_feeds
from netweld.runtime.recent import Recent

_VARIANTS, _CHECKED_SIZES = 8, 256


@dataclass(frozen=True)
class Variant:
    """How a compilation differs from the first: initializers that are fed, and sizes made fixed."""

    overridden: tuple[str, ...] = ()
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()


class Builder(Protocol):
    """Pickles by model and options."""

    def build(self, variant: Variant) -> Executable: ...


@dataclass(frozen=True)
class Summary:
    op_counts: dict[str, int]
    numpy_ops: dict[str, int]
    weight_bytes: int
    kernels_compiled: int


@dataclass(frozen=True)
class StepProfile:
    op: str
    algorithm: str
    origins: tuple[str, ...]
    seconds: float
    flops: int


class Session:
    """Made by `netweld.compile`. Any number of threads may run it at once."""

    def __init__(self, builder: Builder, main: Executable | None = None) -> None:
        self._builder: Builder | None = builder
        self._main: Executable | None = main or builder.build(Variant())
        self._program, self._weight_bytes = self._main.program, self._main.weights.nbytes
        self._kernels = set(self._main.symbols)
        self._variants: Recent[Variant, Executable] = Recent(_VARIANTS)
        self._checked: Recent[tuple[object, ...], bool] = Recent(_CHECKED_SIZES)
        self._output_numbers = {s.name: n for n, s in enumerate(self._program.output_signatures)}

    @property
    def summary(self) -> Summary:
        counts = dict(self._program.op_counts), dict(self._program.numpy_ops)
        return Summary(*counts, self._weight_bytes, len(self._kernels))

    def get_inputs(self) -> list[Signature]:
        return list(self._program.input_signatures)

    def get_outputs(self) -> list[Signature]:
        return list(self._program.output_signatures)

    def get_overridable_initializers(self) -> list[Signature]:
        return list(self._program.overridable)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them for None. The arrays are the caller's."""
        if isinstance(output_names, str | Mapping):
            raise InputError("the first argument of run is a list of output names, or None")
        for name in output_names or ():
            if name not in self._output_numbers:
                listed = ", ".join(map(repr, self._output_numbers))
                raise InputError(f"the model has no output {name!r}; its outputs are {listed}")
        results = self._run(input_feed, None)
        return [results[self._output_numbers[n]] for n in output_names] if output_names else results

    def profile(self, input_feed: Mapping[str, Any], repeats: int = 10) -> list[StepProfile]:
        """Each step with its median time."""
        seen: dict[int, tuple[Step | HostStep, list[float], int]] = {}

        def observe(step: Step | HostStep, seconds: float, flops: int) -> None:
            seen.setdefault(id(step), (step, [], flops))[1].append(seconds)

        for _ in range(repeats):
            self._run(input_feed, observe)
        return [
            StepProfile(
                step.op,
                step.algorithm if isinstance(step, Step) else "numpy",
                step.origins,
                statistics.median(times),
                flops,
            )
            for step, times, flops in seen.values()
        ]

    def close(self) -> None:
        """Free the weights, the arenas and the code, once the runs under way have ended."""
        self._main = self._builder = None
        self._variants = Recent(_VARIANTS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["Session"], tuple[Builder]]:
        return Session, (self._opened()[0],)

    def _opened(self) -> tuple[Builder, Executable]:
        builder, main = self._builder, self._main
        if builder is None or main is None:
            raise NetweldError("the session is closed")
        return builder, main

    def _executable(self, variant: Variant) -> Executable:
        builder, main = self._opened()
        if not variant.overridden and not variant.shapes:
            return main
        executable = self._variants.get(variant) or self._variants.add(
            variant, builder.build(variant)
        )
        self._kernels.update(executable.symbols)
        return executable

    def _run(self, feeds: Mapping[str, Any], observe: Observer | None) -> list[Any]:
        if not isinstance(feeds, Mapping):
            raise InputError("feeds must map input names to arrays, as {'input': x}")
        check_names(self._program, feeds)
        overridden = tuple(s.name for s in self._program.overridable if s.name in feeds)
        try:
            executable = self._executable(Variant(overridden))
            program = executable.program
            arrays, sizes = take_feeds(program, feeds)
            key = (overridden, *sizes.values())
            if not (
                self._checked.get(key) or self._checked.add(key, meets_assumptions(program, sizes))
            ):
                fixed = [port for port in program.inputs if port.shape is not None]
                shapes = tuple((port.name, arrays[port.buffer].shape) for port in fixed)
                executable = self._specialized(Variant(overridden, shapes))
                arrays, sizes = take_feeds(executable.program, feeds)
            return executable.run(arrays, sizes, observe)
        except MemoryError as error:
            raise InputError(f"there is not enough memory for this input: {error}") from None

    def _specialized(self, variant: Variant) -> Executable:
        try:
            return self._executable(variant)
        except NetweldError as error:
            shapes = ", ".join(f"{name!r} {list(shape)}" for name, shape in variant.shapes)
            raise InputError(f"the model cannot run on inputs {shapes}: {error}") from error
