"""ONNX Runtime's exception types, each of which is a `NetweldError` here."""

from netweld.errors import InputError, ModelError, NetweldError, UnsupportedError

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(NetweldError): ...


class RuntimeException(NetweldError): ...


class InvalidArgument(InputError): ...


class NoSuchFile(ModelError): ...


class InvalidProtobuf(ModelError): ...


class InvalidGraph(ModelError): ...


class NotImplemented(UnsupportedError): ...


# netweld never raises these five, but libraries name them in `except`.
class EPFail(NetweldError): ...


class EngineError(NetweldError): ...


class ModelLoaded(NetweldError): ...


class NoModel(NetweldError): ...


class NotFound(NetweldError): ...


class RunError(InvalidArgument, Fail, RuntimeException, RuntimeError):
    """Which of these ONNX Runtime raises for a failed run depends on the op and the method."""


class MissingInput(InputError, ValueError): ...


class MissingEntry(InputError, RuntimeError, KeyError):
    __str__ = InputError.__str__


class CannotCompile(NotImplemented, InvalidGraph, Fail):
    """ONNX Runtime tells an unknown op, an unknown domain and a missing kernel apart."""
