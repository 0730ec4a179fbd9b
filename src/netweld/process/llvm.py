"""llvmlite, which is not installed where it has no wheel."""

from netweld.errors import UnsupportedError

__all__ = ["llvm"]


class NoCompiler(UnsupportedError, ImportError):
    pass


try:
    import llvmlite.binding as llvm
except ModuleNotFoundError as error:
    raise NoCompiler(
        "compiling needs llvmlite, which is not installed; netweld's installation leaves it out "
        "on a system for which it has no wheel, where only optimizing works"
    ) from error
