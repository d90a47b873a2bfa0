"""Saves every tensor that ONNX Runtime computes as <tensor>.npy, for `cuelight diff`.

usage: dump_ort.py MODEL FOLDER [NAME=FILE.npy]...
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[np.generic]]


def ort_tensors(path: Path, inputs: Tensors) -> Tensors:
    """Every node's outputs by name, with no optimisation."""
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def save_plain_folder(folder: Path, tensors: Tensors) -> Path:
    folder.mkdir(mode=0o700, parents=True)
    for name, values in tensors.items():
        if not isinstance(values, np.ndarray):  # A sequence, or maps.
            continue
        with (folder / f"{name.replace('/', '_')}.npy").open("xb") as file:  # Two names may meet.
            np.save(file, values.astype(str) if values.dtype == object else values)
    return folder


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    given = {name: np.load(file) for name, file in (word.split("=", 1) for word in sys.argv[3:])}
    save_plain_folder(Path(sys.argv[2]), ort_tensors(Path(sys.argv[1]), given))
