"""What a run found, as Markdown."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from gpu_bundle.baseline import EAGER, GRAPHS
from gpu_bundle.model_check import CUELIGHT
from gpu_bundle.programs import Programs

TARGET = 1.0  # Times the speed of the faster way to run PyTorch.


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def describe_host(programs: Programs, device: str, version: str) -> dict[str, str]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts = {
        "cuelight": f"{version}, on {device}, with {programs.library_set}",
        "CPU": f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} threads",
        "system": f"Linux {platform.release()}, {os.confstr('CS_GNU_LIBC_VERSION')}",
        "PyTorch": f"{torch.__version__}, on Python {platform.python_version()}",
    }
    if not device.startswith("cuda"):
        return facts
    facts["cuelight's CUDA libraries"] = ", ".join(programs.nvidia_libraries(device))
    try:
        gpu = torch.cuda.get_device_properties(torch.device(device).index or 0)
        facts["GPU"] = f"{gpu.name}, {gpu.total_memory >> 20} MiB, compute capability {gpu.major}.{gpu.minor}"
        facts["PyTorch"] += f", with CUDA {torch.version.cuda} and cuDNN {torch.backends.cudnn.version()}"
    except (AssertionError, RuntimeError) as error:  # The checks need PyTorch only on the CPU.
        facts["PyTorch"] += f", which cannot use the GPU: {' '.join(str(error).split())}"
    return facts


def speed_row(model: str, times: dict[str, list[float]]) -> list[str]:
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    faster = min(medians.keys() - {CUELIGHT}, key=lambda name: medians[name])
    ratios = [theirs / ours for theirs, ours in zip(times[faster], times[CUELIGHT], strict=True)]
    ratio = statistics.median(ratios)
    verdict = f"{TARGET}, {'met' if ratio >= TARGET else 'missed'}" if GRAPHS in times else "does not apply"
    cells = (
        f"{medians[name]:.3f}" if name in times else "does not apply" for name in (CUELIGHT, EAGER, GRAPHS)
    )
    return [model, *cells, f"{ratio:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}", verdict]


@dataclass
class Report:
    host: dict[str, str]
    checks: dict[str, str] = field(default_factory=dict)
    times: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def markdown(self, seconds: float) -> str:
        parts = [table(("host", ""), self.host.items()), table(("check", "result"), self.checks.items())]
        if self.times:
            heads = (f"{name}, ms" for name in (CUELIGHT, EAGER, GRAPHS))
            rows = (speed_row(model, times) for model, times in self.times.items())
            parts.append(table(("batch 1", *heads, "speed over the faster", "rounds", "target"), rows))
        parts += [f"Failure of {name}:\n\n```\n{text}\n```" for name, text in self.failures.items()]
        verdict = f"FAILED: {', '.join(self.failures)}" if self.failures else "Passed"
        return "\n\n".join([*parts, f"{verdict}, in {seconds:.0f} s."])
