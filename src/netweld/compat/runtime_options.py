"""ONNX Runtime's option classes.

Graph optimization levels, arenas, execution modes and logging tune ONNX Runtime itself and
change no answer, so they are accepted and have no effect.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from netweld.errors import UnsupportedError


def set_default_logger_severity(severity: int) -> None:
    """netweld keeps no log."""


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _fixed_dims: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._fixed_dims[name] = size

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(f"register_custom_ops_library is not supported: cannot use {path}")


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
