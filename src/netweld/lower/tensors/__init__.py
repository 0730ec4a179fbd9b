"""Where tensors lie: layouts, channel lists, buffers and constants."""
