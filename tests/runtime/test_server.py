"""What a long-lived process with many threads needs."""

import gc
import multiprocessing
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding
import numpy as np
import pytest

import netweld
from netweld.bench.demo_model import demo_model
from netweld.program import script
from netweld.runtime import cores
from tests.oracle import assert_agrees, run_ort

SHAPES = [(1, 3, 64, 64), (2, 3, 32, 48), (1, 3, 17, 23), (3, 3, 8, 8), (1, 3, 96, 40)]
FEEDS = [{"image": np.random.default_rng(0).standard_normal(s, np.float32)} for s in SHAPES]


@pytest.fixture(scope="module")
def model():
    model = demo_model()
    image, logits = (
        v[0].type.tensor_type.shape.dim for v in (model.graph.input, model.graph.output)
    )
    image[0].dim_param = logits[0].dim_param = "n"
    image[2].dim_param, image[3].dim_param = "h", "w"
    return model


@pytest.fixture(scope="module")
def session(model):
    return netweld.compile(model)


@pytest.fixture(scope="module")
def expected(session, model):
    results = [session.run(None, feeds) for feeds in FEEDS]
    assert_agrees(results, [run_ort(model, feeds) for feeds in FEEDS])
    return results


def call_at_mixed_sizes(session, expected, seed, calls):
    for case in np.random.default_rng(seed).integers(len(FEEDS), size=calls):
        np.testing.assert_array_equal(session.run(None, FEEDS[case]), expected[case])


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def test_eight_threads_get_identical_bits(model, expected):
    session = netweld.compile(model)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda seed: call_at_mixed_sizes(session, expected, seed, 200), range(8)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_forked_in_the_middle_of_runs_get_identical_bits(session, expected):
    call_at_mixed_sizes(session, expected, 0, 1)  # it imports numpy.testing, which a fork could cut
    with ThreadPoolExecutor(1) as threads:
        busy = threads.submit(call_at_mixed_sizes, session, expected, 0, 300)
        for seed in range(4):
            child = multiprocessing.get_context("fork").Process(
                target=call_at_mixed_sizes, args=(session, expected, seed, 20), daemon=True
            )
            child.start()
            child.join(60)
            assert child.exitcode == 0
        busy.result()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_is_in_llvm_can_compile(model, session):
    def stay_in_llvm():
        with llvmlite.binding.ffi.lib._lock:
            inside.set()
            time.sleep(0.2)

    inside = threading.Event()
    threading.Thread(target=stay_in_llvm).start()
    inside.wait()
    forking = multiprocessing.get_context("fork")
    child = forking.Process(target=netweld.compile, args=(model,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_workers_of_an_idle_session_sleep(model, monkeypatch):
    def states(threads):
        files = (Path(f"/proc/self/task/{thread}/stat") for thread in threads)
        return {file.read_text().rpartition(")")[2].split()[0] for file in files}

    monkeypatch.setattr(cores, "usable_cores", lambda: 3)
    session = netweld.compile(model)
    monkeypatch.setattr(session._main._runtime, "_idle", {})
    before = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    session.run(None, FEEDS[0])
    workers = set(os.listdir("/proc/self/task")) - before  # noqa: PTH208
    assert len(workers) == 2
    for _ in range(600):
        if states(workers) == {"S"}:
            break
        time.sleep(0.05)
    assert states(workers) == {"S"}


def in_a_new_process(check, *arguments):
    """Here, what earlier tests left in the heap would move the resident size by itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(check, *arguments).result()


def test_memory_is_flat_over_runs_at_ever_new_sizes(session):
    in_a_new_process(assert_flat_over_runs, session)


def test_memory_and_files_are_flat_over_sessions(model, session):
    in_a_new_process(assert_flat_over_sessions, model)


def assert_flat_over_runs(session):
    def run(sizes):
        for size in sizes:
            session.run(None, {"image": np.ones((1, 3, 4 + size % 29, 4 + size % 31), np.float32)})

    run(range(900))
    before = resident_megabytes()
    run(range(900))
    for _ in range(10_000):
        session.run(None, FEEDS[3])
    assert resident_megabytes() - before < 2


def assert_flat_over_sessions(model):
    def open_and_end(count):
        closed = []
        for number in range(count):
            session = netweld.compile(content)
            session.run(None, FEEDS[3])
            if number % 20 == 0:
                session.close()
                closed.append(session)
        return closed

    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    content = model.SerializeToString()
    open_and_end(20)
    before, handles = resident_megabytes(), held()
    closed = open_and_end(200)
    assert resident_megabytes() - before < 5, len(closed)
    assert np.less_equal(held(), handles).all()


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_code_and_weights_go_at_once(model, ending):
    session = netweld.compile(model)
    session.run(None, FEEDS[0])
    parts = [weakref.ref(part) for part in (*session._main.stock._code, session._main.weights)]
    if ending == "close":
        session.close()
        with pytest.raises(netweld.NetweldError, match="closed"):
            session.run(None, FEEDS[0])
    else:
        del session
    assert len(parts) > 1
    assert not any(part() for part in parts)


def test_closing_lets_the_runs_under_way_finish(model, expected):
    session = netweld.compile(model)
    started = threading.Barrier(4)

    def serve(seed):
        call_at_mixed_sizes(session, expected, seed, 1)
        started.wait()
        with pytest.raises(netweld.NetweldError, match="closed"):
            call_at_mixed_sizes(session, expected, seed, 100_000)

    with ThreadPoolExecutor(3) as threads:
        callers = threads.map(serve, range(3))
        started.wait(60)
        session.close()
        list(callers)


def test_ctrl_c_stops_a_long_run_part_way_and_spoils_nothing(model, expected, monkeypatch):
    session = netweld.compile(model)
    runtime, rests = session._main._runtime, []

    def run_and_interrupt(frame, run=runtime.run):
        status = run(frame)
        if status == script.Status.PAUSED_FOR_TIME:
            rests.append(frame)
            if len(rests) == 3:
                signal.raise_signal(signal.SIGINT)
        return status

    monkeypatch.setattr(runtime, "run", run_and_interrupt)
    session.run(None, FEEDS[1])
    assert not rests
    monkeypatch.setattr(script, "CYCLES_PER_CALL", 1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            session.run(None, FEEDS[0])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(rests) == 3
    call_at_mixed_sizes(session, expected, 0, 20)
