"""Made-up inputs that a model has a good chance of accepting."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import dims, shapes
from netweld.check.inputs import dim_names
from netweld.check.inputs.decoders import find_decoder
from netweld.check.inputs.patterns import PATTERNS
from netweld.check.inputs.sizes import Sizes, likely_sizes
from netweld.check.inputs.values import Filler, Input, describe_input, is_knob
from netweld.errors import ModelError, UnsupportedError
from netweld.graph.query import Array

Feeds = dict[str, Any]

_LARGEST_GUESS = 1 << 22  # elements, unless the model's own dims ask for more
_LARGEST_INPUT = 1 << 28
_RANKS = (2, 4, 3, 5, 1, 0)


def required_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


class FeedMaker:
    def __init__(self, model: ir.Model, wanted_shapes: Mapping[str, Sequence[int]] | None = None):
        inferred = _infer_with_ranks(model)
        self._constraints = list(inferred.constraints)
        self._inputs = [describe_input(value, inferred) for value in required_inputs(model)]
        pairs = list(zip(required_inputs(model), self._inputs, strict=True))
        self._formulas = dim_names.formulas(
            {
                dim.value: size
                for value, x in pairs
                for dim, size in zip(value.shape or (), x.shape, strict=False)
                if not isinstance(dim, int) and dim.value
            }
        )
        self._decoder = find_decoder(
            {v: tuple(dims.substitute(n, self._formulas) for n in x.shape) for v, x in pairs}
        )
        self._defaults = [value for value in model.graph.inputs if value.is_initializer()]
        self._wanted_shapes = dict(wanted_shapes or {})
        has_integers = any(x.dtype.kind in "iu" for x in self._inputs)
        self._fallbacks = (None, 1, 0) if has_integers else (None, 1)
        self.is_dynamic = any(dims.symbols(size) for x in self._inputs for size in x.shape)
        branches = any(x.cases or x.dtype == bool for x in self._inputs)
        self.trials = 3 if self.is_dynamic or branches else 2

    def candidates(self, trial: int, given: Mapping[str, Array]) -> Iterator[Feeds]:
        """Feeds to try in turn until the model runs. They extend `given`."""
        known = dict(self._wanted_shapes if trial == 0 else {})
        known.update((name, array.shape) for name, array in given.items())
        missing = [x for x in self._inputs if x.name not in given]
        smallest = _elements(missing, {})
        if smallest > _LARGEST_INPUT:
            raise UnsupportedError(f"its inputs are too large to make up: {smallest:,} elements")
        offered = False
        step = self._decoder.sizes(trial) if self._decoder else {}
        all_shapes, fixed = [x.shape for x in self._inputs], self._bind(known)
        for sizes in likely_sizes(
            all_shapes, self._constraints, self._formulas, step, fixed, trial
        ):
            if not known and _elements(missing, sizes) > max(_LARGEST_GUESS, 4 * smallest):
                continue
            for cautious in self._fallbacks:
                rng = np.random.default_rng(trial)
                filler = Filler(rng, trial, cautious, max(sizes.values(), default=1), missing)
                made = {
                    x.name: filler.fill(x, known.get(x.name) or _shape(x, sizes)) for x in missing
                }
                overrides = self._overrides(rng) if trial and cautious is None else {}
                offered = True
                yield {**overrides, **made, **given}
        if not offered:
            raise UnsupportedError("its inputs are too large to make up")

    def patterned(self, feeds: Feeds) -> Iterator[tuple[str, Feeds]]:
        """The feeds with each pattern in place of their images, signals and features."""
        data = [
            x
            for x in self._inputs
            if x.dtype.kind == "f" or (x.dtype.kind in "iu" and x.dtype.itemsize == 1)
            if feeds[x.name].size and not x.table_rows
            if not is_knob(feeds[x.name].shape, self._inputs) and feeds[x.name].ndim
        ]
        rng = np.random.default_rng(0)
        for name, pattern in PATTERNS.items() if data else ():
            made = {}
            for x in data:
                own = PATTERNS["masks"] if "mask" in x.name.lower() else pattern
                made[x.name] = own(feeds[x.name], rng).astype(x.dtype)
            yield name, feeds | made

    def step_of(self, feeds: Feeds) -> str:
        if self._decoder is None:
            return ""
        sizes = self._bind({name: array.shape for name, array in feeds.items()})
        return "later step" if any(map(sizes.get, self._decoder.past)) else "first step"

    def _bind(self, known: Mapping[str, Sequence[int]]) -> Sizes:
        fixed: Sizes = {}
        for x in self._inputs:
            for size, actual in zip(x.shape, known.get(x.name, ()), strict=False):
                if name := dims.symbol_name(size):
                    fixed[name] = actual
        return fixed

    def _overrides(self, rng: np.random.Generator) -> Feeds:
        """Other values for the float inputs that have a default, which must still be obeyed."""
        arrays = {str(v.name): v.const_value.numpy() for v in self._defaults if v.const_value}
        return {
            name: np.asarray(array * rng.uniform(0.9, 1.1), array.dtype)
            for name, array in arrays.items()
            if array.dtype.kind == "f"
        }


def _shape(x: Input, sizes: Sizes) -> tuple[int, ...]:
    env = {name: sizes.get(name, 1) for size in x.shape for name in dims.symbols(size)}
    return tuple(dims.evaluate(size, env) for size in x.shape)


def _elements(inputs: list[Input], sizes: Sizes) -> int:
    return sum(math.prod(filter(None, _shape(x, sizes))) for x in inputs)


def _infer_with_ranks(model: ir.Model) -> shapes.Shapes:
    """Inputs that declare no shape get the first rank that the graph does not contradict."""
    unranked = [value for value in required_inputs(model) if value.shape is None]
    if not unranked:
        return shapes.infer(model)
    try:
        for rank in _RANKS:
            for value in unranked:
                value.shape = ir.Shape([None] * rank)
            with contextlib.suppress(ModelError):
                return shapes.infer(model)
    finally:
        for value in unranked:
            value.shape = None
    raise UnsupportedError(f"no rank was found for the input {unranked[0].name!r}")
