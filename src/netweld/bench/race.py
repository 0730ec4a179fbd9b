"""One model, netweld against its peers. The result is plain data that serialises to JSON."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import formats
from netweld.bench import inspection
from netweld.bench.agreement import Judge, NoOracleError, expected_outputs
from netweld.bench.engines import ENGINES, PEERS, Entrant, Feeds
from netweld.bench.machine import describe_machine
from netweld.bench.rounds import alternate, speed_over
from netweld.bench.worker import Worker, outputs
from netweld.errors import CheckError, UnsupportedError
from netweld.process.workers import WorkerError

Facts = dict[str, Any]


def race(
    path: Path,
    model: ir.Model,
    feeds: Feeds,
    *,
    threads: int,
    peers: Sequence[str] | None = None,
    rounds: int = 7,
    options: Mapping[str, Any] | None = None,
    profile: bool = False,
    checks: bool = True,
    on_progress: Callable[[str], None] = lambda _: None,
) -> Facts:
    """`model` is the file at `path`. Without `peers`, every installed one that reads it races.

    A wrong answer from netweld is a CheckError. A peer's wrong answer or refusal is reported.
    """
    peers, left_out = _able_peers(peers, formats.source_format(model))
    engines: dict[str, Facts] = {}
    workers: dict[str, Worker] = {}
    with ExitStack() as processes:
        answers = {}
        for name in ("netweld", *peers):
            on_progress(f"Loading the model in {name}")
            worker = processes.enter_context(
                Worker(Entrant(name, path, feeds, threads, options or {}))
            )
            try:
                worker.load()
                answers[name] = worker.call(outputs)
            except WorkerError as error:
                if name == "netweld":
                    raise
                left_out[name] = str(error)
                continue
            workers[name] = worker
            engines[name] = {"version": ENGINES[name].version, "error": None, "agrees": None}

        on_progress("Checking the outputs")
        check = _check(model, feeds, answers, engines) if checks else _unchecked("the check is off")

        times = alternate(workers, rounds, on_progress)
        for name, seconds in times.items():
            engines[name] |= {
                "milliseconds": 1e3 * median(seconds),
                "round_milliseconds": [1e3 * each for each in seconds],
                "netweld_speed": speed_over(times["netweld"], seconds),
            }
        facts = {
            "command": "bench",
            "model": str(path),
            "machine": describe_machine(),
            "threads": threads,
            "rounds": rounds,
            "inputs": {
                name: {"shape": list(array.shape), "dtype": str(array.dtype)}
                for name, array in feeds.items()
            },
            "check": check,
            "engines": engines,
            "left_out": left_out,
            "compiled": workers["netweld"].call(inspection.summary),
        }
        if profile:
            on_progress("Profiling")
            facts["profile"] = workers["netweld"].call(
                inspection.profile, workers["netweld"].entrant
            )
    return facts


def _able_peers(asked: Sequence[str] | None, model_format: str) -> tuple[list[str], dict[str, str]]:
    """The peers to race, and why each other one that was asked for is left out."""
    readers = [name for name, peer in PEERS.items() if model_format in peer.formats]
    if asked is None:
        return [name for name in readers if PEERS[name].installed], {}
    able = [name for name in dict.fromkeys(asked) if name in readers]
    for name in able:
        if not PEERS[name].installed:
            raise UnsupportedError(f"{name} is not installed; netweld's `bench` extra has it")
    reason = f"it does not read {model_format} files"
    return able, {name: reason for name in asked if name not in readers}


def _check(
    model: ir.Model, feeds: Feeds, answers: Mapping[str, Any], engines: dict[str, Facts]
) -> Facts:
    try:
        expected = expected_outputs(model, feeds)
    except NoOracleError as reason:
        return _unchecked(str(reason))
    with closing(Judge(model, feeds, expected)) as judge:
        findings = {name: judge.judge(list(answer)) for name, answer in answers.items()}
    for name, (error, verdict) in findings.items():
        engines[name]["error"] = error if math.isfinite(error) else None
        engines[name]["agrees"] = {"passed": True, "failed": False}.get(verdict.status)
    verdict = findings["netweld"][1]
    measured = f"{expected.oracle}: {verdict.message}"
    if verdict.status == "failed":
        raise CheckError(
            f"netweld's outputs differ from those of {measured}. --no-check times it anyway"
        )
    if verdict.status == "unchecked":
        return _unchecked(f"against {measured}")
    if all(isinstance(output, np.ndarray) and not output.size for output in expected.outputs):
        return _unchecked(f"all are empty, as on {expected.oracle} (--input supplies real data)")
    return {"status": "passed", "message": f"Check passed: the outputs agree with {measured}."}


def _unchecked(reason: str) -> Facts:
    return {"status": "unchecked", "message": f"The outputs are unchecked: {reason}."}
