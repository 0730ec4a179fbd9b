"""Making `import onnxruntime` give netweld.

The stand-in is an ordinary package, in a folder that is put first on the import path. So a spawned
`multiprocessing` child gets it too, and `importlib.metadata` finds the record beside it.
"""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from netweld.errors import NetweldError
from netweld.process.workers import STAND_IN, import_path

_NAME = "onnxruntime"


def install() -> None:
    """For the rest of this process, `import onnxruntime` gives netweld."""
    imported = sys.modules.get(_NAME)
    origin = Path(getattr(imported, "__file__", None) or "")
    if origin.is_relative_to(STAND_IN):
        return
    if imported is not None and not origin.is_relative_to(Path(__file__).parent):
        raise NetweldError(
            "onnxruntime is already imported, so netweld cannot stand in for it: call "
            "netweld.compat.install() before any import that uses it, or start the program "
            "with `python -m netweld.compat`"
        )
    sys.modules.pop(_NAME, None)
    sys.path.insert(0, STAND_IN)
    importlib.import_module(_NAME)


def folders() -> list[str]:
    """Where the stand-in's submodules are: here, and then among the real package's tools."""
    return [str(Path(__file__).parent), *real_folders()]


def real_folders(*subfolder: str) -> list[str]:
    real = PathFinder.find_spec(_NAME, import_path())
    found = real.submodule_search_locations if real else None
    return [str(Path(folder, *subfolder)) for folder in found or ()]
