"""--precision bf16, weights in 16 bits, and the cap on the instruction set."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from builders import parse_model, save_model, save_tensor
from cuelight import InferenceSession
from programs import cuelight, report, run
from reference_cases import check_cases, one_node
from samples import exactly

HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
RANDOM = np.random.default_rng(0)
X, W = (RANDOM.standard_normal(shape, np.float32) for shape in ((2, 64, 5, 64), (64, 64)))
PRODUCTS = {
    "y = MatMul(x, w)": lambda x, w: x @ w,
    "y = Conv(x, filters)": lambda x, w: np.einsum("nchw,fc->nfhw", x, w),
    "f = Flatten<axis=3>(x) y = Gemm<transB=1, alpha=2.0>(f, w)": lambda x, w: 2 * x.reshape(-1, 64) @ w.T,
}


def saved(folder, body):
    graph = f"(float[2,64,5,64] x) => (float[] y) {{ {body} }}"
    return save_model(folder / "model.onnx", graph, {"w": W, "filters": W.reshape(64, 64, 1, 1)})


def expect(body, outputs, *, is_rounded):
    kind = ml_dtypes.bfloat16 if is_rounded else np.float32
    wanted = PRODUCTS[body](*(operand.astype(kind).astype(float) for operand in (X, W)))
    np.testing.assert_allclose(outputs[0], wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("body", PRODUCTS)
def test_operands_are_rounded_only_when_asked(tmp_path, body):
    model = saved(tmp_path, body)
    expect(body, run(model, {"x": X}), is_rounded=False)
    expect(body, run(model, {"x": X}, "--precision=bf16"), is_rounded=HAS_BF16)


def test_a_plan_and_its_workers_keep_the_precision(tmp_path):
    body, plan = next(iter(PRODUCTS)), tmp_path / "model.plan"
    cuelight("compile", saved(tmp_path, body), "-o", plan, "--precision=bf16")
    expect(body, run(plan, {"x": X}), is_rounded=HAS_BF16)
    expect(body, run(plan, {"x": X}, "--local-workers=1"), is_rounded=HAS_BF16)
    expect(body, run(plan, {"x": X}, "--precision=model"), is_rounded=False)


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "y = Conv(x, filters)"])
def test_weights_that_16_bits_hold_take_half_the_memory(kind, body):
    w = RANDOM.standard_normal((768, 768)).astype(kind).astype(np.float32)
    x = RANDOM.standard_normal((1, 768, 1, 768) if "Conv" in body else (5, 768), np.float32)
    inexact = w.copy()
    inexact[-1, -1] = 0.1

    def loaded(w):
        graph = f"(float[] x) => (float[] y) {{ {body} }}"
        model = parse_model(graph, {"w": w, "filters": w.reshape(768, 768, 1, 1)})
        session = InferenceSession(model.SerializeToString())
        wanted = np.einsum("nchw,fc->nfhw", x, w) if "Conv" in body else x @ w
        np.testing.assert_allclose(session.run(None, {"x": x})[0], wanted, atol=1e-5 * np.abs(wanted).max())
        return session.memory_use().bytes

    assert loaded(inexact) - loaded(w) == pytest.approx(w.nbytes / 2, rel=0.05)


def test_diff_reports_the_cost(tmp_path):
    arguments = ["run", saved(tmp_path, next(iter(PRODUCTS))), "-i", save_tensor(tmp_path / "x.npy", X)]
    cuelight(*arguments, "-o", tmp_path / "exact")
    cuelight(*arguments, "-o", tmp_path / "rounded", "--precision=bf16")
    done = cuelight("diff", tmp_path / "exact", tmp_path / "rounded", status=3 if HAS_BF16 else 0)
    assert ("cosine" in done.stdout) == HAS_BF16
    report("diff", tmp_path / "exact", tmp_path / "rounded", "--tolerance=0.01")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the names are those of x86-64")
def test_the_cap_holds_and_a_wrong_name_is_refused(tmp_path, monkeypatch):
    body = next(iter(PRODUCTS))
    model = saved(tmp_path, body)
    monkeypatch.setenv("CUELIGHT_MAX_ISA", "avx512_vnni")
    expect(body, run(model, {"x": X}, "--precision=bf16"), is_rounded=False)
    monkeypatch.setenv("CUELIGHT_MAX_ISA", "avx9")
    assert (
        "CUELIGHT_MAX_ISA: 'avx9' is not one of baseline, sse4" in cuelight("inspect", model, status=1).stderr
    )


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the names are those of x86-64")
@pytest.mark.parametrize("cap", ["baseline", "sse4"])
def test_the_cap_holds_for_the_vectors(tmp_path, monkeypatch, cap):
    """Only a fused multiply-add, which these two lack, keeps the last bit of the square."""
    a, b = np.array([[-1, 1 + 2**-30]]), np.array([[1], [1 + 2**-30]])
    case = one_node("MatMul", a, b, expected=[np.array([[2**-29]])])
    monkeypatch.setenv("CUELIGHT_MAX_ISA", cap)
    check_cases(tmp_path, exactly([case]))
