"""Where a change in rounding would become a change in the answer."""

from netweld.rounding.analysis import Rounding

__all__ = ["Rounding"]
