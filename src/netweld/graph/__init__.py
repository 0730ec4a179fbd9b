"""Safe edits and queries on onnx-ir graphs."""
