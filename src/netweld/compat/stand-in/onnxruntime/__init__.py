"""What `import onnxruntime` finds after `netweld.compat.install()`."""

from netweld.compat import __version__, installation  # noqa: F401
from netweld.compat.runtime_names import *  # noqa: F403

__path__ += installation.folders()  # noqa: F405

from . import capi  # noqa: E402, F401


def __getattr__(name):
    raise AttributeError(f"netweld stands in for onnxruntime here, and has no {name!r}")
