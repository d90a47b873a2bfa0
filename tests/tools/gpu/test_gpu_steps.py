"""Each of the GPU's kernels, run on the host by the simulated GPU, against the CPU device."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest

import cuelight
from benchmarks.environments import ROOT
from benchmarks.tensor_files import input_arguments
from gpu_cases import FAMILIES
from programs import SIMULATED_GPU, report


@pytest.mark.parametrize("family", FAMILIES)
def test_the_gpu_has_the_step_and_agrees_with_the_cpu(family, tmp_path):
    for case in FAMILIES[family]:
        onnx.save(case.model, model := tmp_path / "model.onnx")
        name = onnx.printer.to_text(case.model.graph)[:300]
        ours, right = (
            cuelight.InferenceSession(model, device=device).run(None, case.inputs)
            for device in ("simulated:0", "cpu")
        )
        for actual, expected in zip(ours, right, strict=True):
            assert actual.dtype == expected.dtype, name
            if expected.dtype == ml_dtypes.bfloat16:
                np.testing.assert_array_equal(actual.astype(float), expected.astype(float), name)
            elif family in ("casts", "movement") or expected.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected, name)
            else:
                ulp = 2**-10 if expected.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(actual, expected, rtol=ulp, atol=1e-5, err_msg=name)
        inputs = input_arguments(case.inputs, tmp_path)
        steps = report("inspect", model, SIMULATED_GPU, *inputs)["schedule"]
        assert {step["device"] for step in steps if step["nodes"]} == {"simulated:0"}, name


def test_the_manual_lists_the_operators_that_are_tested_here():
    section = (ROOT / "docs/gpu.md").read_text().split("## Kernels")[1].split("\n## ")[0]
    listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*\|([^|]*)\|", section, re.MULTILINE))))
    assert listed == {case.model.graph.name for cases in FAMILIES.values() for case in cases}
