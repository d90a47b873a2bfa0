"""ONNX Runtime's execution providers, as devices."""

import ctypes
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from cuelight._errors import Error
from cuelight._runtimes import COMMAND

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, object]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, object]]


def choose_device(
    providers: Providers | None, options: ProviderOptions | None, take: Callable[[str], object]
) -> str:
    """The first of them that `take` raises no error for, or else the CPU. It warns of the others."""
    if isinstance(providers, str):
        providers = [providers]
    device, passed = "cpu", []
    for index, provider in enumerate(providers or ()):
        name, own = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if name == CPU_PROVIDER:
            break
        if name != CUDA_PROVIDER:
            passed.append(name)
            continue
        try:
            take(wanted := f"cuda:{own.get('device_id', 0)}")
        except Error as error:
            passed.append(f"{name} ({error})")
        else:
            device = wanted
            break
    if passed:
        warnings.warn(
            f"there is no {' or '.join(passed)}, so {providers_of(device)[0]} is used", stacklevel=3
        )
    return device


def providers_of(device: str) -> list[str]:
    return [CPU_PROVIDER] if device == "cpu" else [CUDA_PROVIDER, CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return providers_of("cuda")


def _has_driver() -> bool:
    if not Path("/dev/dxg").exists():
        return Path("/dev/nvidiactl").exists()
    # WSL2 has this one device for GPUs of any make.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def get_available_providers() -> list[str]:
    """Inferred from the module's file and the driver's, as to open a GPU takes time and memory."""
    has_cuda = COMMAND.with_name("libcuelight_cuda.so").exists() and _has_driver()
    return providers_of("cuda" if has_cuda else "cpu")


def get_device() -> str:
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"
