"""Runs cuelight in a real process, and ONNX Runtime as the independent answer."""

import json
import subprocess
import tempfile
from pathlib import Path

import onnxruntime

from benchmarks.environments import CUELIGHT
from benchmarks.tensor_files import input_arguments, read_outputs

HANG_SECONDS = 600  # Only so that a hang ends; no test judges speed.

SIMULATED_GPU = "--device=simulated:0"  # See tests/simulated_gpu/.


def cuelight(*arguments, status=0, **options):
    """The finished process. Its exit status must be `status`, or one of a tuple."""
    command = [CUELIGHT, *map(str, arguments)]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=HANG_SECONDS,
        check=False,
        **options,
    )
    assert done.returncode in (status if isinstance(status, tuple) else (status,)), done.stdout + done.stderr
    return done


def report(*arguments, status=0):
    """What the command prints with --json, which must be strict JSON."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(cuelight(*arguments, "--json", status=status).stdout, parse_constant=refuse)


def failure(*arguments, status=1):
    """The one message of a command that must fail."""
    done = cuelight(*arguments, status=status)
    assert done.stdout == ""
    assert done.stderr.startswith("cuelight: ")
    assert done.stderr.count("cuelight: ") == 1
    return done.stderr


def run(model, inputs, *options):
    """cuelight's outputs for a dictionary of arrays."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cuelight("run", model, *input_arguments(inputs, folder), "-o", folder, *options)
        return read_outputs(folder)


def ort_session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_ort(model, inputs):
    return ort_session(model).run(None, inputs)
