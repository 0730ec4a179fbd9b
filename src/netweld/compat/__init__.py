"""Other tools' signatures, so that switching to netweld is a change of one import."""

from netweld.compat.inference_session import InferenceSession, get_available_providers, get_device
from netweld.compat.optimizers import simplify, slim
from netweld.compat.runtime_options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "simplify",
    "slim",
]
