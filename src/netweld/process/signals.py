"""Lets clean-up run when the process is told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from netweld.process.forks import holds_python_lock

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_RETRY_SECONDS = 0.02


class Terminated(BaseException):
    pass


@contextmanager
def unwinding(*, interrupts: bool = False) -> Iterator[None]:
    """A signal that would end the process at once leaves this block first, and ends it then.

    An application's own handlers stay, and only the main thread can have any. With `interrupts`,
    Ctrl-C also waits for a moment at which its exception does no harm.
    """
    usual = dict.fromkeys(_ENDINGS, signal.SIG_DFL) | (
        {signal.SIGINT: signal.default_int_handler} if interrupts else {}
    )
    is_main = threading.current_thread() is threading.main_thread()
    taken = {n: each for n, each in usual.items() if is_main and signal.getsignal(n) == each}
    received: list[int] = []
    raised = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal raised
        received.append(number)
        if raised:  # `timeout` sends its signal twice, and the second must not cut the clean-up
            return
        # In a finalizer an exception is lost, and an extension that is loading may abort on it.
        if holds_python_lock(frame) or _is_finalizing(frame):
            retry = threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number])
            retry.daemon = True
            retry.start()
            return
        raised = True
        raise KeyboardInterrupt if number == signal.SIGINT else Terminated

    try:
        for number in taken:
            signal.signal(number, stop)
        yield
    finally:
        raised = True
        for number, handler in taken.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _is_finalizing(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None
