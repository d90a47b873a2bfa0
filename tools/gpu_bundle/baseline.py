"""PyTorch's side. A run takes inputs in ordinary memory, and ends when the host has the outputs."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gpu_bundle.architectures import Case

Run = Callable[[], Sequence[Any]]

EAGER, GRAPHS = "PyTorch eager", "PyTorch with CUDA graphs"
WARM_UP_RUNS = 3  # Before a capture, during which cuDNN and cuBLAS may not search or allocate.
WARM_UP_SHARE = 0.1  # As in `cuelight bench`.


def on_cpu(case: Case) -> Run:
    return lambda: case.network(*case.inputs.values())


def on_gpu(case: Case, device: str, expected: Sequence[Any]) -> dict[str, Run]:
    """Moves the network there. Transfers go through pinned memory, with one wait at the end."""
    torch.cuda.set_device(torch.device(device).index or 0)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    network = case.network.cuda()
    inputs = list(case.inputs.values())
    staged, outputs = (
        [torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True) for tensor in tensors]
        for tensors in (inputs, expected)
    )

    def enqueue() -> None:
        results = network(*(tensor.cuda(non_blocking=True) for tensor in staged))
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result, non_blocking=True)

    def run(launch: Callable[[], None]) -> Sequence[Any]:
        for pinned, tensor in zip(staged, inputs, strict=True):
            pinned.copy_(tensor)
        launch()
        torch.cuda.synchronize()
        return outputs

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_RUNS):
            run(enqueue)
    with torch.cuda.graph(graph, stream=stream):
        enqueue()
    return {EAGER: lambda: run(enqueue), GRAPHS: lambda: run(graph.replay)}


def median_ms(run: Run, seconds: float) -> float:
    def durations(span: float) -> list[float]:
        found: list[float] = []
        end = time.perf_counter() + span
        while (start := time.perf_counter()) < end or not found:
            run()
            found.append(time.perf_counter() - start)
        return found

    durations(seconds * WARM_UP_SHARE)
    return statistics.median(durations(seconds)) * 1e3
