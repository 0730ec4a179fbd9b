"""The rank that has won for each layer, on this CPU, with this ISA and so many threads."""

import json

from netweld.pipeline.cache import folder, keys
from netweld.process.llvm import llvm
from netweld.program.machine import Machine


def _key(machine: Machine) -> str:
    return keys.digest_of("winners", keys.generator_digest(), llvm.get_host_cpu_name(), machine)


def known(machine: Machine) -> dict[str, int]:
    ranks: dict[str, int] = json.loads(folder.read_note(_key(machine)) or b"{}")
    return ranks


def keep(machine: Machine, ranks: dict[str, int]) -> None:
    """Of two processes that write at once, one's layers are timed again some day."""
    folder.write_note(_key(machine), json.dumps(known(machine) | ranks).encode())
