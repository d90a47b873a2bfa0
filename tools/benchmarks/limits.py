"""What the machine can do, and how much of it a row asks for."""

import json
import math
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from benchmarks.environments import CUELIGHT
from benchmarks.rows import Row


@dataclass(frozen=True)
class Work:
    multiply_adds: float
    bytes: float


def peak_per_second(threads: int) -> Work:
    return Work(
        **json.loads(subprocess.check_output([str(CUELIGHT.with_name("measure_peaks")), str(threads)]))
    )


def work_of(row: Row) -> Work:
    """Of the products and convolutions as the model has them: their sums, and their right-hand operands."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")  # Or the profile omits the weights.
    options.enable_profiling = True
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(row.model(), options, providers=["CPUExecutionProvider"])
        session.run(None, row.inputs())
        events = json.loads(Path(session.end_profiling()).read_text())

    multiply_adds = size = 0
    for node in (event["args"] for event in events if event.get("cat") == "Node"):
        if (op := node["op_name"]) not in ("Conv", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits"):
            continue
        operands = (*node["input_type_shape"][:2], node["output_type_shape"][0])
        left, right, result = (next(iter(operand.values())) for operand in operands)
        depth = {"Conv": math.prod(right[1:]), "Gemm": math.prod(left) // result[0]}.get(op, left[-1])
        multiply_adds += math.prod(result) * depth
        size += math.prod(right) * (1 if op in ("MatMulInteger", "MatMulNBits") else 4)
    return Work(multiply_adds, size)
