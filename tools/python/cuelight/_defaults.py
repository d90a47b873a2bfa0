"""ONNX Runtime's calls that concern the whole process. They apply to the sessions that are made later."""

from dataclasses import dataclass


@dataclass
class _Defaults:
    severity: int = 2  # Warnings. ONNX Runtime's severities 0 to 3 are the library's log levels.
    seed: int | None = None
    shared_threads: int = 0
    is_patched: bool = False


defaults = _Defaults()


def set_default_logger_severity(severity: int) -> None:
    """0 is debug, 1 info, 2 warnings, and 3 or 4 nothing."""
    defaults.severity = int(severity)


def set_seed(seed: int) -> None:
    """Each session then draws the same random numbers in its first run, in its second, and so on."""
    defaults.seed = int(seed) % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """For the sessions that turn use_per_session_threads off."""
    defaults.shared_threads = intra_op_num_threads


def set_default_logger_verbosity(verbosity: int) -> None:
    """No effect: the severity alone selects what is logged."""


def disable_telemetry_events() -> None:
    """No effect: cuelight has no telemetry."""


def enable_telemetry_events() -> None:
    """No effect: cuelight has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """No effect: the CUDA device loads its libraries when it is opened."""


def create_and_register_allocator(memory_info: object, arena: object) -> None:
    """No effect: the sessions of one runtime share its memory already."""
