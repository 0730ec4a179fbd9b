"""`Session`: a compiled model, as users hold it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from netweld.errors import InputError, NetweldError
from netweld.program.program import HostStep, Signature, Step
from netweld.runtime.executable import Executable, Observer
from netweld.runtime.feeds import check_names, meets_assumptions, take_feeds
from netweld.runtime.host_steps import Arrays
from netweld.runtime.ports import stored
from netweld.runtime.recent import Recent

_VARIANTS, _ROUTES = 8, 256


@dataclass(frozen=True)
class Variant:
    """How a compilation differs from the first: initializers that are fed, and sizes made fixed."""

    overridden: tuple[str, ...] = ()
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()


@dataclass(frozen=True, slots=True)
class _Route:
    """The outcome of checking feeds, which holds for all of the same names, types and shapes.

    `inputs` gives each feed's name, buffer and stored type.
    """

    variant: Variant
    sizes: dict[str, int]
    inputs: list[tuple[str, int, np.dtype[Any]]]


_MAIN = Variant()


class Builder(Protocol):
    def build(self, variant: Variant) -> Executable: ...

    def pickled(self) -> tuple[Any, ...]:
        """What a session of this model and these options reduces to."""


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
        self._main: Executable | None = main or builder.build(_MAIN)
        self._program, self._weight_bytes = self._main.program, self._main.weights.nbytes
        self._kernels = set(self._main.symbols)
        self._variants: Recent[Variant, Executable] = Recent(_VARIANTS)
        self._routes: Recent[tuple[object, ...], _Route] = Recent(_ROUTES)
        self._output_numbers = {s.name: n for n, s in enumerate(self._program.output_signatures)}

    @property
    def summary(self) -> Summary:
        counts = dict(self._program.op_counts), dict(self._program.numpy_ops)
        return Summary(*counts, self._weight_bytes, len(self._kernels))

    def get_inputs(self) -> list[Signature]:
        return _copies(self._program.input_signatures)

    def get_outputs(self) -> list[Signature]:
        return _copies(self._program.output_signatures)

    def get_overridable_initializers(self) -> list[Signature]:
        return _copies(self._program.overridable)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them for None. The arrays are the caller's."""
        if output_names is None:
            return self._run(input_feed, None)
        numbers = self._numbers(output_names)
        results = self._run(input_feed, None)
        return [results[number] for number in numbers] if numbers else results

    def profile(self, input_feed: Mapping[str, Any], repeats: int = 10) -> list[StepProfile]:
        """Each step with its median time."""
        from statistics import median

        if not isinstance(repeats, int) or repeats < 1:
            raise InputError(f"repeats must be a whole number from 1 up, not {repeats!r}")
        steps: dict[int, Step | HostStep] = {}
        # A batch that runs in parts passes a step several times.
        times: dict[int, list[float]] = defaultdict(lambda: [0.0] * repeats)
        work: Counter[int] = Counter()

        def observe(repeat: int, step: Step | HostStep, seconds: float, flops: int) -> None:
            steps[id(step)] = step
            times[id(step)][repeat] += seconds
            work[id(step)] += flops

        for repeat in range(repeats):
            self._run(input_feed, partial(observe, repeat))
        return [
            StepProfile(
                step.op,
                step.algorithm if isinstance(step, Step) else "numpy",
                step.origins,
                median(times[key]),
                work[key] // repeats,
            )
            for key, step in steps.items()
        ]

    def close(self) -> None:
        """Free the weights, the arenas and the code, once the runs under way have ended."""
        self._main = self._builder = None
        self._variants = Recent(_VARIANTS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._opened()[0].pickled()

    def _opened(self) -> tuple[Builder, Executable]:
        builder, main = self._builder, self._main
        if builder is None or main is None:
            raise NetweldError("the session is closed")
        return builder, main

    def _numbers(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str | dict) or not hasattr(names, "__iter__"):
            raise InputError("the first argument of run is a list of output names, or None")
        try:
            return [self._output_numbers[name] for name in names]
        except KeyError as error:
            listed = ", ".join(map(repr, self._output_numbers))
            raise InputError(f"the model has no output {error}; its outputs are {listed}") from None
        except TypeError:
            raise InputError(f"output names are strings, unlike those in {names!r}") from None

    def _executable(self, variant: Variant) -> Executable:
        builder, main = self._opened()
        if not variant.overridden and not variant.shapes:
            return main
        executable = self._variants.get(variant)
        if executable is None:
            executable = self._variants.add(variant, builder.build(variant))
            self._kernels.update(executable.symbols)
        return executable

    def _run(self, feeds: Mapping[str, Any], observe: Observer | None) -> list[Any]:
        if type(feeds) is not dict:
            if not isinstance(feeds, Mapping):
                raise InputError("feeds must map input names to arrays, as {'input': x}")
            feeds = dict(feeds)
        key = tuple([type(x) is np.ndarray and (n, x.dtype, x.shape) for n, x in feeds.items()])
        try:
            if route := self._routes.get(key):
                arrays = {buffer: stored(feeds[n], dtype) for n, buffer, dtype in route.inputs}
                return self._executable(route.variant).run(arrays, route.sizes, observe)
            variant, arrays, sizes = self._check(feeds)
            executable = self._executable(variant)
            ports = executable.program.inputs
            if all(key) and all(port.view for port in ports):
                inputs = [(port.name, port.buffer, arrays[port.buffer].dtype) for port in ports]
                self._routes.add(key, _Route(variant, sizes, inputs))
            return executable.run(arrays, sizes, observe)
        except MemoryError as error:
            raise InputError(f"there is not enough memory for this input: {error}") from None

    def _check(self, feeds: Mapping[str, Any]) -> tuple[Variant, Arrays, dict[str, int]]:
        """The compilation that suits the feeds, with their arrays and sizes."""
        self._opened()
        check_names(self._program, feeds)
        variant = Variant(tuple(s.name for s in self._program.overridable if s.name in feeds))
        program = self._executable(variant).program
        arrays, sizes = take_feeds(program, feeds)
        if meets_assumptions(program, sizes):
            return variant, arrays, sizes
        fixed = [port for port in program.inputs if port.shape is not None]
        shapes = tuple((port.name, arrays[port.buffer].shape) for port in fixed)
        variant = Variant(variant.overridden, shapes)
        return variant, *take_feeds(self._specialized(variant).program, feeds)

    def _specialized(self, variant: Variant) -> Executable:
        try:
            return self._executable(variant)
        except NetweldError as error:
            shapes = ", ".join(f"{name!r} {list(shape)}" for name, shape in variant.shapes)
            raise InputError(f"the model cannot run on inputs {shapes}: {error}") from error


def _copies(signatures: list[Signature]) -> list[Signature]:
    """Callers often write a batch size into the shape that they are given."""
    return [Signature(s.name, s.type, None if s.shape is None else [*s.shape]) for s in signatures]
