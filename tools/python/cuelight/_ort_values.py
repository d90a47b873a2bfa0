"""ONNX Runtime's values and its descriptions of memory. All of them are in the host's memory."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cuelight._arrays import Array, dtype_numbered, onnx_name, onnx_number
from cuelight._errors import BindingError, UnsupportedError

ElementType: TypeAlias = DTypeLike | int  # A number is one of ONNX's.

# ONNX Runtime packs several of these into a byte, and NumPy gives each its own.
_PACKED = frozenset(("int4", "uint4", "int2", "uint2", "float4_e2m1fn"))
_DLPACK_CPU = (1, 0)


def expect_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"values and buffers must be in the CPU's memory, not on {device_type!r}")


def expect_plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Refuses a type whose arrays a run cannot read and write in place."""
    if dtype.kind in "OSUT" or not dtype.isnative or dtype.name in _PACKED:
        raise UnsupportedError(f"a buffer of {dtype} cannot be bound; use run()")
    return dtype


def dtype_of(element_type: ElementType) -> np.dtype[Any]:
    return expect_plain(
        dtype_numbered(element_type) if isinstance(element_type, int) else np.dtype(element_type)
    )


class _Memory:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }


def array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> Array:
    """A view of memory that the caller keeps alive."""
    dtype, sizes = dtype_of(element_type), [int(size) for size in shape]
    if any(size < 0 for size in sizes):
        raise BindingError(f"a buffer's shape cannot be {sizes}")
    count = math.prod(sizes)
    if count == 0:
        return np.empty(sizes, dtype)
    if not address:
        raise BindingError(f"a buffer of shape {sizes} has a null address")
    return np.ndarray(sizes, dtype, np.asarray(_Memory(address, count * dtype.itemsize)))


class _Capsule:
    """NumPy takes only an object that makes a DLPack capsule."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_options: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


class OrtValue:
    """An array, or a run's sequence, map or empty optional. It shares the memory that it is made from."""

    __slots__ = ("__weakref__", "_held")

    def __init__(self, held: Any) -> None:
        self._held = held

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        expect_host(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        dtype = dtype_of(onnx_element_type)
        if data.itemsize != dtype.itemsize:
            raise BindingError(f"the elements of {data.dtype} and of {dtype} differ in size")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: "OrtMemoryInfo | None" = None,
    ) -> Self:
        expect_host(memory_info.name if memory_info else device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        maker: Any = data if hasattr(data, "__dlpack__") else _Capsule(data)
        array = np.from_dlpack(maker)
        if not array.flags.c_contiguous:
            raise BindingError("a DLPack tensor must be contiguous")
        return cls(array)

    def numpy(self) -> Array:
        if not isinstance(self._held, np.ndarray):
            raise BindingError("the value is not a tensor" if self.has_value() else "the value is empty")
        return self._held

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        return np.asarray(array, dtype) if copy is None else np.array(array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._held:
            return f"seq({OrtValue(self._held[0]).data_type()})"
        return f"tensor({onnx_name(self.numpy().dtype.name)})"

    def element_type(self) -> int:
        return onnx_number(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._held, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._held, list) and all(isinstance(item, np.ndarray) for item in self._held)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if source.size != target.size or source.dtype != target.dtype:
            raise BindingError(
                f"a value of {target.dtype}{[*target.shape]} cannot take {source.dtype}{[*source.shape]}"
            )
        np.copyto(target, source.reshape(target.shape))


class SparseTensor:
    """Programs name it in annotations and in isinstance()."""

    def __init__(self, *_arguments: object) -> NoReturn:
        raise UnsupportedError("sparse inputs and outputs are not supported")


@dataclass(frozen=True)
class OrtDevice:
    _name: str
    _number: int

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        return cls(ort_device_name, device_id)

    def device_id(self) -> int:
        return self._number

    def device_type(self) -> int:
        return int(self._name != "cpu")


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """No effect. The `memory_cap` option limits a session's memory."""

    def __init__(self, *_settings: int | Mapping[str, int]) -> None: ...
