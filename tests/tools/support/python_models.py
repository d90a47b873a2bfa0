"""What the tests of the Python package share."""

import os
import sys

import numpy as np

import cuelight
from benchmarks.environments import ROOT
from benchmarks.processes import Process
from builders import parse_model, save_model

PACKAGE_FOLDER = ROOT / "build/python"
# Minutes of work, in steps of a fraction of a second.
ENDLESS_STEPS, ENDLESS_SIZE = 2000, 2048


def model_bytes(graph, weights=None, opset=17):
    return parse_model(graph, weights, opset).SerializeToString()


def session_of(graph, weights=None, **options):
    return cuelight.InferenceSession(model_bytes(graph, weights), **options)


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    return (type(value), [*map(plain, value)]) if isinstance(value, list | tuple) else value


def save_powers(path, steps=ENDLESS_STEPS):
    """Raises a square matrix to a power, so an identity matrix comes back as it was."""
    nodes = " ".join(f"x{step + 1} = MatMul(x{step}, x0)" for step in range(steps))
    return save_model(path, f"(float[n,n] x0) => (float[n,n] x{steps}) {{ {nodes} }}")


def identity(size):
    return {"x0": np.eye(size, dtype=np.float32)}


def has_ended(process_id):
    try:
        with open(f"/proc/{process_id}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def script(code, *arguments):
    """A real interpreter, which has `session` of its first argument, and identity()."""
    prelude = f"""
import os, signal, sys, threading, time
import numpy as np
import cuelight
session = cuelight.InferenceSession(sys.argv[1])
def identity(size={ENDLESS_SIZE}): return {{"x0": np.eye(size, dtype=np.float32)}}
def say(*words): print(*words, flush=True)
def pause(process):
    os.kill(process, signal.SIGSTOP)
    tasks = f"/proc/{{process}}/task"
    while any(") T " not in open(f"{{tasks}}/{{task}}/stat").read() for task in os.listdir(tasks)): pass
def await_computing():
    begin = time.process_time()
    while time.process_time() < begin + 0.5: time.sleep(0.02)
"""
    words = map(os.fspath, arguments)
    return Process("env", f"PYTHONPATH={PACKAGE_FOLDER}", sys.executable, "-c", prelude + code, *words)
