"""The disk cache of compiled models. Whatever goes wrong in it costs only time."""
