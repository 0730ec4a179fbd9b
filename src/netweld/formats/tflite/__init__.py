"""TFLite and Circle files to and from a graph whose ops stay themselves, losing nothing."""

import onnx_ir as ir

from netweld.formats.tflite.records import Dialect


def read(data: bytes) -> ir.Model:
    """The model in a TFLite or Circle file. Its constants are views of `data`."""
    # ONNX users should not pay for importing the schema.
    from netweld.formats.tflite.reader import read_model

    return read_model(data)


def write(model: ir.Model, suffix: str) -> bytes:
    """The file for a model that `read` made; `suffix` is ".tflite" or ".circle"."""
    from netweld.formats.tflite.writer import write_model

    return write_model(model, Dialect[suffix.lstrip(".").upper()])
