"""Made-up inputs that a model has a good chance of accepting."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import dims, shapes
from netweld.check import dim_names
from netweld.check.decoders import find_decoder
from netweld.check.patterns import PATTERNS
from netweld.check.sizes import Sizes, likely_sizes
from netweld.dims import Size
from netweld.errors import InputError, ModelError, UnsupportedError
from netweld.graph.query import Array, attribute, constant_array, constant_tensor, is_op

Feeds = dict[str, Any]

_LARGEST_GUESS = 1 << 22  # elements, unless the model's own dims ask for more
_LARGEST_INPUT = 1 << 28
_LARGEST_KNOB = 4
_RANKS = (2, 4, 3, 5, 1, 0)
KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[Size, ...]
    table_rows: int | None  # of the smallest table that it indexes
    cases: tuple[int, ...]  # the constants that it is compared with


def required_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


class FeedMaker:
    def __init__(self, model: ir.Model, wanted_shapes: Mapping[str, Sequence[int]] | None = None):
        inferred = _infer_with_ranks(model)
        self._constraints = list(inferred.constraints)
        self._inputs = [_describe(value, inferred) for value in required_inputs(model)]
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
                filler = _Filler(rng, trial, cautious, max(sizes.values(), default=1), missing)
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
            if not _is_knob(feeds[x.name].shape, self._inputs) and feeds[x.name].ndim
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


@dataclass(frozen=True)
class _Filler:
    """With `cautious`, every integer is that one and floats are positive: most ops accept that."""

    rng: np.random.Generator
    trial: int
    cautious: int | None
    length: int
    inputs: list[_Input]

    def fill(self, x: _Input, shape: Sequence[int]) -> Array:
        if x.dtype.kind in "OUS":
            return np.array(self.rng.choice(["a", "b", "cat", "1"], shape).tolist(), object)
        if x.dtype.kind == "b" and math.prod(shape) == 1:
            return np.full(shape, self.trial % 2 == 0)
        if "mask" in x.name.lower() or x.dtype.kind == "b":
            mask = self.rng.random(shape) < (0.8 if self.cautious is None else 1)
            mask[(..., slice(1)) if shape else ...] = True
            return mask.astype(x.dtype)
        fill = self._integers if x.dtype.kind in "iu" else self._floats
        return np.asarray(fill(x, shape)).astype(x.dtype)

    def _floats(self, x: _Input, shape: Sequence[int]) -> Any:
        if self.cautious is not None or _is_knob(shape, self.inputs):
            return self.rng.uniform(0.25, 1, shape)
        return self.rng.standard_normal(shape, np.float32)

    def _integers(self, x: _Input, shape: Sequence[int]) -> Any:
        if x.cases and math.prod(shape) == 1 and self.trial % 2 == 0:
            return np.full(shape, x.cases[self.trial // 2 % len(x.cases)])
        if self.cautious is not None:
            return np.full(shape, self.cautious)
        if x.table_rows:
            return self.rng.integers(x.table_rows, size=shape)
        if "len" in x.name.lower():
            return np.full(shape, self.length)
        if x.dtype.itemsize == 1:
            return self.rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1, shape)
        return self.rng.integers(1, 8, shape)


def _is_knob(shape: Sequence[int], inputs: list[_Input]) -> bool:
    """A few numbers beside a real input are settings, such as a scale or a temperature."""
    return math.prod(shape) <= _LARGEST_KNOB and any(len(x.shape) > len(shape) for x in inputs)


def _shape(x: _Input, sizes: Sizes) -> tuple[int, ...]:
    env = {name: sizes.get(name, 1) for size in x.shape for name in dims.symbols(size)}
    return tuple(dims.evaluate(size, env) for size in x.shape)


def _elements(inputs: list[_Input], sizes: Sizes) -> int:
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


def _describe(value: ir.Value, inferred: shapes.Shapes) -> _Input:
    name = str(value.name)
    if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.UNDEFINED):
        raise UnsupportedError(f"no data can be made up for {name!r}, which is not a tensor")
    assert value.dtype is not None
    shape = inferred.of(value).shape
    assert shape is not None
    readers = list(_readers(value))
    rows = [
        table.shape[attribute(node, "axis", 0)]
        for node, index in readers
        if is_op(node, "Gather") and index == 1 and (table := constant_tensor(node.inputs[0]))
        if -len(table.shape) <= attribute(node, "axis", 0) < len(table.shape)
    ]
    compared = (constant_array(n.inputs[1 - index]) for n, index in readers if is_op(n, "Equal"))
    cases = [a.item() for a in compared if a is not None and a.size == 1 and a.dtype.kind in "iu"]
    smallest = min((count for count in rows if isinstance(count, int)), default=None)
    return _Input(name, value.dtype.numpy(), shape, smallest, tuple(dict.fromkeys(cases)))


def _readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The uses of the value, looking through ops that only move its elements."""
    pending = [value]
    for current in pending:
        for node, index in current.uses():
            if index == 0 and is_op(node, *KEEPS_VALUES):
                pending.append(node.outputs[0])
            else:
                yield node, index


def check_given(model: ir.Model, given: Mapping[str, Array]) -> None:
    """Refuses data that does not fit the input that it is meant for."""
    inputs = {value.name: value for value in model.graph.inputs}
    for name, array in given.items():
        value = inputs.get(name)
        if value is None:
            raise InputError(f"the model has no input {name!r}; it has {list(inputs)}")
        dtype = value.dtype
        if dtype not in (None, ir.DataType.STRING) and dtype and array.dtype != dtype.numpy():
            raise InputError(
                f"the input {name!r} is {dtype.numpy()}, but its data is {array.dtype}"
            )
        declared = list(array.shape if value.shape is None else value.shape)
        if len(declared) != array.ndim or any(
            isinstance(size, int) and size >= 0 and size != actual
            for size, actual in zip(declared, array.shape, strict=True)
        ):
            raise InputError(
                f"the input {name!r} has shape {value.shape}, but its data has {list(array.shape)}"
            )
