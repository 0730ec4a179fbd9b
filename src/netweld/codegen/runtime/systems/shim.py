"""The calls that differ between systems. Each method writes one into a routine."""

from abc import ABC, abstractmethod

from netweld.codegen.builder.values import Int, Value
from netweld.codegen.runtime.routine import Routine

# The words to set aside for a lock, and for what sleepers wait on. Both start as zeros.
LOCK_WORDS = 16
ALIGNMENT = 128


class Shim(ABC):
    # For `fopen`: binary, and not inherited by a child process.
    read_mode: bytes

    def __init__(self, r: Routine) -> None:
        self.r = r

    @abstractmethod
    def allocate(self, size: Int) -> Value:
        """Null if it fails."""

    @abstractmethod
    def free(self, memory: Value) -> None: ...

    @abstractmethod
    def yield_core(self) -> None: ...

    @abstractmethod
    def start_thread(self, handle: Value, body: Value, argument: Value) -> None:
        """The word at `handle` is 0 if the thread cannot start."""

    @abstractmethod
    def join_thread(self, handle: Int) -> None: ...

    @abstractmethod
    def prepare_waiting(self, lock: Value, signal: Value) -> None: ...

    @abstractmethod
    def acquire(self, lock: Value) -> None: ...

    @abstractmethod
    def release(self, lock: Value) -> None: ...

    @abstractmethod
    def sleep(self, lock: Value, signal: Value) -> None: ...

    @abstractmethod
    def wake_all(self, signal: Value) -> None: ...

    @abstractmethod
    def process_number(self) -> Int:
        """It differs in a forked child."""

    @abstractmethod
    def fill_with_entropy(self, word: Value) -> None: ...

    @abstractmethod
    def usable_cores(self) -> Int:
        """0 if the system does not say."""

    def _ones(self, words: Value, count: int, is_valid: Value) -> Int:
        r, total = self.r, [self.r.value(0)]
        with r.when(is_valid, total):
            for word in r.range(0, count, carry=total):
                total[0] = r.op("add", total[0], r.intrinsic("ctpop", r.value(r.word(words, word))))
        return r.index(total[0])
