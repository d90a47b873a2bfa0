"""What compiling costs: a shape that is new to a model, and graphs of very many nodes."""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import models
from benchmarks.baselines import OURS, open_session
from benchmarks.environments import ROOT
from benchmarks.rounds import Findings, Settings, take_turns
from benchmarks.tensor_files import Inputs

Graph = tuple[list[str], Inputs]  # Nodes from x to y, and weights.
WIDTH = 4


def new_shape(settings: Settings) -> Findings:
    """The first run of a shape, less its second. Short sentences keep the runs' own noise small."""
    sys.path.append(str(ROOT / "build/python"))
    import cuelight  # It is built only now.

    def extra_ms(session: cuelight.InferenceSession, inputs: Inputs) -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        between = time.perf_counter()
        session.run(None, inputs)
        return (2 * between - start - time.perf_counter()) * 1e3

    medians = []
    for _ in range(settings.rounds):
        session = cuelight.InferenceSession(models.minilm(), threads=1)
        shapes = (models.minilm_inputs(batch, length) for batch in (1, 2) for length in range(2, 22))
        medians.append(statistics.median(extra_ms(session, inputs) for inputs in shapes))
    return Findings({"what a new shape adds to a run of MiniLM, ms": medians})


def _deep(size: int) -> Graph:
    """Residual layers that fuse, each with weights of its own."""
    weights: Inputs = {}
    nodes, random = ["t0 = Identity(x)"], np.random.default_rng(0)
    for at in range(layers := size // 4):
        nodes += [f"p{at} = MatMul(t{at}, w{at})", f"q{at} = Add(p{at}, b{at})"]
        nodes += [f"r{at} = Add(q{at}, t{at})", f"t{at + 1} = Tanh(r{at})"]
        weights[f"w{at}"] = random.standard_normal((WIDTH, WIDTH), np.float32)
        weights[f"b{at}"] = random.standard_normal(WIDTH, np.float32)
    return [*nodes, f"y = Identity(t{layers})"], weights


def _wide(size: int) -> Graph:
    """Branches from one tensor to one node, so that all their ends are alive at once."""
    weights: Inputs = {}
    nodes = []
    for at in range(branches := size // 2):
        nodes += [f"p{at} = Mul(x, w{at})", f"q{at} = Softmax(p{at})"]
        weights[f"w{at}"] = np.full(WIDTH, at, np.float32)
    return [*nodes, f"y = Sum({', '.join(f'q{at}' for at in range(branches))})"], weights


def _tangled(size: int) -> Graph:
    """Each node reads the one before it and any other, so that lifetimes have all lengths."""
    others = np.random.default_rng(0).integers(0, np.arange(1, size + 1))
    nodes = [f"t{at + 1} = Mean(t{at}, t{other})" for at, other in enumerate(others)]
    return ["t0 = Identity(x)", *nodes, f"y = Identity(t{size})"], {}


GRAPHS: dict[str, Callable[[int], Graph]] = {"deep": _deep, "wide": _wide, "tangled": _tangled}


def graph_size(settings: Settings, sizes: Sequence[int] = (10_000, 100_000)) -> Findings:
    """From the ONNX file to the first answer, on two threads, so that streams are assigned."""

    def model(kind: str, size: int) -> Path:
        return models.cached(
            f"{kind}-{size}.onnx", lambda path: models.save_graph(path, f"[1,{WIDTH}]", *GRAPHS[kind](size))
        )

    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        np.savez(Path(name) / "inputs.npz", allow_pickle=False, **models.random_input(1, WIDTH))
        for kind, size in take_turns([(kind, size) for kind in GRAPHS for size in sizes], settings.rounds):
            with open_session(sys.executable, OURS, model(kind, size), 2, "run", Path(name)) as session:
                figures[f"{kind}, {size:,} nodes: time a node, µs"].append(session.start["ms"] * 1e3 / size)
                figures[f"{kind}, {size:,} nodes: peak memory a node, kB"].append(
                    session.start["peak_mb"] * 1e3 / size
                )
    return Findings(dict(figures))
