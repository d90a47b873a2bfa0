"""Compiles and runs ONNX models. A program for ONNX Runtime needs only `cuelight.patch_onnxruntime()`."""

from cuelight._calls import ModelSizes, compile, measure, run_operator
from cuelight._compatible import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from cuelight._core import StateTensor
from cuelight._core import version as __version__
from cuelight._defaults import (
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from cuelight._descriptions import ModelMetadata, NodeArg
from cuelight._diagnoses import Comparison, Difference, Reduction, Replays, Upcast
from cuelight._errors import (
    CancelledError,
    ContextFullError,
    Error,
    InternalError,
    InvalidError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from cuelight._io_binding import IOBinding
from cuelight._language_model import Conversation, GenerationOptions, LanguageModel, generate
from cuelight._named_models import connect, forget, keep
from cuelight._observers import DumpSummary, InputRange, Observer, Overflow, StepCost, WatchPort, read_dump
from cuelight._operators import CustomOperator
from cuelight._ort_values import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtMemoryInfo,
    OrtMemType,
    OrtValue,
    SparseTensor,
)
from cuelight._patch import get_build_info, get_version_string, patch_onnxruntime
from cuelight._providers import get_all_providers, get_available_providers, get_device
from cuelight._runtimes import ModelOptions
from cuelight._session import InferenceSession, MemoryUse, Node, Part
from cuelight._states import StateSet
from cuelight._traces import Replay, Trace, TracedModel, TracedRun

__all__ = [
    "CancelledError",
    "Comparison",
    "ContextFullError",
    "Conversation",
    "CustomOperator",
    "Difference",
    "DumpSummary",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GenerationOptions",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputRange",
    "InternalError",
    "InvalidError",
    "LanguageModel",
    "MemoryUse",
    "ModelMetadata",
    "ModelOptions",
    "ModelSizes",
    "Node",
    "NodeArg",
    "Observer",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "Overflow",
    "Part",
    "Reduction",
    "Replay",
    "Replays",
    "RunOptions",
    "SessionOptions",
    "SparseTensor",
    "StateSet",
    "StateTensor",
    "StepCost",
    "TimedOutError",
    "Trace",
    "TracedModel",
    "TracedRun",
    "UnavailableError",
    "UnsupportedError",
    "Upcast",
    "WatchPort",
    "__version__",
    "compile",
    "connect",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "forget",
    "generate",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "keep",
    "measure",
    "patch_onnxruntime",
    "preload_dlls",
    "read_dump",
    "run_operator",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
