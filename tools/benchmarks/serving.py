"""Times `cuelight serve` beside Triton and FastAPI, and overloads it. `tools/dev serving` runs this."""

import contextlib
import http.client
import json
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import models
from benchmarks.environments import cpu_name, interpreter
from benchmarks.processes import ClusterError, Process, Server, wait_until

HERE = Path(__file__).parent
ROUNDS, ROUND_SECONDS = 5, 4
OVERLOAD_SECONDS, OVERLOAD_QUEUE = 60, 64
MOST_GROWTH = 1.05


@dataclass(frozen=True)
class Outcome:
    seconds: float
    responses: int
    refused: int
    lost: int
    p99_ms: float

    @property
    def rate(self) -> float:
        return (self.responses - self.refused) / self.seconds


@dataclass(frozen=True)
class Load:
    model: Path
    bodies: Sequence[dict[str, Any]]
    clients: int

    @property
    def path(self) -> str:
        return f"/v2/models/{self.model.stem}/infer"

    def is_answered_by(self, address: str) -> bool:
        with (
            contextlib.suppress(ConnectionError),
            contextlib.closing(http.client.HTTPConnection(address)) as to,
        ):
            to.request("POST", self.path, json.dumps(self.bodies[0]), {"Content-Type": "application/json"})
            return to.getresponse().status == http.client.OK
        return False

    def apply(self, address: str, seconds: int) -> Outcome:
        with tempfile.NamedTemporaryFile("w") as file:
            print(*map(json.dumps, self.bodies), sep="\n", file=file, flush=True)
            options = f"-t1 -c{self.clients} -d{seconds} --timeout=30 -s".split()
            command = [HERE / "serving_load.lua", f"http://{address}{self.path}", "--", file.name]
            printed = subprocess.check_output(["wrk", *options, *map(str, command)])
        return Outcome(**json.loads(printed.splitlines()[-1]))


def identity_load() -> Load:
    model = models.from_text("identity.onnx", "g (float[n, m] x) => (float[n, m] y) { y = Identity(x) }")
    tensor = {"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1, 2, 3, 4]}
    return Load(model, [{"inputs": [tensor]}], 8)


def minilm_load(clients: int) -> Load:
    bodies = []
    for length in np.random.default_rng(0).integers(8, 65, 256).tolist():
        inputs = [
            {"name": name, "shape": values.shape, "datatype": "INT64", "data": values.ravel().tolist()}
            for name, values in models.minilm_inputs(1, length).items()
        ]
        bodies.append({"inputs": inputs, "parameters": {"binary_data_output": True}})
    return Load(models.minilm(), bodies, clients)


@contextlib.contextmanager
def rival(name: str, load: Load) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Process(interpreter("serving"), HERE / "serving_rivals.py", name, load.model, str(port)) as process:
        try:
            wait_until(lambda: process.child.poll() is not None or load.is_answered_by(f"127.0.0.1:{port}"))
            if process.child.poll() is not None:
                raise ClusterError(f"{name} did not start: {process.errors}")
            yield f"127.0.0.1:{port}"
        finally:
            process.signal(signal.SIGINT)  # So that Triton ends its own children.
            process.wait()


def compare(name: str, load: Load, target: float) -> bool:
    with Server(load.model) as server, rival(name, load) as address:
        rounds = [[load.apply(it, ROUND_SECONDS) for it in (server.http, address)] for _ in range(ROUNDS + 1)]
    del rounds[0]  # It warms both.
    if any(outcome.refused or outcome.lost for pair in rounds for outcome in pair):
        raise ClusterError(f"requests failed: {rounds}")
    ratios = sorted(ours.rate / theirs.rate for ours, theirs in rounds)
    rates = [statistics.median(it.rate for it in side) for side in zip(*rounds, strict=True)]
    tails = [statistics.median(it.p99_ms for it in side) for side in zip(*rounds, strict=True)]
    print(
        f"{load.model.stem}, {load.clients} clients, against {name}: {statistics.median(ratios):.2f} times "
        f"({ratios[0]:.2f} to {ratios[-1]:.2f}; the target is {target}); {rates[0]:.0f} and {rates[1]:.0f} "
        f"requests a second; p99 {tails[0]:.2f} and {tails[1]:.2f} ms"
    )
    return statistics.median(ratios) >= target and tails[0] <= tails[1]


def overload() -> bool:
    load, sizes = minilm_load(10 * OVERLOAD_QUEUE), []
    with Server(load.model, f"--max-queue={OVERLOAD_QUEUE}") as server, ThreadPoolExecutor() as pool:
        running = pool.submit(load.apply, server.http, OVERLOAD_SECONDS)
        while not running.done():
            sizes.append(server.resident_bytes() / 1e6)
            time.sleep(0.5)
    outcome = running.result()
    thirds = [max(third) for third in np.array_split(sizes, 3)]
    print(
        f"overload: {outcome.responses - outcome.refused} answered, {outcome.refused} refused, "
        f"{outcome.lost} lost; most memory in each third: {', '.join(f'{size:.0f}' for size in thirds)} MB"
    )
    is_overloaded = outcome.refused >= 0.9 * outcome.responses
    return is_overloaded and outcome.rate > 0 and not outcome.lost and thirds[2] <= MOST_GROWTH * thirds[1]


if __name__ == "__main__":
    print(cpu_name())
    met = [compare("triton", identity_load(), 3), compare("fastapi", minilm_load(16), 1.5), overload()]
    sys.exit(0 if all(met) else 3)
