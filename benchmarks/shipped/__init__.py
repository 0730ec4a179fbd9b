"""Models in the forms that people ship: quantized, fused, with a detection head or a KV cache."""
