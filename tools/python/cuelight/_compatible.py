"""ONNX Runtime's options and descriptions, under its names. docs/python.md says which have an effect."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from cuelight import _core
from cuelight._errors import InvalidError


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
        raise InvalidError(f"there is no configuration entry {key!r}")
    return entries[key]


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    enable_profiling: bool = False
    profile_file_prefix: str = "cuelight_profile"

    # The rest have no effect.
    optimized_model_filepath: str = ""
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """No effect: each shape gets its own schedule."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """No effect: each shape gets its own schedule."""


@dataclass(slots=True, kw_only=True)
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


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An open size is its symbol, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def node_arg(port: tuple[str, str, list[int | str | None], bool, bool, bool, str]) -> NodeArg:
    name, dtype, shape, _, is_sequence, is_optional, map_keys = port
    onnx_name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    element = f"map({map_keys},tensor({onnx_name}))" if map_keys else f"tensor({onnx_name})"
    kind = f"seq({element})" if is_sequence else element
    return NodeArg(name, f"optional({kind})" if is_optional else kind, [] if is_sequence else shape)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def model_metadata(model: _core.Model) -> ModelMetadata:
    entries = model.metadata()
    for key in ("ir_version", "opset_import", "producer_version"):
        entries.pop(key, None)
    return ModelMetadata(
        producer_name=entries.pop("producer_name", ""),
        graph_name=model.name(),
        domain=entries.pop("domain", ""),
        description=entries.pop("doc_string", ""),
        graph_description="",
        version=int(entries.pop("model_version", 2**63 - 1)),  # ONNX Runtime's number for none.
        custom_metadata_map=entries,
    )
