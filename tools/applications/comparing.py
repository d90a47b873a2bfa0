"""Compares two engines' results, which are nests of lists, tuples and dictionaries."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.accuracy import TOLERANCE, relative_error, rms_error
from benchmarks.verdicts import LOSS_ALLOWANCE


@dataclass(frozen=True, order=True)
class Difference:
    error: float  # Infinite where anything but an array of floats differs.
    where: str

    @property
    def matches(self) -> bool:
        return self.error <= TOLERANCE


def _differences(ours: object, theirs: object, where: str) -> Iterator[Difference]:
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in theirs:
            yield from _differences(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(ours, list | tuple) and isinstance(theirs, list | tuple) and len(ours) == len(theirs):
        for index, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            yield from _differences(our, their, f"{where}[{index}]")
    elif isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
        yield Difference(relative_error([ours], [theirs]), where)
    elif _identical(ours, theirs):
        yield Difference(0, where)
    else:
        yield Difference(math.inf, f"{where}: {ours!r:.200} instead of {theirs!r:.200}")


def _identical(ours: object, theirs: object) -> bool:
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    # Containers come here only if their keys or lengths differ.
    return type(ours) is type(theirs) and not isinstance(ours, dict | list | tuple) and ours == theirs


def worst_difference(ours: object, theirs: object) -> Difference:
    """Results that hold no value prove nothing, and do not match."""
    return max(_differences(ours, theirs, "results"), default=Difference(math.inf, "there are no results"))


def _floats(results: object) -> Iterator[NDArray[np.generic]]:
    if isinstance(results, dict | list | tuple):
        for part in results.values() if isinstance(results, dict) else results:
            yield from _floats(part)
    elif isinstance(results, np.ndarray) and results.dtype.kind == "f":
        yield results


def judge(
    ours: Sequence[object], theirs: Sequence[object], exact: Callable[[], object] | None = None
) -> tuple[bool, str]:
    """Whether the results of each round match, and the words for that.

    Given `exact`, floats that are beyond the tolerance match if they are as near to it as theirs are.
    """
    worst = max(worst_difference(our, their) for our, their in zip(ours, theirs, strict=True))
    if worst.matches:
        return True, f"within {worst.error:.1e}" if worst.error else "identical"
    if math.isinf(worst.error):
        return False, f"DIFFERENT at {worst.where}"
    if exact is None:
        return False, f"DIFFERENT by {worst.error:.1e} at {worst.where}"
    wanted = list(_floats(exact()))
    our_loss, their_loss = (
        max(rms_error(list(_floats(results)), wanted) for results in side) for side in (ours, theirs)
    )
    matches = our_loss <= LOSS_ALLOWANCE * their_loss < 1
    words = f"{worst.error:.1e}; from float64 {our_loss:.1e} / {their_loss:.1e}"
    return matches, f"within {words}" if matches else f"DIFFERENT by {words}"
