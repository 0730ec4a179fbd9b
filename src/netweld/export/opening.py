"""The exported functions that open and close a model. library.h.jinja says what they promise."""

from enum import IntEnum

from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.features import ABLE_SYMBOL
from netweld.codegen.runtime.routine import NULL, Module, Routine
from netweld.codegen.runtime.systems import system
from netweld.export.status import Error
from netweld.export.weights import CHECKSUM_WORD, HEADER_BYTES, KIND_BYTES
from netweld.program.checksum import MULTIPLIER

MAX_THREADS = 256
SPARE_FRAMES = 64


class Model(IntEnum):
    """The words of an open model. It has its `TEAM` and `FRAMES` while no run has them."""

    WEIGHTS, OWN_MEMORY, THREADS, PROCESS, TEAM, SEED, DRAWS, FRAMES = range(8)


def take_team(r: Routine, model: Value) -> Value:
    """Null while another run has the team, and in a forked child, where its threads are gone."""
    team = [NULL]
    with r.when(r.equal(system(r).process_number(), r.word(model, Model.PROCESS)), team):
        team[0] = r.update("xchg", model, Model.TEAM, NULL, "acquire")
    return team[0]


def _emit_frames(module: Module) -> None:
    # Trades a frame, or null, with the spare ones until what it holds is of the other kind. So it
    # takes a spare frame or stores one; at the end of the list it gives back what it holds.
    with module.routine("trade_frame", "pointer", "pointer", returns="pointer") as (r, given):
        model, held, is_taking = given[0], [given[1]], r.equal(given[1], NULL)
        for number in r.range(0, SPARE_FRAMES, carry=held):
            held[0] = r.update("xchg", model, number + Model.FRAMES.value, held[0], "acq_rel")
            r.give_if(r.unequal(r.equal(held[0], NULL), is_taking), held[0])
        r.give(held[0])
    with module.routine("free_frame", "pointer") as (r, (frame,)), r.when(r.unequal(frame, NULL)):
        r.call("netweld_release", frame)
        system(r).free(frame)
    with module.routine("free_spare_frames", "pointer") as (r, (model,)):
        for number in r.range(0, SPARE_FRAMES):
            r.call(
                "free_frame", r.update("xchg", model, number + Model.FRAMES.value, NULL, "acquire")
            )


def _differ(r: Routine, left: Value, right: Value, size: Int) -> Value:
    return r.compare("ne", r.result("int32", "memcmp", left, right, size), 0)


def _emit_checks(module: Module, header: Value, size: int) -> None:
    with module.routine("check_header", "pointer", "int64", returns="int32") as (r, (start, given)):
        is_short = r.compare("ult", given, KIND_BYTES)
        r.give_if(is_short, Error.ERROR_NOT_WEIGHTS)
        r.give_if(_differ(r, start, header, KIND_BYTES), Error.ERROR_NOT_WEIGHTS)
        r.give_if(r.compare("ult", given, HEADER_BYTES), Error.ERROR_DAMAGED_WEIGHTS)
        r.give_if(_differ(r, start, header, HEADER_BYTES), Error.ERROR_WRONG_WEIGHTS)
        r.give(Error.OK)
    with module.routine("check_weights", "pointer", "int64", returns="int32") as (
        r,
        (start, given),
    ):
        r.give_if(r.unequal(given, size), Error.ERROR_DAMAGED_WEIGHTS)
        total = [r.value(0)]
        for number in r.range(0, size // 8, carry=total):
            word = r.load(r.at(start, number), "int64", vector=False)
            total[0] = r.op("add", r.op("mul", total[0], MULTIPLIER - 2**64), word)
        r.give_if(r.unequal(total[0], r.word(header, CHECKSUM_WORD)), Error.ERROR_DAMAGED_WEIGHTS)
        r.give(Error.OK)


def _give_error(r: Routine, status: Value) -> None:
    r.give_if(r.compare("ne", status, Error.OK), status)


def _emit_reading(module: Module, size: int) -> None:
    """Leaves the address of new memory at `place`, even where the weights are wrong."""
    with module.routine("read_weights", "pointer", "pointer", returns="int32") as (
        r,
        (file, place),
    ):
        found = r.words_on_stack(HEADER_BYTES // 8)
        length = r.result("int64", "fread", found, 1, HEADER_BYTES, file)
        _give_error(r, r.result("int32", "check_header", found, length))
        r.put(place, 0, weights := system(r).allocate(size + 1))
        r.give_if(r.equal(weights, NULL), Error.ERROR_MEMORY)
        length = r.result("int64", "fread", weights, 1, size + 1, file)
        r.give(r.result("int32", "check_weights", weights, length))


def _emit_start(module: Module) -> None:
    types = "pointer", "pointer", "pointer", "int32"
    with module.routine("start", *types, returns="int32") as (r, (result, weights, own, asked)):
        model = r.result("pointer", "calloc", Model.FRAMES + SPARE_FRAMES, 8)
        r.give_if(r.equal(model, NULL), Error.ERROR_MEMORY)
        # Threads beyond the cores would only take turns, so they are not started.
        wanted, cores = r.index(r.convert("zext", asked, "int64")), system(r).usable_cores()
        fewer, either = r.minimum(wanted, cores), r.maximum(r.maximum(wanted, cores), 1)
        threads = r.minimum(r.choose(r.less(0, fewer), fewer, either), MAX_THREADS)
        r.put(model, Model.WEIGHTS, weights)
        r.put(model, Model.OWN_MEMORY, own)
        r.put(model, Model.THREADS, threads)
        r.put(model, Model.PROCESS, system(r).process_number())
        system(r).fill_with_entropy(r.at(model, Model.SEED))
        with r.when(r.less(1, threads)):
            r.put(model, Model.TEAM, r.result("pointer", "netweld_team_create", threads))
        r.put(result, 0, model)
        r.give(Error.OK)


def _begin(r: Routine, result: Value, source: Value, threads: Value) -> None:
    r.give_if(r.equal(result, NULL), Error.ERROR_ARGUMENT)
    r.put(result, 0, NULL)
    r.give_if(r.op("or", r.equal(source, NULL), r.compare("slt", threads, 0)), Error.ERROR_ARGUMENT)
    r.give_if(r.negated(r.result("bool", ABLE_SYMBOL)), Error.ERROR_CPU)


def emit_opening(module: Module, name: str, header: bytes, size: int) -> None:
    _emit_frames(module)
    _emit_checks(module, module.constant("header", header), size)
    _emit_reading(module, size)
    _emit_start(module)
    types: tuple[str, ...] = "pointer", "pointer", "int32"
    with module.routine(f"{name}_open", *types, returns="int32") as (r, (result, path, threads)):
        _begin(r, result, path, threads)
        file = r.result("pointer", "fopen", path, module.constant("read_mode", system(r).read_mode))
        r.give_if(r.equal(file, NULL), Error.ERROR_FILE)
        r.put(place := r.words_on_stack(1), 0, NULL)
        content = r.result("int32", "read_weights", file, place)
        is_readable = r.compare("eq", r.result("int32", "ferror", file), 0)
        r.call("fclose", file)
        status = [r.pick(is_readable, content, literal(Error.ERROR_FILE, "int32"))]
        with r.when(r.compare("eq", status[0], Error.OK), status):
            status[0] = r.result("int32", "start", result, *[r.pointer(place)] * 2, threads)
        with r.when(r.compare("ne", status[0], Error.OK)):
            system(r).free(r.pointer(place))
        r.give(status[0])
    types = "pointer", "pointer", "int64", "int32"
    with module.routine(f"{name}_open_memory", *types, returns="int32") as (r, given):
        result, file, length, threads = given
        _begin(r, result, file, threads)
        _give_error(r, r.result("int32", "check_header", file, length))
        weights = r.advance(file, HEADER_BYTES, "uint8")
        _give_error(r, r.result("int32", "check_weights", weights, r.index(length) - HEADER_BYTES))
        r.give(r.result("int32", "start", result, weights, NULL, threads))
    with module.routine(f"{name}_seed", "pointer", "int64") as (r, (model, seed)):
        r.give_if(r.equal(model, NULL))
        r.put(model, Model.SEED, seed)
        r.put(model, Model.DRAWS, 0)
    with module.routine(f"{name}_close", "pointer") as (r, (model,)):
        r.give_if(r.equal(model, NULL))
        with r.when(r.unequal(team := take_team(r, model), NULL)):
            r.call("netweld_team_destroy", team)
        r.call("free_spare_frames", model)
        system(r).free(r.pointer(model, Model.OWN_MEMORY))
        r.call("free", model)
