"""Attention, for many queries and for few."""

from netweld.codegen.kernels.attention.few import emit_attend_few
from netweld.codegen.kernels.attention.many import emit_attend_many

__all__ = ["emit_attend_few", "emit_attend_many"]
