"""Writes sound files for the fuzzers to start from, into a folder for each under the one that it is given."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks.tensor_files import input_arguments
from builders import ONNX_TEST_DATA
from programs import cuelight
from subgraph_cases import LEAK, TWICE, branches, calling, loops, scans

LARGEST = 8000  # Bytes. Mutations of larger files mostly hit weights.


def models():
    """One for each operator, and those with subgraphs and functions."""
    by_operators = {}
    for path in sorted(ONNX_TEST_DATA.glob("node/*/model.onnx")):
        if path.stat().st_size < LARGEST:
            model = onnx.load(path)
            by_operators.setdefault(frozenset(node.op_type for node in model.graph.node), model)
    yield from by_operators.values()
    yield calling("y = my.Twice <s = 3.0> (x)", TWICE, LEAK).model
    for cases in (branches, loops, scans):
        yield from (case.model for case in cases())


def write_seeds(root):
    for name in ("npy", "onnx", "plan", "trace", "frames", "requests", "scratch"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(models()):
        onnx.save(model, root / f"onnx/{number}.onnx")
        cuelight(
            "compile",
            root / f"onnx/{number}.onnx",
            "-o",
            root / f"plan/{number}",
            "--threads",
            2,
            status=(0, 1),
        )
    plain = calling("y = my.Leak(x)", LEAK)
    for number, case in enumerate([plain, *branches()]):
        model, trace = root / "scratch/model.onnx", root / f"trace/{number}"
        onnx.save(case.model, model)
        trace.unlink(missing_ok=True)
        cuelight(
            "run", model, *input_arguments(case.inputs, root / "scratch"), "--record", trace, status=(0, 1)
        )
    for number, dtype in enumerate(["<f4", ">i8", "?", "<f2", "u1", ">f8"]):
        with (root / f"npy/{number}").open("wb") as file:
            values = np.arange(24).reshape(2, 3, 4).astype(dtype, order="CF"[number % 2])
            np.lib.format.write_array(file, values, (number % 3 + 1, 0))
    for datatype, data in {
        "FP32": [[1.5], [-2]],
        "INT8": [1, 2],
        "BOOL": [True, False],
        "BYTES": ["a", ""],
    }.items():
        tensor = {"name": "x", "shape": [2, 1], "datatype": datatype}
        rest = {"id": "1", "outputs": [{"name": "y"}], "parameters": {"sequence_id": 1, "timeout": 5}}
        (root / f"requests/{datatype}").write_text(json.dumps({"inputs": [tensor | {"data": data}], **rest}))
        binary = {"inputs": [tensor | {"parameters": {"binary_data_size": 8}}]}
        (root / f"requests/{datatype}.binary").write_text(json.dumps(binary) + "\0" * 9)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
