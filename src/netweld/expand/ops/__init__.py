"""The expansions, by family. Importing this package fills the registry."""

from netweld.expand.ops import (  # noqa: F401
    attention,
    block_quantization,
    dynamic_quantization,
    experimental,
    fused,
    grouped_attention,
    normalization,
    plain,
    quantization,
)
