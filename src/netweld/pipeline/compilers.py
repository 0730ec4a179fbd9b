"""Compiles modules on several cores. llvmlite has one lock per process, so that takes processes.

This process compiles too, and takes over from a helper that fails.
"""

import operator
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from netweld.codegen.target import compile_object
from netweld.process import workers
from netweld.program.machine import Isa

# This much IR takes about as long to compile as a helper takes to start.
_CHARACTERS_PER_HELPER = 400_000
_MAX_HELPERS = 7


def compile_modules(
    modules: Mapping[str, str], isa: Isa, cores: int, progress: Callable[[str], None]
) -> dict[str, bytes]:
    """Object code by symbol, in the order given."""
    waiting = deque(sorted(modules, key=lambda symbol: -len(modules[symbol])))
    done: dict[str, bytes] = {}

    def work(compile_one: Callable[[str], bytes], report: bool) -> None:
        while symbol := _taken(waiting):
            done[symbol] = compile_one(modules[symbol])
            if report:
                progress(f"Compiled {len(done)} of {len(modules)} kernels")

    def assist(helper: workers.Worker) -> None:
        with suppress(workers.WorkerError):
            helper.open(_compiler, isa)
            work(partial(helper.call, operator.call), report=False)

    wanted = sum(map(len, modules.values())) // _CHARACTERS_PER_HELPER
    with ExitStack() as cleanup:
        threads = []
        for _ in range(min(wanted, cores - 1, _MAX_HELPERS) if workers.can_start() else 0):
            with suppress(OSError, RuntimeError):
                helper = cleanup.enter_context(workers.Worker("LLVM"))
                thread = threading.Thread(target=assist, args=(helper,), daemon=True)
                thread.start()
                threads.append(thread)
        work(_compiler(isa), report=True)
        for thread in threads:
            if len(done) < len(modules):
                thread.join()
    return {symbol: done.get(symbol) or compile_object(modules[symbol], isa) for symbol in modules}


def _taken(waiting: deque[str]) -> str | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _compiler(isa: Isa) -> Callable[[str], bytes]:
    return partial(compile_object, isa=isa)
