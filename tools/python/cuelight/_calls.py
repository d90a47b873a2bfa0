"""What needs no session."""

import functools
import numbers
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, Unpack

import numpy as np

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import InvalidError
from cuelight._runtimes import (
    ModelOptions,
    ModelSource,
    Operators,
    PathName,
    States,
    bind_states,
    held_operators,
    model_settings,
    path_bytes,
    shared_runtime,
    source_of,
)

Attribute: TypeAlias = int | float | str | Sequence[int] | Sequence[float] | Sequence[str] | Array


class ModelSizes(NamedTuple):
    """Unless it is exact, open sizes were assumed, and other shapes may take more."""

    weight_bytes: int
    work_bytes: int
    is_exact: bool


def compile(
    model: ModelSource, plan: PathName, *, states: States | None = None, **options: Unpack[ModelOptions]
) -> None:
    """Writes a plan, which InferenceSession loads. It keeps no states, but gears leave their sizes open."""
    settings, runtime = model_settings(options), shared_runtime(options)
    runtime.compile(source_of(model), path_bytes(plan), settings | {"states": bind_states(runtime, states)})


def measure(
    model: ModelSource, *, states: States | None = None, **options: Unpack[ModelOptions]
) -> ModelSizes:
    """The memory that a model would take, without loading it."""
    settings, runtime = model_settings(options), shared_runtime(options)
    return ModelSizes._make(
        runtime.measure(source_of(model), settings | {"states": bind_states(runtime, states)})
    )


def _kind_of(name: str, value: Attribute) -> int:
    """As the library's AttributeKind numbers them: three scalars, lists of those, and a tensor."""
    if isinstance(value, np.ndarray):
        return 6
    is_list = isinstance(value, list | tuple)
    items = value if isinstance(value, list | tuple) else [value]
    for kind, scalar in enumerate((numbers.Integral, numbers.Real, str)):
        if all(isinstance(item, scalar) for item in items):
            return kind + 3 * is_list
    raise InvalidError(f"attribute {name!r} must be a number, a string, a list of one of those, or an array")


# By their threads. They are kept, and with them the operators that they have compiled.
_operators_runtimes: dict[int, _core.Runtime] = {}


@functools.lru_cache(maxsize=4)  # A program may make its custom operators anew for each call.
def _custom_runtime(threads: int, operators: Operators) -> _core.Runtime:
    return shared_runtime({"threads": threads, "operators": operators})


def run_operator(
    op: str,
    /,
    *inputs: Array | None,
    outputs: int = 1,
    opset: int = 0,
    threads: int = 0,
    operators: Operators = (),
    **attributes: Attribute,
) -> list[Array]:
    """One operator: run_operator("Softmax", x, axis=0). None omits an input."""
    listed = [(name, _kind_of(name, value), value) for name, value in attributes.items()]
    if held := held_operators(operators):
        return _custom_runtime(threads, held).run_operator(op, inputs, listed, outputs, opset)
    if threads not in _operators_runtimes:
        _operators_runtimes[threads] = shared_runtime({"threads": threads})
    return _operators_runtimes[threads].run_operator(op, inputs, listed, outputs, opset)
