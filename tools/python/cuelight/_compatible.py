"""ONNX Runtime's options, under its names. docs/switching.md says which have an effect."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import InvalidOperationError, UnsupportedError
from cuelight._ort_values import OrtValue
from cuelight._runtimes import Bytes


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidOperationError(f"there is no configuration entry {key!r}")
    return entries[key]


@dataclass(slots=True, weakref_slot=True, kw_only=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    enable_profiling: bool = False
    profile_file_prefix: str = "cuelight_profile"
    optimized_model_filepath: str = ""
    use_per_session_threads: bool = True
    _initializers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _external_data: dict[str, Bytes] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_symbol: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    # The rest have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_symbol[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """It replaces the model's initializer of that name, if there is one. A load copies it."""
        if name in self._initializers:
            raise InvalidOperationError(f"a value for initializer {name!r} has been added already")
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise InvalidOperationError(f"there are {len(names)} names for {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Bytes], lengths: Sequence[int]
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise InvalidOperationError("each file needs a name, a buffer and a length")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            # A session reads its external data in place, and these may change once it is made.
            self._external_data[name] = bytes(memoryview(buffer).cast("B")[:length])

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(
            f"{path!r} is a library for ONNX Runtime, which cuelight cannot load; "
            "give the session its operators with the `operators` option"
        )

    def has_providers(self) -> bool:
        return False


@dataclass(slots=True, weakref_slot=True, kw_only=True, eq=False)
class RunOptions:
    timeout: float | None = None
    """In seconds, in place of the session's."""

    # These have no effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    _stop: _core.StopFlag = field(default_factory=_core.StopFlag, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options raise CancelledError, those in flight too."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
