"""Other tools' signatures, so that switching to netweld is a change of one import, or of none."""

from netweld.compat import capi, environment, runtime_names
from netweld.compat.installation import install
from netweld.compat.runtime_names import *  # noqa: F403
from netweld.compat.simplifiers.signatures import simplify, slim

__version__ = environment.VERSION
__all__ = ["capi", "install", "simplify", "slim"]
__all__ += runtime_names.__all__
