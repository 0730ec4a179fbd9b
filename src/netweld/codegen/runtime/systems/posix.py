"""Linux and macOS, on libc and pthreads."""

from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.runtime.routine import NULL
from netweld.codegen.runtime.systems.shim import ALIGNMENT, Shim

_PAGE, _HUGE_PAGE, _MADV_HUGEPAGE = 4096, 2 << 20, 14
_AFFINITY_WORDS = 16
_MACOS_SC_NPROCESSORS_ONLN = 58


class _Posix(Shim):
    read_mode = b"rbe\0"

    def allocate(self, size: Int) -> Value:
        return self._aligned(size, ALIGNMENT)

    def _aligned(self, size: Int, alignment: Int) -> Value:
        whole = (size // alignment + 1) * alignment
        return self.r.result("pointer", "aligned_alloc", alignment, whole)

    def free(self, memory: Value) -> None:
        self.r.call("free", memory)

    def yield_core(self) -> None:
        self.r.call("sched_yield")

    def start_thread(self, handle: Value, body: Value, argument: Value) -> None:
        error = self.r.result("int32", "pthread_create", handle, NULL, body, argument)
        with self.r.when(self.r.compare("ne", error, 0)):
            self.r.put(handle, 0, 0)

    def join_thread(self, handle: Int) -> None:
        self.r.call("pthread_join", handle, NULL)

    def prepare_waiting(self, lock: Value, signal: Value) -> None:
        self.r.call("pthread_mutex_init", lock, NULL)
        self.r.call("pthread_cond_init", signal, NULL)

    def acquire(self, lock: Value) -> None:
        self.r.call("pthread_mutex_lock", lock)

    def release(self, lock: Value) -> None:
        self.r.call("pthread_mutex_unlock", lock)

    def sleep(self, lock: Value, signal: Value) -> None:
        self.r.call("pthread_cond_wait", signal, lock)

    def wake_all(self, signal: Value) -> None:
        self.r.call("pthread_cond_broadcast", signal)

    def process_number(self) -> Int:
        return self.r.index(self.r.convert("zext", self.r.result("int32", "getpid"), "int64"))

    def fill_with_entropy(self, word: Value) -> None:
        self.r.call("getentropy", word, 8)


class Linux(_Posix):
    def allocate(self, size: Int) -> Value:
        """Large blocks ask for huge pages."""
        r, is_large = self.r, self.r.less(_HUGE_PAGE, size)
        memory = self._aligned(size, r.choose(is_large, _PAGE, ALIGNMENT))
        with r.when(r.every([is_large, r.unequal(memory, NULL)])):
            r.call("madvise", memory, size, literal(_MADV_HUGEPAGE, "int32"))
        return memory

    def usable_cores(self) -> Int:
        r, mask, own = self.r, self.r.words_on_stack(_AFFINITY_WORDS), literal(0, "int32")
        error = r.result("int32", "sched_getaffinity", own, 8 * _AFFINITY_WORDS, mask)
        return self._ones(mask, _AFFINITY_WORDS, r.compare("eq", error, 0))


class MacOS(_Posix):
    def usable_cores(self) -> Int:
        count = self.r.result("int64", "sysconf", literal(_MACOS_SC_NPROCESSORS_ONLN, "int32"))
        return self.r.maximum(self.r.index(count), 0)
