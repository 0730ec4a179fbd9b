"""ONNX Runtime's option classes. Stored pickles name this module.

Graph optimization levels, arenas, execution modes and logging tune ONNX Runtime itself and
change no answer, so they are accepted and have no effect.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from netweld.compat.exceptions import MissingEntry
from netweld.errors import UnsupportedError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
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
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _fixed_dims: dict[str, int] = field(default_factory=dict, init=False)
    _denoted_dims: dict[str, int] = field(default_factory=dict, init=False)
    _initializers: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        SessionOptions.__init__(self)  # an older pickle lacks the later fields
        for name, value in state[1].items():
            setattr(self, name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._fixed_dims[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_dims[denotation.lower()] = int(size)

    def add_initializer(self, name: str, value: Any) -> None:
        self._initializers[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        self._initializers.update(zip(names, map(np.asarray, values), strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = bytes(buffer)[:length]

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(f"register_custom_ops_library is not supported: cannot use {path}")


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise UnsupportedError("add_active_adapter is not supported: feed the adapter's weights")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise MissingEntry(f"the options have no entry {key!r}")
    return entries[key]
