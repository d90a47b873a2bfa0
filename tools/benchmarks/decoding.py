"""A language model's speed in cuelight, onnxruntime-genai and llama.cpp. Their processes take turns."""

import contextlib
import json
import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import llama_build
from benchmarks.baselines import SETTLING_SECONDS
from benchmarks.decoding_session import GENAI, LLAMA, OURS
from benchmarks.environments import ROOT, interpreter
from benchmarks.real_files import genai_folder
from benchmarks.rounds import take_turns

CONTEXTS = (128, 2048)
STEPS = 64
DEFAULTS = {"rounds": 4, "seconds": 0.5}
TARGETS = {GENAI: 1.3, LLAMA: 1.0}
PHASES = ("prompt", "decoding")
COLUMNS = (
    "context",
    "engine",
    "prompt, tokens/s",
    "decoding, tokens/s",
    "MB for a token",
    "share of bandwidth",
    "ours over it, prompt",
    "ours over it, decoding",
    "target",
)

Ask = Callable[[list[int], int, float], dict[str, Any]]


@dataclass(frozen=True)
class Engine:
    model: Path
    weight_bytes: int  # That one token reads, as the file holds them.
    cache_bytes: int  # For each token of the context.

    def bytes_for_a_token(self, context: int) -> float:
        return self.weight_bytes + self.cache_bytes * (context + (STEPS + 1) / 2)


@dataclass(frozen=True)
class Speeds:
    """In tokens a second, in each round."""

    prompt: list[float]
    decoding: list[float]


def _tensor_bytes(element_type: int, shape: Sequence[int]) -> int:
    return math.prod(shape) * onnx.helper.tensor_dtype_to_np_dtype(element_type).itemsize


def onnx_engine(folder: Path) -> tuple[Engine, int]:
    """And the numbers that its caches hold for a token."""
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    graph = onnx.load(folder / decoder["filename"], load_external_data=False).graph
    operands = {name for node in graph.node if node.op_type.startswith("MatMul") for name in node.input}
    weights = sum(_tensor_bytes(one.data_type, one.dims) for one in graph.initializer if one.name in operands)
    numbers = 2 * decoder["num_hidden_layers"] * decoder["num_key_value_heads"] * decoder["head_size"]
    cache = next(port for port in graph.input if port.name.startswith("past"))
    return Engine(folder, weights, _tensor_bytes(cache.type.tensor_type.elem_type, [numbers])), numbers


def prepare_engines(repository: str) -> dict[str, Engine]:
    engine, cached_numbers = onnx_engine(genai_folder(repository))
    gguf = llama_build.q4_0_model(repository)
    # llama.cpp's caches are float16.
    llama = Engine(gguf / "model.gguf", int((gguf / "bytes.txt").read_text()), 2 * cached_numbers)
    return {OURS: engine, GENAI: engine, LLAMA: llama}


@contextlib.contextmanager
def open_engine(name: str, model: Path, threads: int, python: str = "") -> Iterator[tuple[str, Ask]]:
    """The other end of decoding_session.py. Gives the engine's version too."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    environment |= llama_build.binding_environment() if name == LLAMA else {"PYTHONPATH": "build/python"}
    environment["PYTHONPATH"] += ":tools"
    command = [python or interpreter("decoding"), "-m", "benchmarks.decoding_session", name]
    with subprocess.Popen(
        [*command, model.absolute(), str(threads)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=environment,
    ) as process:

        def read() -> dict[str, Any]:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise subprocess.CalledProcessError(process.wait(), process.args)
            return dict(json.loads(line))

        def ask(prompt: list[int], steps: int, seconds: float) -> dict[str, Any]:
            time.sleep(SETTLING_SECONDS)
            request = {"prompt": prompt, "steps": steps, "seconds": seconds}
            print(json.dumps(request), file=process.stdin, flush=True)
            return read()

        yield read()["version"], ask


def measure_engines(asks: Mapping[str, Ask], context: int, rounds: int, seconds: float) -> dict[str, Speeds]:
    """The prompt fills the context, and STEPS tokens follow it."""
    prompt = np.random.default_rng(0).integers(3, 256, context).tolist()  # Any vocabulary has these.
    for ask in asks.values():
        ask(prompt, STEPS, 0)  # Weights are packed and buffers made in the first run.
    speeds = {name: Speeds([], []) for name in asks}
    for name in take_turns(list(asks), rounds):
        answer = asks[name](prompt, STEPS, seconds)
        speeds[name].prompt.append(answer["prompt"])
        speeds[name].decoding.append(answer["decoding"])
    return speeds


def decoding_row(
    name: str, context: int, speeds: Mapping[str, Speeds], engine: Engine, bandwidth: float
) -> dict[str, Any]:
    rounds = vars(speeds[name])
    row: dict[str, Any] = {"engine": name, "context": context, "rounds": rounds}
    row |= {phase: statistics.median(rounds[phase]) for phase in PHASES}
    row["bytes"] = engine.bytes_for_a_token(context)
    row["bandwidth_share"] = row["bytes"] * row["decoding"] / bandwidth
    if name in TARGETS:
        ours = vars(speeds[OURS])
        row["speed"] = {phase: float(np.median(np.divide(ours[phase], rounds[phase]))) for phase in PHASES}
        row["target"] = TARGETS[name]
    return row


def decoding_line(row: Mapping[str, Any]) -> str:
    cells = [f"{row['context']:,}", row["engine"], *(f"{row[phase]:,.0f}" for phase in PHASES)]
    cells += [f"{row['bytes'] / 1e6:.0f}", f"{row['bandwidth_share']:.0%}"]
    if "target" not in row:
        return f"| {' | '.join(cells)} | | | |"
    missed = " and ".join(phase for phase in PHASES if row["speed"][phase] < row["target"])
    cells += [f"{row['speed'][phase]:.2f}" for phase in PHASES]
    cells.append(f"{row['target']:g}" + (missed and f", missed for {missed}"))
    return f"| {' | '.join(cells)} |"
