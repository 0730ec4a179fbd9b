"""Libraries that are built on ONNX Runtime, run on it and on netweld."""
