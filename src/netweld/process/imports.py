"""Imports onnx-ir without sympy, which would take as long as onnx and onnx-ir together.

onnx-ir needs sympy only for arithmetic on its own dims, which netweld never asks of it. It gets a
stand-in that imports the real one on first use, so an application's onnx-ir works as ever.
"""

import sys
import threading
from importlib import import_module
from types import ModuleType
from typing import Any


class _LateSympy(ModuleType):
    def __init__(self) -> None:
        super().__init__("sympy")
        self._importer: int | None = threading.get_ident()

    def _withdraw(self) -> None:
        self._importer = None
        if sys.modules.get("sympy") is self:
            sys.modules.pop("sympy", None)

    def __getattr__(self, name: str) -> Any:
        if self._importer == threading.get_ident() and not name.startswith("_"):
            # While it is imported, onnx-ir only puts functions in a table.
            return lambda *arguments: getattr(self, name)(*arguments)
        if name == "__file__":  # `inspect` and `warnings` ask every module
            raise AttributeError(name)
        self._withdraw()
        return getattr(import_module("sympy"), name)


def import_onnx_ir() -> None:
    """To be called before anything that imports it."""
    if "onnx_ir" in sys.modules:
        return
    import onnx  # noqa: F401 (so that the stand-in is in sight only briefly)

    stand_in = _LateSympy()
    sys.modules.setdefault("sympy", stand_in)
    try:
        import onnx_ir  # noqa: F401
    finally:
        stand_in._withdraw()
