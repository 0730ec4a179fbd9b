"""Products with packed matrices, and lookups in them."""

from netweld.codegen.kernels.matrices.decoded import emit_decoded
from netweld.codegen.kernels.matrices.limbed import emit_limbed
from netweld.codegen.kernels.matrices.lookup import emit_lookup
from netweld.codegen.kernels.matrices.paired import emit_paired
from netweld.codegen.kernels.matrices.streamed import emit_streamed

__all__ = ["emit_decoded", "emit_limbed", "emit_lookup", "emit_paired", "emit_streamed"]
