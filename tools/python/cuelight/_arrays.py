"""The slow ways to and from a tensor. The binding calls these where it cannot share an array's memory."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cuelight._errors import BindingError, InvalidArgument, UnsupportedError

Array: TypeAlias = NDArray[Any]

# The types that ml_dtypes adds to NumPy's, by its names, with ONNX's numbers for them.
_EXTENDED = {
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
    "uint4": 21,
    "int4": 22,
    "float4_e2m1fn": 23,
    "float8_e8m0fnu": 24,
    "uint2": 25,
    "int2": 26,
}
# Where ONNX's name is another.
_EXTENDED_NAMES = {
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float4e2m1": "float4_e2m1fn",
    "float8e8m0": "float8_e8m0fnu",
}
# NumPy's own types, by ONNX's numbers.
_BUILT_IN = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
_NAMES_BY_NUMBER = _BUILT_IN | {number: name for name, number in _EXTENDED.items()}
_NUMBERS_BY_NAME = {name: number for number, name in _NAMES_BY_NUMBER.items()}
_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"} | {
    ours: theirs for theirs, ours in _EXTENDED_NAMES.items()
}


def onnx_name(dtype: str) -> str:
    return _ONNX_NAMES.get(dtype, dtype)


def onnx_number(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _NUMBERS_BY_NAME:
        raise BindingError(f"ONNX has no type for {dtype}")
    return _NUMBERS_BY_NAME[dtype.name]


def dtype_numbered(number: int) -> np.dtype[Any]:
    if number not in _NAMES_BY_NUMBER:
        raise UnsupportedError(f"ONNX's element type {number} is not supported")
    return dtype_named(_NAMES_BY_NUMBER[number])


def dtype_named(name: str) -> np.dtype[Any]:
    kind = _EXTENDED_NAMES.get(name, name)
    if kind not in _EXTENDED:
        return np.dtype(kind)
    try:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, kind))
    except (ImportError, AttributeError):
        raise UnsupportedError(f"NumPy has no {name}; install ml_dtypes") from None
    return dtype


def as_extended(array: Array, name: str) -> tuple[int, Array]:
    """The number of its type, and its elements as a run reads them: a small integer fills its byte."""
    kind = array.dtype.name
    if kind not in _EXTENDED or array.itemsize != (2 if kind == "bfloat16" else 1):
        raise InvalidArgument(f"{name!r} has the dtype {array.dtype}, which no model takes")
    return _EXTENDED[kind], array if "float" in kind else array.astype(np.int8)


def _numbers_as(numbers: object, name: str, dtype: np.dtype[Any]) -> Array:
    """They may be rounded to a float type. Any other change of a value is refused."""
    given = np.asarray(numbers)
    if given.dtype.kind not in "biuf":
        raise InvalidArgument(f"{name!r} must hold only numbers that fit {dtype}")
    with np.errstate(all="ignore"):
        if dtype.kind == "b" or "int" in dtype.name:
            # As Python's objects, since NumPy reads a mix of very large and other integers as floats.
            exact = np.asarray(numbers, object)
            cast = exact.astype(dtype)
            is_kept = cast.astype(object) == exact
        else:
            cast = given.astype(dtype)
            is_kept = np.isfinite(cast) == np.isfinite(given)
            if dtype.name == "float4_e2m1fn":  # It has no infinity to round to. Its next number would be 8.
                is_kept = np.abs(given.astype(float)) < 7
    if not np.all(is_kept):
        raise InvalidArgument(f"{name!r} holds a number that {dtype} cannot")
    return cast


def dense(value: object, name: str, wanted: str) -> Array:
    """Aligned, in C's order and the machine's byte order. Only Python's own numbers become `wanted`."""
    try:
        if wanted and isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            value = _numbers_as(value, name, dtype_named(wanted))
        array = np.asarray(value)
    except InvalidArgument:
        raise
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f"{name!r} cannot be read as an array: {error}") from None
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def flat_texts(value: object, name: str, takes_any_object: bool) -> tuple[tuple[int, ...], list[Any]]:
    """Its shape, and its elements as str or bytes. Other objects become their str(), as in ONNX Runtime."""
    try:
        array = value if isinstance(value, np.ndarray) else np.array(value, object)
    except ValueError as error:
        raise InvalidArgument(f"{name!r} cannot be read as an array: {error}") from None
    texts: list[Any] = np.asarray(array).ravel().tolist()
    others = {kind for kind in set(map(type, texts)) if not issubclass(kind, str | bytes)}
    if not others:
        return array.shape, texts
    if not takes_any_object or (array.ndim == 0 and array is not value):
        raise InvalidArgument(f"{name!r} must be an array of numbers, or hold only strings")
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in others):
        raise InvalidArgument(f"{name!r} cannot be read as an array: its lists differ in length")
    return array.shape, [text if isinstance(text, str | bytes) else str(text) for text in texts]


def object_array(items: list[str], shape: list[int], is_writable: bool) -> Array:
    array = np.array(items, object).reshape(shape)
    array.flags.writeable = is_writable
    return array


def keys_and_values(
    value: object, name: str, is_sequence: bool, has_text_keys: bool, has_text_values: bool
) -> tuple[list[Any], list[Any]]:
    """Of a dict, or of a list of dicts with the same keys. For the latter, the values are a list of rows."""
    maps = value if is_sequence else [value]
    if not isinstance(maps, list | tuple) or not all(isinstance(one, Mapping) for one in maps):
        kind = "a sequence of maps, and takes a list of dicts" if is_sequence else "a map, and takes a dict"
        raise InvalidArgument(f"input {name!r} is {kind}")
    keys = list(maps[0]) if maps else []
    if any(one.keys() != maps[0].keys() for one in maps[1:]):
        raise UnsupportedError(f"the dicts of input {name!r} must have the same keys")
    rows = [[one[key] for key in keys] for one in maps]
    if has_text_keys and not all(isinstance(key, str | bytes) for key in keys):
        raise InvalidArgument(f"the keys of input {name!r} must be strings")
    if has_text_values and not all(isinstance(item, str | bytes) for row in rows for item in row):
        raise InvalidArgument(f"the values of input {name!r} must be strings")
    return keys, rows if is_sequence else rows[0]
