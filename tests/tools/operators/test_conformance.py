"""Outside test sets, through `cuelight check`."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.environments import ROOT
from builders import ONNX_TEST_DATA, save_tensor
from programs import SIMULATED_GPU, cuelight, report
from reference_cases import by_ort

SHARED_CASES = ROOT.parent / "shared/cases/onnx"
EXPORTED_CASES = SHARED_CASES.with_name("exporters")
EXPECTED_REFUSALS = Path(__file__).parents[1] / "expected_refusals.txt"
# Their stored answers hold a float32 transform's rounding: 1.9e-7 for an exact 0, with a tolerance of 1e-7.
INEXACT_ANSWERS = ("test_dft_inverse", "test_dft_inverse_opset19")
# They expect what neither PyTorch nor ONNX Runtime computes, so they are judged by the latter's answer.
OVERRULED = (
    # They align the corners to a length that is not whole, so the last pixel misses the corner.
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
    # Its indices count through the shape that the window implies, and not through output_shape.
    "test_maxunpool_export_with_output_shape",
)
# So that listing more refusals is no way to pass. The manual gives the same counts.
NODE_TESTS, REFUSED = 1765, 27


@pytest.mark.skipif(not SHARED_CASES.is_dir(), reason=f"there is no {SHARED_CASES}")
@pytest.mark.parametrize("folder", sorted(SHARED_CASES.glob("*")), ids=lambda folder: folder.name)
@pytest.mark.parametrize("device", ["--device=cpu", SIMULATED_GPU])
def test_shared_case(folder, device):
    assert report("check", folder, device)["passed"] == 1


@pytest.mark.skipif(not EXPORTED_CASES.is_dir(), reason=f"there is no {EXPORTED_CASES}")
@pytest.mark.parametrize("option", ["--device=cpu", "--no-fuse", "--local-workers=2"])
def test_exported_cases(option):
    cases = report("check", EXPORTED_CASES, option)["folders"]
    assert [case["status"] for case in cases] == ["passed"] * len(list(EXPORTED_CASES.iterdir()))


def expected_refusals():
    """By test, what its message must name. The file has each cause, with its tests indented below."""
    causes, cause = {}, None
    for line in EXPECTED_REFUSALS.read_text().splitlines():
        if line.startswith(" "):
            causes.update({f"test_{name}": cause for name in line.split()})
        elif line and not line.startswith("#"):
            cause = line
    return causes


def with_exact_answer(folder, scratch):
    data = shutil.copytree(folder, scratch / folder.name) / "test_data_set_0"
    x = onnx.numpy_helper.to_array(onnx.load_tensor(data / "input_0.pb")).astype(np.float64)
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    save_tensor(data / "output_0.pb", np.stack([y.real, y.imag], -1).astype(np.float32))
    return data.parent


def with_orts_answer(folder, scratch):
    data = shutil.copytree(folder, scratch / folder.name) / "test_data_set_0"
    given = map(onnx.load_tensor, data.glob("input_*.pb"))
    inputs = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in given}
    save_tensor(data / "output_0.pb", by_ort(onnx.load(folder / "model.onnx"), inputs)[0])
    return data.parent


def draws_numbers(folder):
    if folder.name.startswith("test_training_dropout"):
        return "zero_ratio" not in folder.name
    return any(
        node.op_type in ("Bernoulli", "RandomUniformLike")
        for node in onnx.load(folder / "model.onnx").graph.node
    )


@pytest.mark.parametrize("options", [[], ["--no-fuse"], [SIMULATED_GPU]], ids=["fused", "unfused", "gpu"])
def test_onnx_node_tests_pass_or_are_refused_as_listed(tmp_path, options):
    folders, causes = sorted((ONNX_TEST_DATA / "node").iterdir()), expected_refusals()
    folders = [with_exact_answer(at, tmp_path) if at.name in INEXACT_ANSWERS else at for at in folders]
    folders = [with_orts_answer(at, tmp_path) if at.name in OVERRULED else at for at in folders]
    results = report("check", *folders, *options, status=(0, 1, 3))
    faults = []
    for folder, result in zip(folders, results["folders"], strict=True):
        status, message = result["status"], result["message"]
        if (cause := causes.pop(folder.name, None)) is not None:
            is_right = status == "refused" and cause in message
        else:
            # Other random numbers are no wrong answer, but another type or shape is.
            is_right = status == "passed" or ("values differ" in message and draws_numbers(folder))
        if not is_right:
            faults.append(
                f"{folder.name}: {status}: {message}" + (f"; listed for '{cause}'" if cause else "")
            )
    assert not faults, "\n".join(faults)
    assert not causes, "these are listed, but do not exist"
    refused = sum(result["status"] == "refused" for result in results["folders"])
    assert (len(folders), refused) == (NODE_TESTS, REFUSED)


def test_the_manual_lists_the_operators_that_there_are():
    assert (ROOT / "docs/supported-operators.md").read_text().endswith("\n\n" + cuelight("operators").stdout)
