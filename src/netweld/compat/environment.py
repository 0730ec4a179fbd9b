"""ONNX Runtime's settings and facts for the whole process."""

import warnings
from enum import IntEnum

CPU = "CPUExecutionProvider"
# The release whose interface this follows. Libraries compare it with the versions that they need.
VERSION = "1.32.0"


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_ep_devices() -> list[object]:
    """There is no device to choose."""
    return []


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    from importlib import metadata

    return f"netweld {metadata.version('netweld')}, standing in for ONNX Runtime {VERSION}"


def set_seed(seed: int) -> None:
    warnings.warn("set_seed has no effect in netweld: give the random op a seed", stacklevel=2)


def set_default_logger_severity(severity: int) -> None:
    """netweld keeps no log."""


def _without_effect(*arguments: object, **keywords: object) -> None:
    """netweld has no log, telemetry or GPU libraries, and shares its threads and memory anyway."""


set_default_logger_verbosity = disable_telemetry_events = enable_telemetry_events = _without_effect
preload_dlls = set_global_thread_pool_sizes = create_and_register_allocator = _without_effect


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    __init__ = _without_effect


class OrtArenaCfg:
    __init__ = _without_effect
