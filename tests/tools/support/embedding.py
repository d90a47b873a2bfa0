"""Builds the stand-alone examples as a user would, outside the checkout, and checks their answers."""

import os
import shutil
import subprocess

import numpy as np

from benchmarks.environments import ROOT
from programs import HANG_SECONDS

DEMO = ROOT / "tools/demo"
EXAMPLES = ROOT / "tools/examples"


def call(*command, timeout=HANG_SECONDS, **options):
    """The finished process, which must succeed."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def build_example(source, folder, *options):
    """The build folder of a copy of the project `source`."""
    shutil.copytree(source, folder)
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wno-missing-field-initializers -Werror"
    call("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", flags, *options)
    call("cmake", "--build", folder / "build")
    return folder / "build"


def classify(program, *arguments, path="/nowhere"):
    """Runs an example on the digits, whose labels it must print. By default no command is on its PATH."""
    environment = {**os.environ, "PATH": path, "XDG_CONFIG_HOME": str(program.parent)}
    done = call(program, DEMO / "digits.onnx", DEMO / "digits.npy", *arguments, env=environment)
    assert done.stdout.split() == [str(label) for label in np.load(DEMO / "labels.npy")]
    return done.stderr


def check_command(command, folder):
    call(command, "run", DEMO / "digits.onnx", "-i", f"pixels={DEMO / 'digits.npy'}", "-o", folder / "out")
    (output,) = (folder / "out").glob("*.npy")
    assert np.array_equal(np.load(output).argmax(axis=1), np.load(DEMO / "labels.npy"))


def check_cpp_example(build):
    classify(build / "classify")
    classify(build / "classify", 2)


def check_caf_example(build):
    told = classify(build / "ask_model")
    assert "run 0 took" in told
    assert "the model went down: the model has been unloaded" in told

    program, environment = build / "share_model", {**os.environ, "XDG_CONFIG_HOME": str(build)}
    publish = [program, "publish", DEMO / "digits.onnx", "127.0.0.1:0"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(publish, text=True, env=environment, **pipes) as publisher:
        asked = call(
            program, "ask", publisher.stdout.readline().strip(), DEMO / "digits.npy", env=environment
        )
    assert asked.stdout.split() == [str(label) for label in np.load(DEMO / "labels.npy")]
    assert publisher.returncode == 0


def headers_read(build):
    lines = call("ninja", "-C", build, "-t", "deps").stdout.splitlines()
    return {os.path.normpath(line.strip()) for line in lines if line.startswith("    /")}
