"""The rules for standard ONNX ops, one family to a module."""
