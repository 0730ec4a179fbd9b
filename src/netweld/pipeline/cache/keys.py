"""Digests of what a compiled model depends on: files, options, and the generator itself."""

import hashlib
import os
import sys
import time
from functools import cache
from importlib.util import find_spec
from io import BufferedReader
from pathlib import Path

from netweld.pipeline.cache import folder
from netweld.program.machine import SYSTEMS

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = ("circle_schema", "llvmlite", "numpy", "onnx", "onnx_ir")
# Smaller files are hashed every time. Larger ones never: their stamp alone stands for them.
_NOTED_BYTES, _HASHED_BYTES = 1 << 20, 2 << 30
# File times are this coarse at worst, so a younger file could change and keep its stamp.
_SETTLED_NANOSECONDS = 2 * 10**9


def digest_of(*facts: object) -> str:
    return digest_of_text(ascii(facts))


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(file: BufferedReader) -> str:
    """The SHA-256 of a file that is open at its start, or the note of an earlier one."""
    status, now = os.fstat(file.fileno()), time.time_ns()
    key = digest_of("file", stamp(status))
    if status.st_size > _HASHED_BYTES:
        return key
    changed = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns
    noted = status.st_size >= _NOTED_BYTES and now - changed > _SETTLED_NANOSECONDS
    if noted and (note := folder.read_note(key)):
        return note.decode()
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    if noted:
        folder.write_note(key, digest.encode())
    return digest


@cache
def generator_digest() -> str:
    """Covers netweld's source, and the versions of its libraries without importing them."""
    digest = hashlib.sha256(ascii(list(map(_version, _LIBRARIES))).encode())
    for path in sorted(_PACKAGE.rglob("*.py"), key=str):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def compiler_digest() -> str:
    """Covers what turns a kernel's text into object code."""
    options = [path.read_bytes() for path in _PACKAGE.glob("codegen/target.py")]
    return digest_of(_version("llvmlite"), SYSTEMS, options)


@cache
def _version(library: str) -> list[str]:
    if (spec := find_spec(library)) and spec.origin:
        return sorted(path.name for path in Path(spec.origin).parents[1].glob(f"{library}-*-info"))
    return []
