"""The command line: one module per command.

A command imports onnx, NumPy and LLVM inside its body, so that `--help` stays fast. Even typer is
imported only once Ctrl-C is looked after.
"""

import io
import signal
import sys

from netweld.process import signals
from netweld.process.garbage import collected_rarely

# Each is the function of that name in the module of that name, in the order of `--help`.
COMMANDS = ["demo", "optimize", "shapes", "run", "bench", "export", "cache"]


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 on a refusal, 2 on wrong usage and 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with signals.unwinding(interrupts=True), collected_rarely():
            from netweld.cli.app import run

            run(arguments)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
