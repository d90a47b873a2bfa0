"""Options as the binding takes them, and the runtimes that sessions share."""

import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from cuelight import _core
from cuelight._arrays import Array
from cuelight._defaults import defaults
from cuelight._errors import InvalidError
from cuelight._forks import fetch_before_forks
from cuelight._operators import CustomOperator, serve_functions

PathName: TypeAlias = str | os.PathLike[str] | os.PathLike[bytes]
Bytes: TypeAlias = bytes | bytearray | memoryview
ModelSource: TypeAlias = PathName | Bytes
Operators: TypeAlias = Sequence[CustomOperator | PathName]  # A path names a library of operators.
Feed: TypeAlias = Mapping[str, ArrayLike | Mapping[Any, Any]]

COMMAND = Path(_core.__file__).parent / "bin" / "cuelight"


class RuntimeOptions(TypedDict, total=False):
    threads: int
    device: str
    memory_cap: int
    workers: Sequence[str]
    local_workers: int
    keys: PathName
    operators: Operators


class ModelOptions(RuntimeOptions, total=False):
    input_shape: str
    dynamic_batch_size: str | Sequence[int]
    dynamic_image_size: str | Sequence[Sequence[int]]
    dynamic_dims: str | Sequence[Sequence[int]]
    aipp: PathName
    outputs: Sequence[str]
    last_rows: Sequence[str]
    fuse: bool
    round_each_node: bool
    precision: Literal["model", "bf16"]
    streams: int
    super_kernels: bool
    priority: int
    seed: int
    load_timeout: float
    placement: Literal["split", "replicate", "shard"]
    shared_memory: bool
    assume_link: tuple[float, float]
    external_data: Mapping[str, Bytes]


_runtimes: weakref.WeakValueDictionary[tuple[object, ...], _core.Runtime] = weakref.WeakValueDictionary()


def path_bytes(path: PathName) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidError(f"the path {os.fspath(path)!r} has a zero byte")
    return encoded


def source_of(model: ModelSource) -> bytes | Array:
    return np.frombuffer(model, np.uint8) if isinstance(model, Bytes) else path_bytes(model)


def held_operators(operators: Operators | None) -> tuple[CustomOperator | str, ...]:
    """Whatever runs their functions must keep this, as no runtime does."""
    if isinstance(operators, str | bytes | os.PathLike | CustomOperator):
        raise TypeError("operators must be a list of CustomOperator objects and libraries' paths")
    return tuple(
        item if isinstance(item, CustomOperator) else os.fsdecode(os.path.abspath(path_bytes(item)))
        for item in operators or ()
    )


def shared_runtime(options: Mapping[str, Any], severity: int = -1) -> _core.Runtime:
    """The one with these RuntimeOptions, for as long as anything uses it."""
    workers = options.get("workers") or ()
    keys = options.get("keys")
    operators = held_operators(options.get("operators"))
    if any(isinstance(item, CustomOperator) for item in operators):
        serve_functions()
    settings = {
        "log_level": min(max(severity if severity >= 0 else defaults.severity, 0), 3),
        "device": options.get("device") or "cpu",
        "memory_cap": options.get("memory_cap") or 0,
        "workers": tuple(workers.split(",") if isinstance(workers, str) else workers),
        "local_workers": options.get("local_workers") or 0,
        "keys": os.path.abspath(path_bytes(keys)) if keys else None,
        "program": path_bytes(COMMAND),
        "operators": tuple(
            item._row if isinstance(item, CustomOperator) else path_bytes(item) for item in operators
        ),
    }
    threads = options.get("threads") or 0
    runtime = _runtimes.get((threads, *settings.values()))
    if runtime is None:
        runtime = _core.Runtime.create({"threads": threads, **settings})
        # 0 and the number that it stands for are the same, except that local workers divide only the first.
        if not settings["local_workers"]:
            runtime = _runtimes.setdefault((runtime.threads(), *settings.values()), runtime)
        runtime = _runtimes.setdefault((threads, *settings.values()), runtime)
    runtime.threads()  # In a forked child this opens the device again, which may fail.
    return runtime


def _gear_text(gears: str | Sequence[Any]) -> str:
    if isinstance(gears, str):
        return gears
    if all(np.ndim(size) == 0 for size in gears):
        return ",".join(map(str, gears))
    return ";".join(map(_gear_text, gears))


def model_settings(options: Mapping[str, Any]) -> dict[str, object]:
    """Of ModelOptions. None stands for an option's default."""
    known = ModelOptions.__optional_keys__
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(sorted(known))}")
    settings = {name: value for name, value in options.items() if value is not None}
    settings.pop("operators", None)  # A model keeps its settings where the garbage collector cannot see.
    for name in settings.keys() & {"dynamic_batch_size", "dynamic_image_size", "dynamic_dims"}:
        settings[name] = _gear_text(settings[name])
    if "aipp" in settings:
        settings["aipp"] = path_bytes(settings["aipp"])
    placement = settings.get("placement", "split")
    if placement not in ("split", "replicate", "shard"):
        raise InvalidError(f"placement must be 'split', 'replicate' or 'shard', not {placement!r}")
    if placement != "shard" and (for_shards := sorted(settings.keys() & {"shared_memory", "assume_link"})):
        raise InvalidError(f"{for_shards[0]} needs placement='shard'")
    if np.shape(settings.get("assume_link", (0, 1))) != (2,):
        raise InvalidError("assume_link must be a latency in microseconds and a bandwidth in Gbit/s")
    if settings.get("precision", "model") not in ("model", "bf16"):
        raise InvalidError(f"precision must be 'model' or 'bf16', not {settings['precision']!r}")
    files = settings.get("external_data", {})
    external_data = [(name, np.frombuffer(data, np.uint8)) for name, data in files.items()]
    return settings | {"external_data": external_data}


States: TypeAlias = Mapping[str, tuple[str, Array | list[Array] | _core.StateTensor | None]]


def _make_state(runtime: _core.Runtime, name: str, value: Array | list[Array] | None) -> _core.StateTensor:
    state = runtime.make_state(name, value)
    if runtime.has_workers():
        fetch_before_forks(state, runtime)
    return state


def bind_states(runtime: _core.Runtime, states: States | None) -> list[tuple[str, str, _core.StateTensor]]:
    return [
        (name, output, value if isinstance(value, _core.StateTensor) else _make_state(runtime, name, value))
        for name, (output, value) in (states or {}).items()
    ]
