"""What the runtime needs of the system: memory, threads and waiting, on libc and pthreads."""

from netweld.codegen.runtime.routine import NULL, Routine
from netweld.codegen.values import Int, Value, literal

# The words to set aside for a lock, and for what sleepers wait on.
LOCK_WORDS = 16

# Binary, and closed in a child process.
READ_MODE = b"rbe\0"

_LINE, _PAGE, _HUGE_PAGE, _MADV_HUGEPAGE = 128, 4096, 2 << 20, 14
_AFFINITY_WORDS = 16


def allocate(r: Routine, size: Int) -> Value:
    """Null if it fails. Large blocks ask for huge pages."""
    is_large = r.less(_HUGE_PAGE, size)
    alignment = r.choose(is_large, _PAGE, _LINE)
    rounded = (size // alignment + 1) * alignment
    memory = r.result("pointer", "aligned_alloc", alignment, rounded)
    with r.when(r.every([is_large, r.unequal(memory, NULL)])):
        r.call("madvise", memory, rounded, literal(_MADV_HUGEPAGE, "int32"))
    return memory


def free(r: Routine, memory: Value) -> None:
    r.call("free", memory)


def pause(r: Routine) -> None:
    """Tells the core that this is a spin loop."""
    if r.isa.architecture == "x86_64":
        r.call("llvm.x86.sse2.pause")
    else:
        r.call("llvm.aarch64.isb", literal(15, "int32"))


def yield_core(r: Routine) -> None:
    r.call("sched_yield")


def start_thread(r: Routine, handle: Value, body: Value, argument: Value) -> None:
    """The word at `handle` is 0 if the thread cannot start."""
    error = r.result("int32", "pthread_create", handle, NULL, body, argument)
    with r.when(r.compare("ne", error, 0)):
        r.put(handle, 0, 0)


def join_thread(r: Routine, handle: Int) -> None:
    r.call("pthread_join", handle, NULL)


def prepare_waiting(r: Routine, lock: Value, signal: Value) -> None:
    r.call("pthread_mutex_init", lock, NULL)
    r.call("pthread_cond_init", signal, NULL)


def acquire(r: Routine, lock: Value) -> None:
    r.call("pthread_mutex_lock", lock)


def release(r: Routine, lock: Value) -> None:
    r.call("pthread_mutex_unlock", lock)


def sleep(r: Routine, lock: Value, signal: Value) -> None:
    r.call("pthread_cond_wait", signal, lock)


def wake_all(r: Routine, signal: Value) -> None:
    r.call("pthread_cond_broadcast", signal)


def process_number(r: Routine) -> Int:
    return r.index(r.convert("zext", r.result("int32", "getpid"), "int64"))


def fill_with_entropy(r: Routine, word: Value) -> None:
    r.call("getentropy", word, 8)


def usable_cores(r: Routine) -> Int:
    """0 if the system does not say."""
    mask = r.words_on_stack(_AFFINITY_WORDS)
    error = r.result("int32", "sched_getaffinity", literal(0, "int32"), 8 * _AFFINITY_WORDS, mask)
    count = [r.value(0)]
    with r.when(r.compare("eq", error, 0), count):
        for word in r.range(0, _AFFINITY_WORDS, carry=count):
            count[0] = r.op("add", count[0], r.intrinsic("ctpop", r.value(r.word(mask, word))))
    return r.index(count[0])
