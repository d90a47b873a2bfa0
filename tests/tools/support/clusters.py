"""What the tests of clusters share. The processes and the proxy are those of the benchmark."""

import numpy as np

from benchmarks.environments import CUELIGHT
from benchmarks.processes import Process, wait_until
from builders import save_model

MB = 10**6


def addresses(workers):
    return [worker.address for worker in workers]


def on(*workers):
    """The option that names these workers, or the proxies in front of them."""
    return f"--workers={','.join(addresses(workers))}"


def loaded_models(worker):
    return [model for model in worker.status()["models"] if model["loaded"]]


def start_watch(start, worker, *options):
    """A `cuelight watch` of one worker or a list of them, which will miss no run from now on."""
    wanted = [it.address for it in (worker if isinstance(worker, list) else [worker])]
    watch = start(Process(CUELIGHT, "watch", ",".join(wanted), *options))
    wait_until(
        lambda: all(f"Watching {it}\n" in watch.errors for it in wanted) or watch.child.poll() is not None
    )
    assert "Watching" in watch.errors
    return watch


def save_heavy(path, layers, width=1024, seed=0):
    """Each layer has its own width * width * 4 bytes of weights."""
    random = np.random.default_rng(seed)
    weights = {f"w{at}": random.standard_normal((width, width), np.float32) / 32 for at in range(layers)}
    nodes = " ".join(f"[layer{at}] x{at + 1} = MatMul(x{at}, w{at})" for at in range(layers))
    return save_model(path, f"(float[1,{width}] x0) => (float[1,{width}] x{layers}) {{ {nodes} }}", weights)
