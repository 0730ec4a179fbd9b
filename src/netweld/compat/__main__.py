"""Runs a Python program with netweld standing in for ONNX Runtime."""

import runpy
import sys
from pathlib import Path

from netweld.compat import install

_USAGE = "usage: python -m netweld.compat (SCRIPT | -m MODULE) [ARGUMENT ...]"


def main(words: list[str]) -> None:
    is_module = words[:1] == ["-m"]
    sys.argv[:] = words[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        asked = sys.argv[:1] in (["-h"], ["--help"])
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    if is_module:
        install()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    script = Path(sys.argv[0])
    if not script.exists():
        sys.exit(f"error: there is no script {script}")
    if not sys.flags.safe_path:  # as `python SCRIPT` has it
        sys.path[0] = str(script.resolve().parent)
    install()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
