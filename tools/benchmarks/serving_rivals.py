"""The servers that `cuelight serve` is timed against. Usage: triton|fastapi MODEL PORT."""

import sys
from typing import Any

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Response
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def serve_identity_with_triton(port: int) -> None:
    def identity(requests: list[Any]) -> list[Any]:
        return [{"y": request["x"]} for request in requests]

    config = TritonConfig(http_address="127.0.0.1", http_port=port, allow_grpc=False, allow_metrics=False)
    with Triton(config=config) as triton:
        ports = [[Tensor(name=name, dtype=np.float32, shape=(-1,))] for name in "xy"]
        triton.bind("identity", identity, *ports, config=ModelConfig(max_batch_size=64))
        triton.serve()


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
