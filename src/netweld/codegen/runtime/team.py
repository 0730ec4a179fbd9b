"""A team of threads that shares out the tasks of one step.

Each thread has a seat with a range of tasks. It takes from the front of its own, then from the
back of others'. A step ends when its tasks are done, not when its threads have come by, so a
worker that is asleep or descheduled delays nobody.
"""

from enum import IntEnum

from netweld.codegen.builder.values import Index, Int, Value, literal
from netweld.codegen.runtime.routine import NULL, Module, Routine, address_of
from netweld.codegen.runtime.systems import system
from netweld.codegen.runtime.systems.shim import LOCK_WORDS

# A waiting thread offers its core to others now and then; a worker sleeps after about 1 ms.
_SPINS_PER_YIELD, _SPINS_BEFORE_SLEEP = 1024, 32768
# How many seats a worker looks into. The caller looks into all.
_VICTIMS = 4
_SEAT_WORDS = 16
# A range is its end times this, plus its start.
_HIGH = 1 << 32


class Team(IntEnum):
    """Words that different threads write are two cache lines apart."""

    LOCK = 0
    SIGNAL = LOCK_WORDS
    THREADS = 2 * LOCK_WORDS
    STOP = THREADS + 1
    SLEEPERS = THREADS + 2
    DONE = THREADS + _SEAT_WORDS
    SEATS = DONE + _SEAT_WORDS


class Seat(IntEnum):
    RANGE, KERNEL, ARGUMENTS, FRAME, SCRATCH, STRIDE = range(6)
    THREAD, TEAM, NUMBER = range(8, 11)


def _seat(r: Routine, team: Value, number: Int) -> Value:
    return r.at(team, number * _SEAT_WORDS + Team.SEATS.value)


def _relax(r: Routine, spins: Int) -> None:
    is_due = r.equal(spins % _SPINS_PER_YIELD, _SPINS_PER_YIELD - 1)
    with r.when(is_due):
        system(r).yield_core()
    if r.isa.architecture == "x86_64":
        r.call("llvm.x86.sse2.pause")
    else:
        r.call("llvm.aarch64.isb", literal(15, "int32"))


def _wake(r: Routine, team: Value) -> None:
    system(r).acquire(r.at(team, Team.LOCK))
    r.put(team, Team.SLEEPERS, 0, "monotonic")
    system(r).wake_all(r.at(team, Team.SIGNAL))
    system(r).release(r.at(team, Team.LOCK))


def _claimed(r: Routine, seat: Value, seen: Index, rest: Int) -> Value:
    text = f"cmpxchg {seat}, {r.value(seen)}, {r.value(rest)} acquire monotonic"
    return r.emit(f"extractvalue {{i64, i1}} {r.emit(text, 'int64').ref}, 1", "bool")


def _emit_drain(module: Module) -> None:
    """Runs what tasks it can claim, and gives their number.

    The step cannot end before they are reported, so whatever is read after the first claim
    belongs to that step.
    """
    with module.routine("drain", "pointer", "int64", "int64", returns="int64") as (r, given):
        team, me, victims = given[0], r.index(given[1]), r.index(given[2])
        threads, count = r.word(team, Team.THREADS), [r.value(0)]
        for turn in r.range(0, victims, carry=count):
            seat, is_own = _seat(r, team, (me + turn) % threads), r.equal(turn, 0)
            with r.repeat(count) as leave:
                seen = r.word(seat, Seat.RANGE, "monotonic")
                begin, end = seen % _HIGH, seen // _HIGH
                leave(r.negated(r.less(begin, end)))
                taken = (end - begin + 1) // 2
                rest = r.choose(is_own, seen + taken, seen - taken * _HIGH)
                with r.when(_claimed(r, seat, seen, rest), count):
                    skipped = r.word(seat, Seat.STRIDE) * me
                    scratch = r.advance(r.pointer(seat, Seat.SCRATCH), skipped, "uint8")
                    with r.when(r.equal(count[0], 0)):
                        r.put(scratch, 0, -1)
                    first = r.choose(is_own, begin, end - taken)
                    kernel, arguments, frame = (
                        r.pointer(seat, word) for word in (Seat.KERNEL, Seat.ARGUMENTS, Seat.FRAME)
                    )
                    r.call(kernel, arguments, frame, first, first + taken, scratch)
                    count[0] = r.value(r.index(count[0]) + taken)
        r.give(count[0])


def _emit_worker(module: Module) -> None:
    with module.routine("worker", "pointer", returns="pointer") as (r, (seat,)):
        team, me = r.pointer(seat, Seat.TEAM), r.word(seat, Seat.NUMBER)
        victims, lock = r.minimum(r.word(team, Team.THREADS), _VICTIMS), r.at(team, Team.LOCK)
        with r.repeat():
            spins = [r.value(0)]
            with r.repeat(spins) as leave:
                seen = r.word(seat, Seat.RANGE, "monotonic")
                leave(r.less(seen % _HIGH, seen // _HIGH))
                _relax(r, r.index(spins[0]))
                spins[0] = r.op("add", spins[0], 1)
                with r.when(r.equal(spins[0], _SPINS_BEFORE_SLEEP), spins):
                    system(r).acquire(lock)
                    with r.when(r.unequal(r.word(team, Team.STOP, "monotonic"), 0)):
                        system(r).release(lock)
                        r.give(NULL)
                    r.put(team, Team.SLEEPERS, 1, "monotonic")
                    system(r).sleep(lock, r.at(team, Team.SIGNAL))
                    system(r).release(lock)
                    spins[0] = r.value(0)
            count = r.result("int64", "drain", team, me, victims)
            with r.when(r.unequal(count, 0)):
                r.update("add", team, Team.DONE, count, "release")


def _emit_share(module: Module) -> None:
    """Runs a step on `width` threads. The other parameters are the words of a seat, in order."""
    types = "pointer", "int64", "int64", "pointer", "pointer", "pointer", "pointer", "int64"
    with module.routine("share", *types) as (r, (team, wanted, count, *step)):
        tasks, width = r.index(count), r.minimum(r.index(wanted), r.word(team, Team.THREADS))
        r.put(team, Team.DONE, 0, "monotonic")
        for published in r.range(0, width):
            number = width - 1 - published
            seat = _seat(r, team, number)
            for word, content in enumerate(step, Seat.KERNEL):
                r.put(seat, word, content)
            begin, end = (tasks * edge // width for edge in (number, number + 1))
            r.put(seat, Seat.RANGE, end * _HIGH + begin, "release")
        with r.when(r.unequal(r.word(team, Team.SLEEPERS, "monotonic"), 0)):
            _wake(r, team)
        expected = tasks - r.index(r.result("int64", "drain", team, 0, width))
        spins = [r.value(0)]
        with r.repeat(spins) as leave:
            leave(r.equal(r.word(team, Team.DONE, "acquire"), expected))
            _relax(r, r.index(spins[0]))
            spins[0] = r.op("add", spins[0], 1)


def emit_team(module: Module) -> None:
    _emit_drain(module)
    _emit_worker(module)
    _emit_share(module)
    # The caller is one of the threads. A worker that cannot start is not missed.
    with module.routine("netweld_team_create", "int64", returns="pointer") as (r, (count,)):
        threads = r.index(count)
        size = (threads * _SEAT_WORDS + Team.SEATS.value) * 8
        team = system(r).allocate(size)
        r.give_if(r.equal(team, NULL), NULL)
        r.call("memset", team, literal(0, "int32"), size)
        system(r).prepare_waiting(r.at(team, Team.LOCK), r.at(team, Team.SIGNAL))
        r.put(team, Team.THREADS, threads)
        for number in r.range(1, threads):
            seat = _seat(r, team, number)
            r.put(seat, Seat.TEAM, team)
            r.put(seat, Seat.NUMBER, number)
            system(r).start_thread(r.at(seat, Seat.THREAD), address_of("worker"), seat)
        r.give(team)
    with module.routine("netweld_team_destroy", "pointer") as (r, (team,)):
        r.put(team, Team.STOP, 1, "monotonic")
        _wake(r, team)
        for number in r.range(1, r.word(team, Team.THREADS)):
            thread = r.word(_seat(r, team, number), Seat.THREAD)
            with r.when(r.unequal(thread, 0)):
                system(r).join_thread(thread)
        system(r).free(team)
