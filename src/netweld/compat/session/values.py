"""`OrtValue` and `OrtDevice`. Every value is in the CPU's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from netweld.compat.exceptions import RunError
from netweld.compat.session import element_types


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise RunError(f"netweld runs on the CPU, and has no memory on a {device_type!r} device")


class OrtDevice:
    def __init__(self, device_type: int = 0, *memory_and_id: int) -> None:
        require_cpu("cpu" if device_type == self.cpu() else str(device_type))

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_cpu(ort_device_name)
        return OrtDevice()

    @staticmethod
    def cpu() -> int:
        return 0

    default_memory = device_id = device_type = cpu


class OrtValue:
    """A tensor, a sequence or an absent optional. A tensor shares its array's memory."""

    def __init__(self, content: Any) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        return cls(np.asarray(data, order="C").view(element_types.dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> Self:
        require_cpu(device_type)
        return cls(np.zeros(tuple(shape), element_types.dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        array = np.from_dlpack(data)
        if not array.flags.c_contiguous:
            raise RunError("an OrtValue can share only a contiguous tensor")
        # Older NumPy marks all such arrays read-only, but a bound output is written to.
        value = cls(array_at(array.ctypes.data, array.dtype, array.shape))
        vars(value)["_owner"] = array
        return value

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._content, np.ndarray):
            raise RunError("the OrtValue is not a tensor")
        return self._content

    def update_inplace(self, data: Any) -> None:
        given, own = np.asarray(data), self.numpy()
        if given.dtype != own.dtype or given.size != own.size:
            raise RunError(f"cannot update {describe(own)} with {describe(given)}")
        own[...] = given.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._content:
            return f"seq({OrtValue(self._content[0]).data_type()})"
        return element_types.name(self.numpy().dtype)

    def element_type(self) -> int:
        return element_types.number(self.numpy().dtype)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.numpy().astype(dtype or self.numpy().dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value._content if isinstance(value, OrtValue) else value


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """Memory that the caller owns, and keeps alive."""
    dtype, sizes = element_types.dtype_of(element_type), tuple(map(int, shape))
    if dtype.hasobject or dtype.kind in "US" or min(sizes, default=0) < 0:
        raise RunError(f"cannot bind memory as {dtype} {list(sizes)}")
    if not math.prod(sizes):
        return np.empty(sizes, dtype)
    if not address:
        raise RunError("cannot bind a null pointer")
    memory = (ctypes.c_char * (math.prod(sizes) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


def describe(value: Any) -> str:
    is_tensor = isinstance(value, np.ndarray)
    return f"{value.dtype} {list(value.shape)}" if is_tensor else type(value).__name__
