"""Compiles and runs ONNX models. A script for ONNX Runtime needs only `import cuelight as ort`."""

from cuelight._calls import ModelSizes, compile, measure, run_operator
from cuelight._compatible import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
)
from cuelight._core import StateTensor
from cuelight._core import version as __version__
from cuelight._errors import (
    CancelledError,
    Error,
    InternalError,
    InvalidError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from cuelight._observers import DumpSummary, InputRange, Observer, Overflow, StepCost, read_dump
from cuelight._operators import CustomOperator
from cuelight._providers import get_all_providers, get_available_providers, get_device
from cuelight._runtimes import ModelOptions, set_default_logger_severity
from cuelight._session import InferenceSession, MemoryUse, Node, Part
from cuelight._traces import Replay, Trace, TracedModel, TracedRun

__all__ = [
    "CancelledError",
    "CustomOperator",
    "DumpSummary",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputRange",
    "InternalError",
    "InvalidError",
    "MemoryUse",
    "ModelMetadata",
    "ModelOptions",
    "ModelSizes",
    "Node",
    "NodeArg",
    "Observer",
    "Overflow",
    "Part",
    "Replay",
    "RunOptions",
    "SessionOptions",
    "StateTensor",
    "StepCost",
    "TimedOutError",
    "Trace",
    "TracedModel",
    "TracedRun",
    "UnavailableError",
    "UnsupportedError",
    "__version__",
    "compile",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "measure",
    "read_dump",
    "run_operator",
    "set_default_logger_severity",
]
