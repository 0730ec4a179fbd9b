"""`Session`: a compiled model, as users hold it."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Protocol, Self

from netweld.errors import InputError, NetweldError
from netweld.program.script import KernelStep, NumpyStep, Signature
from netweld.program.weights import Pack
from netweld.runtime.executable import Executable, Observer, OtherFeeds, WrongAssumptions, WrongSize
from netweld.runtime.feeds import completed
from netweld.runtime.recent import Recent
from netweld.runtime.variants import Variant

_VARIANTS = 8
_MAIN = Variant()


class Builder(Protocol):
    def build(self, variant: Variant, known: Sequence[Pack] = ()) -> Executable:
        """`known` are weights in memory that it may share."""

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
        self._interface, self._weight_bytes = self._main.interface, self._main.weights.nbytes
        self._kernels = set(self._main.script.kernels)
        self._variants: Recent[Variant, Executable] = Recent(_VARIANTS)
        self._output_numbers = {s.name: n for n, s in enumerate(self._interface.outputs)}

    @property
    def summary(self) -> Summary:
        counts = dict(self._interface.op_counts), dict(self._interface.numpy_ops)
        if main := self._main:
            self._weight_bytes = main.stock.weight_bytes
        return Summary(*counts, self._weight_bytes, len(self._kernels))

    def get_inputs(self) -> list[Signature]:
        return _copies(self._interface.inputs)

    def get_outputs(self) -> list[Signature]:
        return _copies(self._interface.outputs)

    def get_overridable_initializers(self) -> list[Signature]:
        return _copies(self._interface.overridable)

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
        steps: dict[int, KernelStep | NumpyStep] = {}
        # A loop, or a batch that runs in parts, passes a step several times.
        times: dict[int, list[float]] = defaultdict(lambda: [0.0] * repeats)
        work: Counter[int] = Counter()

        def observe(repeat: int, step: KernelStep | NumpyStep, seconds: float, flops: int) -> None:
            steps[id(step)] = step
            times[id(step)][repeat] += seconds
            work[id(step)] += flops

        for repeat in range(repeats):
            self._run(input_feed, partial(observe, repeat))
        return [
            StepProfile(
                step.op,
                step.algorithm if isinstance(step, KernelStep) else "numpy",
                step.origins,
                median(times[key]),
                work[key] // repeats,
            )
            for key, step in steps.items()
        ]

    def seed(self, number: int) -> None:
        """Start the random ops afresh: the same runs then draw the same numbers."""
        if not isinstance(number, Integral):
            raise InputError(f"a seed is a whole number, not {number!r}")
        self._opened()[1].generator[:] = array("q", [(int(number) + 2**63) % 2**64 - 2**63, 0])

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

    def _run(self, feeds: Mapping[str, Any], observe: Observer | None) -> list[Any]:
        if type(feeds) is not dict:
            if not isinstance(feeds, Mapping):
                raise InputError("feeds must map input names to arrays, as {'input': x}")
            feeds = dict(feeds)
        variant, executable = _MAIN, self._main or self._opened()[1]
        while True:
            try:
                return executable.run(feeds, observe)
            except OtherFeeds:
                feeds = completed(self._interface, feeds)
                variant = Variant(
                    tuple(s.name for s in self._interface.overridable if s.name in feeds)
                )
            except WrongAssumptions as wrong:
                variant = variant.without(wrong.args, executable.interface, feeds)
            except WrongSize as error:
                raise InputError(variant.explained(error, self._interface, feeds)) from None
            except MemoryError as error:
                raise InputError(f"there is not enough memory for this input: {error}") from None
            executable = self._executable(variant, feeds)

    def _executable(self, variant: Variant, feeds: Mapping[str, Any]) -> Executable:
        builder, main = self._opened()
        executable = main if variant == _MAIN else self._variants.get(variant)
        if executable is None:
            others = (main, *self._variants.values())
            try:
                executable = builder.build(variant, [p for x in others for p in x.weights.packs])
            except NetweldError as error:
                if not variant.apart and not variant.doubted:
                    raise
                shapes = ", ".join(
                    f"{n!r} {list(getattr(x, 'shape', ()))}" for n, x in feeds.items()
                )
                raise InputError(f"the model cannot run on inputs {shapes}: {error}") from error
            executable.generator = main.generator
            self._variants.add(variant, executable)
            self._kernels.update(executable.script.kernels)
        return executable


def _copies(signatures: list[Signature]) -> list[Signature]:
    """Callers often write a batch size into the shape that they are given."""
    return [Signature(s.name, s.type, None if s.shape is None else [*s.shape]) for s in signatures]
