"""Checking a job's result, and finding the rewrite to blame when it fails."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from netweld import formats, shapes
from netweld.check.comparison import Comparison
from netweld.check.verdict import Verdict
from netweld.pipeline.jobs.halving import within_half
from netweld.pipeline.jobs.job import Job, Report
from netweld.pipeline.optimize import Result
from netweld.rewrite.engine.interface import freeze_overridable


def verify(job: Job, result: Result, report: Report = lambda _: None) -> Verdict:
    """Compares the result with the original. A failure's message names the guilty rewrite."""
    report("Checking the result")
    original, options = job.load()
    if job.options.freeze_initializers:
        freeze_overridable(original)
    shapes.set_input_shapes(original, options.input_shapes)
    # The installed runtime may be older than the opset that was asked for, and lacks Circle's ops.
    upgrades = job.options.opset is not None or result.made_circle_ops

    with Comparison(original, job.given(original), job.wanted_shapes(), _limit(job)) as comparison:

        def judge(candidate: Result) -> Verdict:
            model = candidate.as_onnx() if job.converts else candidate.model
            return comparison.judge(model, may_not_load=upgrades)

        def fails_after(count: int) -> bool:
            report(f"The check failed; trying the first {count:,} of {total:,} rewrites")
            return judge(job.run(max_rewrites=count)).status == "failed"

        verdict, total = judge(result), len(result.applied)
        if verdict.status != "failed":
            return verdict
        count = bisect.bisect_left(range(total), True, key=fails_after)
    return Verdict("failed", f"{verdict.message}. {_blame(job, result, count)}")


def _blame(job: Job, result: Result, count: int) -> str:
    if count:
        guilty = result.applied[count - 1]
        return (
            f"The rule {guilty.rule} causes it, at {guilty.node} (rewrite {count} of "
            f"{len(result.applied)}); --skip {guilty.rule} leaves it out"
        )
    if job.converts and formats.source_format(result.model) != ".onnx":
        return "The conversion to ONNX causes it"
    if job.options.opset is not None:
        return f"The upgrade to opset {job.options.opset} causes it"
    return "It differs before any rule is applied"


def _limit(job: Job) -> Callable[[Any, Any, float], bool] | None:
    if job.tolerances is None:
        return within_half if job.dtype == "fp32" else None
    relative, absolute = job.tolerances

    def is_close(actual: Any, expected: Any, error: float) -> bool:
        if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "fiu":
            return error <= relative
        is_alike = np.shape(actual) == expected.shape
        return is_alike and np.allclose(actual, expected, relative, absolute, equal_nan=True)

    return is_close
