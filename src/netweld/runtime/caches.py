"""The sizes of the CPU's data caches, by level, as each system tells them."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    # SYSTEM_LOGICAL_PROCESSOR_INFORMATION: the relation, and a cache's level, size and type.
    _ENTRY, _RELATION_CACHE, _INSTRUCTIONS = struct.Struct("8xI4xB3xII4x"), 2, 1

    def data_caches() -> Iterator[tuple[int, int]]:
        entries = ctypes.create_string_buffer(4096 * _ENTRY.size)
        length = ctypes.c_ulong(len(entries))
        if ctypes.windll.kernel32.GetLogicalProcessorInformation(entries, ctypes.byref(length)):
            for relation, level, size, kind in _ENTRY.iter_unpack(entries.raw[: length.value]):
                if relation == _RELATION_CACHE and kind != _INSTRUCTIONS:
                    yield level, size

elif sys.platform == "darwin":

    def data_caches() -> Iterator[tuple[int, int]]:
        for level, name in enumerate((b"hw.l1dcachesize", b"hw.l2cachesize", b"hw.l3cachesize"), 1):
            size, length = ctypes.c_int64(), ctypes.c_size_t(8)
            places = ctypes.byref(size), ctypes.byref(length)
            ctypes.CDLL(None).sysctlbyname(name, *places, None, ctypes.c_size_t(0))
            yield level, size.value

else:

    def data_caches() -> Iterator[tuple[int, int]]:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            with suppress(OSError, ValueError):
                kind, level, size = ((folder / n).read_text() for n in ("type", "level", "size"))
                if kind.strip() != "Instruction":
                    yield int(level), int(size.strip().removesuffix("K")) << 10
