"""The expansions, by family. Importing this package fills the registry."""

from netweld.expand.ops import (  # noqa: F401
    dynamic_quantization,
    experimental,
    quantization,
)
