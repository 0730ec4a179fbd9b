"""`export`: a model's way from its file to a folder that C programs build against."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from netweld import formats
from netweld.codegen.features import least_isa
from netweld.errors import InputError, NetweldError
from netweld.export.files import MARK, library_files
from netweld.export.library import library_of, refuse_numpy
from netweld.export.names import chosen_name, derived_name
from netweld.files import Content, write_together
from netweld.pipeline.generate import generate
from netweld.pipeline.source import snapshot
from netweld.pipeline.tuning.search import Search
from netweld.program.machine import SYSTEMS, Machine
from netweld.runtime import cores, host
from netweld.runtime.variants import Variant
from netweld.shapes import InputShapes

_COMMON_NAMES = ("Makefile", "example.c")


def export(
    source: Path,
    folder: Path,
    *,
    name: str | None,
    input_shapes: InputShapes | None,
    isa: str | None,
    system: str | None,
    threads: int | None,
    winograd: bool,
    progress: Callable[[str], None],
    tune: bool = False,
) -> list[Path]:
    """Writes every file or none, and gives their paths."""
    name = derived_name(source.stem) if name is None else chosen_name(name)
    _refuse_to_overwrite(folder)
    machine = _machine(isa, system, threads)
    choices = None
    if tune:
        here = replace(machine, isa=host.runnable_isa(isa))
        choices = Search(snapshot(source), here, input_shapes, winograd, progress).choices()
    progress("Reading the model")
    options = machine, input_shapes, winograd, Variant(), progress
    generated = generate(formats.load(source), *options, assumes=False, choices=choices)
    library = library_of(*generated, machine.isa)
    progress("Compiling")
    files = library_files(name, library, least_isa(machine.isa, library.kernels))
    _write(folder, files)
    return [folder / file for file in files]


def obstacles(model: ir.Model) -> tuple[dict[str, int], str | None]:
    """The ops that would run in NumPy, and why an export would be refused. Changes `model`."""
    numpy_ops: dict[str, int] = {}
    try:
        interface, program, _ = generate(
            model, _machine(None, None, 1), None, False, Variant(), lambda _: None, assumes=False
        )
        numpy_ops = dict(interface.numpy_ops)
        refuse_numpy(program)
    except NetweldError as error:
        return numpy_ops, str(error)
    return numpy_ops, None


def _machine(isa: str | None, system: str | None, threads: int | None) -> Machine:
    """This host's caches say nothing about a CPU with another ISA."""
    chosen, count = host.named_isa(isa), threads or cores.usable_cores()
    chosen = replace(chosen, system=system or chosen.system)
    if chosen.architecture not in (target := SYSTEMS[chosen.system]).architectures:
        raise InputError(f"an export for {target.title} cannot have the ISA {chosen.name}")
    is_like_host = chosen.name in host.runnable_isas()
    return host.host_machine(chosen, count) if is_like_host else Machine(chosen, count)


def _refuse_to_overwrite(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    for path in (folder / name for name in _COMMON_NAMES):
        if path.is_file() and MARK.encode() not in path.read_bytes():
            raise InputError(f"{path} was not written by an export: choose another folder")


def _write(folder: Path, files: Mapping[str, Content]) -> None:
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_together({folder / name: content for name, content in files.items()})
    except BaseException as error:
        for made in missing:
            with suppress(OSError):
                made.rmdir()
        if isinstance(error, OSError):
            raise NetweldError(f"cannot make {folder}: {error.strerror}") from error
        raise
