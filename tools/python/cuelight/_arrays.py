"""The slow ways to an array that a run can read. The binding calls these when a value is not one already."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cuelight._errors import InvalidError, UnsupportedError

Array: TypeAlias = NDArray[Any]


def bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError("NumPy has no bfloat16; install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def expect_bfloat16(array: Array, name: str) -> None:
    if array.dtype.name != "bfloat16" or array.itemsize != 2:
        raise InvalidError(f"{name!r} has the dtype {array.dtype}, which no model takes")


def _numbers_as(numbers: object, name: str, dtype: np.dtype[Any]) -> Array:
    """They may be rounded to a float type. Any other change of a value is refused."""
    given = np.asarray(numbers)
    if given.dtype.kind not in "biuf":
        raise InvalidError(f"{name!r} must hold only numbers that fit {dtype}")
    with np.errstate(all="ignore"):
        if dtype.kind in "biu":
            # As Python's objects, since NumPy reads a mix of very large and other integers as floats.
            exact = np.asarray(numbers, object)
            cast = exact.astype(dtype)
            is_kept = cast.astype(object) == exact
        else:
            cast = given.astype(dtype)
            is_kept = np.isfinite(cast) == np.isfinite(given)
    if not np.all(is_kept):
        raise InvalidError(f"{name!r} holds a number that {dtype} cannot")
    return cast


def dense(value: object, name: str, wanted: str) -> Array:
    """Aligned, in C's order and the machine's byte order. Only Python's own numbers become `wanted`."""
    try:
        if wanted and isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            value = _numbers_as(value, name, bfloat16() if wanted == "bfloat16" else np.dtype(wanted))
        array = np.asarray(value)
    except InvalidError:
        raise
    except (ValueError, OverflowError) as error:
        raise InvalidError(f"{name!r} cannot be read as an array: {error}") from None
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
