"""Quantized models: tensors stay integer codes, and layers multiply those."""
