"""A neural-network optimizer and CPU compiler."""

from netweld.errors import NetweldError

__all__ = ["NetweldError"]
