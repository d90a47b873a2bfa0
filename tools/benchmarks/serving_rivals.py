"""The servers that `cuelight serve` is timed against. Usage: triton|fastapi MODEL PORT."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Response

IDENTITY_CONFIG = """backend: "python"
input [{ name: "x" data_type: TYPE_FP32 dims: [-1] }]
output [{ name: "y" data_type: TYPE_FP32 dims: [-1] }]
max_batch_size: 64
dynamic_batching {}
instance_group [{ kind: KIND_CPU }]"""
IDENTITY_MODEL = """import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("y", it.inputs()[0].as_numpy())]) for it in requests]"""


def serve_identity_with_triton(port: int) -> None:
    """With the package's own server program, as PyTriton's proxy to another process would slow it."""
    packages = Path(sysconfig.get_path("platlib"))
    triton = packages / "pytriton/tritonserver"
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "models/identity")
        (model / "1").mkdir(parents=True)
        (model / "config.pbtxt").write_text(IDENTITY_CONFIG)
        (model / "1/model.py").write_text(IDENTITY_MODEL)
        stubs = triton / "python_backend_stubs" / sysconfig.get_python_version()
        shutil.copytree(triton / "backends", f"{folder}/backends")
        shutil.copy(stubs / "triton_python_backend_stub", f"{folder}/backends/python")
        options = [f"--model-repository={folder}/models", f"--backend-directory={folder}/backends"]
        options += f"--http-address=127.0.0.1 --http-port={port} --allow-grpc=0 --allow-metrics=0".split()
        paths = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",  # Its Python finds NumPy by this.
            "LD_LIBRARY_PATH": str(packages / "nvidia_pytriton.libs"),
        }
        with subprocess.Popen([triton / "bin/tritonserver", *options], env=os.environ | paths) as server:
            signal.signal(signal.SIGINT, lambda *_: server.terminate())
            server.wait()


def serve_with_fastapi(model: str, port: int) -> None:
    session = onnxruntime.InferenceSession(model)

    def infer(body: dict[str, Any]) -> Response:
        feed = {it["name"]: np.array(it["data"], np.int64).reshape(it["shape"]) for it in body["inputs"]}
        return Response(session.run(None, feed)[0].tobytes())

    app = FastAPI()
    app.post("/v2/models/{name}/infer")(infer)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    if sys.argv[1] == "triton":
        serve_identity_with_triton(int(sys.argv[3]))
    else:
        serve_with_fastapi(sys.argv[2], int(sys.argv[3]))
