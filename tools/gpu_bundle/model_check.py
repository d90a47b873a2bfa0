"""Checks and times one architecture."""

import math
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gpu_bundle import baseline
from gpu_bundle.architectures import Case, weights_of
from gpu_bundle.programs import CheckError, Programs
from gpu_bundle.tensor_files import read_npy, write_npy, write_weights

TOLERANCE = 1e-4  # Of an output's largest value, as for the real models.
CUELIGHT = "cuelight"


def relative_error(found: Sequence[Any], expected: Sequence[Any]) -> float:
    """Of the worst output. It is infinite for a NaN, and for another shape or type."""
    if [(one.shape, one.dtype) for one in found] != [(one.shape, one.dtype) for one in expected]:
        return math.inf
    errors = [float((a - b).abs().max() / b.abs().max()) for a, b in zip(found, expected, strict=True)]
    return max(math.inf if math.isnan(error) else error for error in errors)


class ModelCheck:
    def __init__(self, programs: Programs, device: str, case: Case, graph: Path, folder: Path) -> None:
        self.programs, self.device, self.case, self.folder = programs, device, case, folder
        self.model_and_inputs = [str(shutil.copy(graph, folder))]
        write_weights(folder, weights_of(case.network))
        for name, tensor in case.inputs.items():
            write_npy(folder / f"{name}.npy", tensor)
            self.model_and_inputs += ["-i", f"{name}={folder / name}.npy"]
        self.expected = baseline.on_cpu(case)()

    def _report(self, command: str, device: str, *options: str | Path) -> Any:
        return self.programs.report(command, *self.model_and_inputs, "--device", device, *options)

    def _outputs(self, device: str, runs: int) -> list[Any]:
        folder = self.folder / f"outputs of {device} after {runs}"
        self._report("run", device, "-o", folder, f"--repeat={runs}")
        return [read_npy(folder / f"output_{index}.npy") for index in range(len(self.case.outputs))]

    def check(self) -> str:
        # A first run captures CUDA graphs, and the later ones, which are timed, replay them.
        answers = [self._outputs(self.device, runs) for runs in (1, 3)]
        references = {"the CPU device": self._outputs("cpu", 1), "PyTorch on the CPU": self.expected}
        errors = {
            name: max(relative_error(answer, reference) for answer in answers)
            for name, reference in references.items()
        }
        faults = [
            f"wrong: an error of {error:.1e} against {name}, where {TOLERANCE:.0e} is allowed"
            for name, error in errors.items()
            if error > TOLERANCE
        ]
        steps = self._report("inspect", self.device)["schedule"]
        left = Counter(step["kernel"] for step in steps if step["device"] == "cpu")
        if left and self.device != "cpu":
            faults.append("left to the CPU: " + ", ".join(f"{count} {name}" for name, count in left.items()))
        if faults:
            raise CheckError("\n".join(faults))
        against = " and ".join(f"{error:.0e} against {name}" for name, error in errors.items())
        return f"all {len(steps)} steps on {self.device}; an error of {against}"

    def _baselines(self) -> dict[str, baseline.Run]:
        if not self.device.startswith("cuda"):
            return {baseline.EAGER: baseline.on_cpu(self.case)}
        if not torch.cuda.is_available():
            raise CheckError(f"PyTorch {torch.__version__} finds no GPU, so there is nothing to time against")
        runs = baseline.on_gpu(self.case, self.device, self.expected)
        for name, run in runs.items():
            # The runs share their outputs, so one that wrote nothing would have the last one's.
            for output in run():
                output.zero_()
            if (error := relative_error(run(), self.expected)) > TOLERANCE:
                raise CheckError(f"{name} has an error of {error:.1e} against the CPU, so it is no baseline")
        return runs

    def time(self, rounds: int, seconds: float) -> dict[str, list[float]]:
        """By engine, each round's median in milliseconds."""
        turns: dict[str, Callable[[], float]] = {
            CUELIGHT: lambda: self._report("bench", self.device, f"--seconds={seconds}")["median_ms"]
        }
        turns |= {name: partial(baseline.median_ms, run, seconds) for name, run in self._baselines().items()}
        times: dict[str, list[float]] = {name: [] for name in turns}
        for index in range(rounds):
            # Reversing the order every round cancels any drift in the machine's speed.
            for name in reversed(turns) if index % 2 else turns:
                times[name].append(turns[name]())
        return times
