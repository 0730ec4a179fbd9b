"""Windows, on kernel32 and either C runtime."""

from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.runtime.routine import NULL
from netweld.codegen.runtime.systems.shim import ALIGNMENT, Shim

_NO_FLAGS, _INFINITE = literal(0, "int32"), literal(-1, "int32")
_THIS_PROCESS = -1


class Windows(Shim):
    read_mode = b"rbN\0"

    def allocate(self, size: Int) -> Value:
        return self.r.result("pointer", "_aligned_malloc", size + ALIGNMENT, ALIGNMENT)

    def free(self, memory: Value) -> None:
        self.r.call("_aligned_free", memory)

    def yield_core(self) -> None:
        self.r.call("SwitchToThread")

    def start_thread(self, handle: Value, body: Value, argument: Value) -> None:
        thread = self.r.result("int64", "CreateThread", NULL, 0, body, argument, _NO_FLAGS, NULL)
        self.r.put(handle, 0, thread)

    def join_thread(self, handle: Int) -> None:
        self.r.call("WaitForSingleObject", handle, _INFINITE)
        self.r.call("CloseHandle", handle)

    def prepare_waiting(self, lock: Value, signal: Value) -> None:
        """Zeros are a free lock, and a signal that nobody waits on."""

    def acquire(self, lock: Value) -> None:
        self.r.call("AcquireSRWLockExclusive", lock)

    def release(self, lock: Value) -> None:
        self.r.call("ReleaseSRWLockExclusive", lock)

    def sleep(self, lock: Value, signal: Value) -> None:
        self.r.call("SleepConditionVariableSRW", signal, lock, _INFINITE, _NO_FLAGS)

    def wake_all(self, signal: Value) -> None:
        self.r.call("WakeAllConditionVariable", signal)

    def process_number(self) -> Int:
        return 0  # there is no fork

    def fill_with_entropy(self, word: Value) -> None:
        for half in range(2):
            self.r.call("rand_s", self.r.advance(word, half, "int32"))

    def usable_cores(self) -> Int:
        r, masks = self.r, self.r.words_on_stack(2)
        found = r.result("int32", "GetProcessAffinityMask", _THIS_PROCESS, masks, r.at(masks, 1))
        return self._ones(masks, 1, r.compare("ne", found, 0))
