"""Compiles modules on several cores. llvmlite has one lock per process, so that takes processes.

Helpers begin while this process still writes modules or packs weights. Then it compiles too, and
takes over from a helper that fails.
"""

import operator
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from netweld.codegen.target import compile_object, compiler
from netweld.pipeline.cache import kernels
from netweld.process import workers
from netweld.program.machine import Isa

# This much IR takes about as long to compile as a helper takes to start.
_CHARACTERS_PER_HELPER = 300_000
_MAX_HELPERS = 7
# A helper takes several modules at once, since its thread must wait for the GIL between turns.
_TURNS = 4


class Compilers:
    """A module is known by its text. Leaving the `with` block ends the helpers."""

    def __init__(self, isa: Isa, cores: int) -> None:
        self._isa, self._cores = isa, cores
        self._objects: dict[str, bytes | None] = {}
        self._fresh: dict[str, Isa] = {}
        self._waiting: deque[str] = deque()
        self._characters = self._helpers = 0
        self._busy, self._is_closed = 0, False
        self._change = threading.Condition()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup, self._change:
            self._is_closed = True
            self._change.notify_all()

    def add(self, text: str, isa: Isa | None = None) -> None:
        if text in self._objects:
            return
        isa = isa or self._isa
        self._objects[text] = kernels.load(text, isa)
        if self._objects[text] is None:
            self._fresh[text] = isa
            self._characters += len(text)
            with self._change:
                self._waiting.append(text)
                self._change.notify()
            self.hire(self._characters // _CHARACTERS_PER_HELPER)

    def hire(self, wanted: int) -> None:
        """One more helper, if there are fewer than are `wanted` and a core is free."""
        if self._helpers < min(wanted, self._cores - 1, _MAX_HELPERS) and workers.can_start():
            self._start_helper()

    def finish(self, progress: Callable[[str], None] = lambda _: None) -> dict[str, bytes]:
        """The object code of all that was added."""
        objects, fresh = self._objects, self._fresh
        with self._change:  # the short ones come last, so that all end at about the same time
            self._waiting = deque(sorted(self._waiting, key=len, reverse=True))
        while texts := self._taken(0):
            objects[texts[0]] = compile_object(texts[0], fresh[texts[0]])
            progress(f"Compiled {len(objects) - len(self._waiting)} of {len(objects)} functions")
        with self._change:
            self._change.wait_for(lambda: not self._busy)
        done = {text: code or compile_object(text, fresh[text]) for text, code in objects.items()}
        while fresh:
            text, isa = fresh.popitem()
            kernels.save(text, isa, done[text])
        return done

    def _taken(self, characters: int) -> list[str]:
        taken: list[str] = []
        with self._change:
            while self._waiting and characters >= 0:
                taken.append(self._waiting.popleft())
                characters -= len(taken[-1])
        return taken

    def _start_helper(self) -> None:
        self._helpers += 1
        with suppress(OSError, RuntimeError):
            helper = self._cleanup.enter_context(workers.Worker("LLVM"))
            threading.Thread(target=self._assist, args=(helper,), daemon=True).start()

    def _assist(self, helper: workers.Worker) -> None:
        with suppress(workers.WorkerError):
            helper.open(compiler)
            while texts := self._next_turn():
                try:
                    codes = helper.call(operator.call, [(t, self._fresh[t]) for t in texts])
                    self._objects.update(zip(texts, codes, strict=True))
                finally:
                    with self._change:
                        self._busy -= 1
                        self._change.notify_all()

    def _next_turn(self) -> list[str]:
        with self._change:
            self._change.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return []
            self._busy += 1
            return self._taken(sum(map(len, self._waiting)) // (_TURNS * self._helpers))
