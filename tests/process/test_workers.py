import operator
import os
import sys
import time

import pytest

from netweld.process.workers import Stopped, TimedOut, Worker, WorkerError


def test_a_worker_holds_an_object_and_outlives_exceptions_and_printing():
    with Worker("it") as worker:
        worker.open(list, "abc")
        assert worker.call(print, "noise" * 100_000) is None
        with pytest.raises(WorkerError, match="index out of range"):
            worker.call(operator.getitem, 9)
        assert worker.call(operator.add, [b"\r\n\x1a"]) == [*"abc", b"\r\n\x1a"]


def test_a_worker_that_ends_gives_its_last_words():
    with Worker("it") as worker:
        for _ in range(2):
            with pytest.raises(Stopped, match="it stopped with status 1: no more"):
                worker.open(sys.exit, "first\nno more")


def test_a_worker_that_takes_too_long_is_ended():
    with Worker("it", seconds=0.2) as worker, pytest.raises(TimedOut, match=r"over 0\.2 s"):
        worker.open(time.sleep, 600)


def test_a_worker_ignores_modules_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(filter(os.path.isabs, sys.path)))
    with Worker("it") as worker:
        worker.open(int, "7")
        assert worker.call(operator.neg) == -7
