"""Converting a model to float16, less whatever would overflow or lose the answer.

Three things decide what stays in float32: the graph, the ranges on the check's inputs, and at last
the error itself. A runtime on a CPU mostly computes float16 ops in float32, which hides that
error, so it is measured on a copy that rounds every tensor.
"""

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import closing

import numpy as np
import onnx_ir as ir

from netweld import shapes
from netweld.adapt import floats, hazards
from netweld.check import variants
from netweld.check.comparison import Comparison
from netweld.check.engines import onnx_engines
from netweld.check.inputs.samples import Sampler
from netweld.check.verdict import Verdict
from netweld.errors import CheckError, NetweldError
from netweld.graph.edit import copy_of
from netweld.graph.names import defined_values, value_names
from netweld.graph.query import Array, is_op
from netweld.rewrite.engine.prepare import inline_functions

_TOLERANCE = 1e-2
# Real inputs may well exceed the check's by this much.
_HEADROOM = 4
# A search loads the model a dozen times for each culprit.
_CULPRITS_SOUGHT, _MOST_BYTES_SEARCHED = 3, 128 << 20


def halved(
    model: ir.Model,
    given: Mapping[str, Array],
    wanted_shapes: Mapping[str, Sequence[int]],
    *,
    keeps_io_types: bool,
    report: Callable[[str], None],
) -> tuple[ir.Model, str]:
    """A float16 copy, and what to tell of it. A CheckError if even its weights lose the answer."""
    model = copy_of(model)
    inline_functions(model)
    inferred = shapes.infer(model)
    singles = [v for v in defined_values(model.graph) if floats.is_single(v, inferred)]
    if not singles:
        return model, "The model has no float32 tensor to convert."
    report("Measuring the tensors' ranges")
    kept = hazards.hazards(model.graph, inferred)
    computed = [str(value.name) for value in singles if not value.is_initializer()]
    kept |= _out_of_range(model, computed, given, wanted_shapes)

    def converted(kept: Set[str], *, simulated: bool = False) -> ir.Model:
        copy = copy_of(model)
        floats.narrow(copy, shapes.infer(copy), kept, keeps_io_types=keeps_io_types)
        if simulated:
            floats.widen(copy, rounds=True)
        return copy

    report("Checking the float16 model")
    with Comparison(model, given, wanted_shapes, within_half) as check:

        def judged(kept: Set[str]) -> Verdict:
            return check.judge(converted(kept, simulated=True))

        verdict, kept = _search(judged, kept, singles, report)
        result = converted(kept)
        if verdict.status == "passed" and (loaded := check.judge(result)).status == "failed":
            verdict = loaded
    if verdict.status == "failed":
        raise CheckError(f"float16 loses the answer, at a limit of 1e-2: {verdict.message}")
    lead = "Float16 is checked at 1e-2" if verdict.status == "passed" else "Float16 is unchecked"
    count = len(kept.intersection(str(value.name) for value in singles))
    return result, f"{lead}: {verdict.message}.\n{count} of {len(singles)} tensors stay in float32."


def within_half(actual: object, expected: object, error: float) -> bool:
    return error <= _TOLERANCE


def _search(
    judged: Callable[[Set[str]], Verdict],
    kept: set[str],
    singles: Sequence[ir.Value],
    report: Callable[[str], None],
) -> tuple[Verdict, set[str]]:
    """Keeps more and more in float32, until the check passes."""
    for attempt in _attempts(judged, kept, singles):
        if (verdict := judged(attempt)).status != "failed":
            break
        report("Float16 loses the answer; keeping more in float32")
    return verdict, attempt


def _attempts(
    judged: Callable[[Set[str]], Verdict], kept: set[str], singles: Sequence[ir.Value]
) -> Iterator[set[str]]:
    yield kept
    # Small errors add up along a deep model's residual sums.
    if sums := {str(v.name) for v in singles if is_op(v.producer(), "Add", "Sum")} - kept:
        kept = kept | sums
        yield kept
    weights = {v.name: v.const_value for v in singles if v.const_value and len(v.shape or ()) > 1}
    rest = [str(value.name) for value in singles if value.name not in kept]
    is_small = sum(tensor.nbytes for tensor in weights.values()) <= _MOST_BYTES_SEARCHED
    for _ in range(_CULPRITS_SOUGHT if is_small else 0):

        def fails_with(last: int, kept: Set[str] = kept, rest: list[str] = rest) -> bool:
            return judged({*kept, *rest[last + 1 :]}).status == "failed"

        # The first tensor whose rounding breaks the check, while all later ones are kept.
        first = bisect.bisect_left(range(len(rest) - 1), True, key=fails_with)
        kept, rest = {*kept, *rest[first : first + 1]}, rest[:first] + rest[first + 1 :]
        yield kept
    yield kept.union(name for name in rest if name not in weights)


def _out_of_range(
    model: ir.Model,
    tensors: Sequence[str],
    given: Mapping[str, Array],
    wanted_shapes: Mapping[str, Sequence[int]],
) -> set[str]:
    """Those whose largest value on the check's inputs is near either end of float16's range."""
    probe = variants.repeatable(model)
    graph, names = probe.graph, value_names(probe.graph)
    values = {value.name: value for value in defined_values(graph)}
    for name in tensors:
        size = ir.node("Abs", [values[name]])
        peak = ir.node("ReduceMax", size.outputs, {"keepdims": 0})
        for node in (size, peak):
            node.outputs[0].name = names.fresh("peak")
        peak.outputs[0].type = ir.TensorType(floats.SINGLE)
        # Beside its tensor, which can then be freed.
        if producer := values[name].producer():
            graph.insert_after(producer, [size, peak])
        else:
            graph.extend([size, peak])
        graph.outputs.append(peak.outputs[0])
    for engine in onnx_engines() if tensors else ():
        try:
            with closing(engine):
                engine.open(probe)
                samples = Sampler(probe, engine, wanted_shapes).samples(given)
        except NetweldError:
            continue
        peaks = np.array([sample.expected[-len(tensors) :] for sample in samples])
        peaks = np.where(np.isfinite(peaks), peaks, 0).max(axis=0)
        unfit = (peaks > hazards.LARGEST / _HEADROOM) | ((peaks > 0) & (peaks < hazards.SMALLEST))
        return {name for name, is_unfit in zip(tensors, unfit, strict=True) if is_unfit}
    return set()
