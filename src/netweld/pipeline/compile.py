"""`compile`: from the cache if it can be, which imports nothing of ONNX; otherwise afresh."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from netweld.errors import InputError
from netweld.pipeline import pickles
from netweld.pipeline.cache import entry, keys, packs
from netweld.pipeline.loading import executable_of
from netweld.pipeline.source import Source, snapshot
from netweld.process.garbage import collected_rarely
from netweld.process.imports import import_onnx_ir
from netweld.program.dots import FMA
from netweld.program.machine import Machine
from netweld.program.weights import Pack
from netweld.runtime import cores, host
from netweld.runtime.executable import Artifact, Executable
from netweld.runtime.native import LoadedCode
from netweld.runtime.session import Session
from netweld.runtime.variants import Variant

if TYPE_CHECKING:
    from netweld.formats import ModelSource
    from netweld.lower.schedule.choices import Choices
    from netweld.shapes import InputShapes

Progress = Callable[[str], None]

_PEAK_ROUNDS, _PEAK_TRIPS = 50, 200_000


def _silent(activity: str) -> None:
    pass


@dataclass(frozen=True)
class Recipe:
    """A model and its options as given. What `None` means is up to the machine that builds it.

    Pickles from version 0.1 hold `Session(recipe)` with these five fields, so any other field
    needs a default.
    """

    source: Source
    threads: int | None
    input_shapes: InputShapes | None
    isa: str | None
    winograd: bool
    tune: bool = False

    def build(
        self, variant: Variant, known: Sequence[Pack] = (), progress: Progress = _silent
    ) -> Executable:
        threads = cores.thread_count(self.threads)
        machine = host.host_machine(host.runnable_isa(self.isa), threads)
        artifact = entry.load(self._key(machine, variant), known)
        if artifact is None:
            with collected_rarely():
                artifact = self._afresh(machine, variant, known, progress)
        return executable_of(artifact, machine)

    def _afresh(
        self, machine: Machine, variant: Variant, known: Sequence[Pack], progress: Progress
    ) -> Artifact:
        import_onnx_ir()
        from netweld.pipeline.assembly import Assembly
        from netweld.pipeline.generate import generate

        progress("Reading the model")
        model, options = self.source.load(), (self.input_shapes, self.winograd, variant, progress)
        # Keys are made now, because reading the model has found its data files.
        family = keys.digest_of("packs", self.source.digest, machine.isa)
        shared = [*known, *packs.of_family(family)]
        choices = self._choices(machine, variant, progress)
        with Assembly(machine, len(model.graph)) as assembly:
            interface, program, weights = generate(
                model, machine, *options, known=shared, choices=choices, needs=assembly.needs
            )
            del model, shared
            is_current = self.source.data_is_unchanged()
            checksums = entry.save_weights(family, weights) if is_current else []
            artifact = assembly.finish(interface, program, weights, progress)
        if is_current:
            entry.save(self._key(machine, variant), family, artifact, checksums)
        return artifact

    def _choices(self, machine: Machine, variant: Variant, progress: Progress) -> Choices | None:
        """A variant is compiled within a run, which should not wait for more timing."""
        if not self.tune:
            return None
        from netweld.pipeline.tuning.search import Search

        search = Search(self.source, machine, self.input_shapes, self.winograd, progress)
        return search.choices(timing=variant == Variant())

    def pickled(self) -> tuple[Any, ...]:
        return pickles.reduced(
            self.source,
            threads=self.threads and int(self.threads),
            input_shapes=self.input_shapes,
            isa=self.isa,
            winograd=self.winograd,
            tune=self.tune,
        )

    def _key(self, machine: Machine, variant: Variant) -> str:
        options = self.input_shapes, self.winograd, self.tune, variant
        return keys.digest_of(keys.generator_digest(), self.source.digest, machine, options)


def compile_model(
    model: ModelSource | Source,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    isa: str | None = None,
    winograd: bool = True,
    progress: Progress = _silent,
    *,
    tune: bool = False,
) -> Session:
    cores.thread_count(threads)
    host.runnable_isa(isa)
    for name, switch in {"winograd": winograd, "tune": tune}.items():
        if not isinstance(switch, bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {switch!r}")
    shapes = _copied_shapes(input_shapes)
    recipe = Recipe(snapshot(model), threads, shapes, isa, bool(winograd), bool(tune))
    return Session(recipe, recipe.build(Variant(), progress=progress))


def _copied_shapes(input_shapes: InputShapes | None) -> InputShapes | None:
    """As plain data. Whether the dims suit the model is checked when it is read."""
    if input_shapes is None:
        return None
    if not isinstance(input_shapes, Mapping):
        raise InputError("input_shapes must map input names to shapes, as {'x': [1, 3, 224, 224]}")
    copy = {}
    for name in sorted(input_shapes, key=str):
        shape = input_shapes[name]
        if isinstance(shape, str | bytes) or not isinstance(shape, Iterable):
            raise InputError(f"the shape of input {name!r} must be a list, not {shape!r}")
        copy[name] = [
            int(dim) if isinstance(dim, Integral) and not isinstance(dim, bool) else dim
            for dim in shape
        ]
    return copy or None


def peak_flops(isa: str | None = None, integers: bool = False) -> float:
    """The best rate of float32 or 8-bit operations a second that one core is seen to reach."""
    import ctypes

    from netweld.codegen.peak import PEAK_SYMBOL, peak_module
    from netweld.codegen.target import compile_object

    chosen = host.runnable_isa(isa)
    dot = (chosen.matrix or chosen.bytes or chosen.words) if integers else FMA
    text, flops_per_trip = peak_module(chosen, dot)
    code = LoadedCode([compile_object(text, chosen)])
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address(PEAK_SYMBOL))
    memory = np.zeros((chosen.registers, chosen.lanes), np.float32)
    times = []
    for _ in range(_PEAK_ROUNDS):
        start = perf_counter()
        spin(memory.ctypes.data, _PEAK_TRIPS)
        times.append(perf_counter() - start)
    return flops_per_trip * _PEAK_TRIPS / min(times)
