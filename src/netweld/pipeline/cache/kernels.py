"""Object code by the hash of its text, so that models share their kernels."""

from netweld.pipeline.cache import folder, keys
from netweld.program.machine import Isa


def _name(text: str, isa: Isa) -> str:
    return keys.digest_of_text(keys.compiler_digest() + ascii(isa) + text) + folder.KERNEL


def load(text: str, isa: Isa) -> bytes | None:
    return folder.read_checked(_name(text, isa))


def save(text: str, isa: Isa, code: bytes) -> None:
    folder.write_checked(_name(text, isa), code)
