"""The CUDA module's own calls, against the mock of CUDA in tests/mocked_cuda/ and the CPU device."""

import ctypes
import gc
import itertools
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import cuelight
from benchmarks.accuracy import relative_error, same_bits
from benchmarks.environments import CUELIGHT
from builders import parse_model
from gpu_cases import FAMILIES, flawed, normal
from half_models import NETWORKS, network, random_values
from reference_cases import one_node

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA toolkit")

EXACT = 2e-6  # TF32 is out by some 1e-3.
IMPLICIT_GEMM = 1 << 0  # Bits of cuDNN's algorithms.
PRECOMPUTED_GEMM = 1 << 1
WINOGRAD = 1 << 7
NO_BIAS = 1  # cuBLASLt's default epilogue.
INVALID_VALUE, NOT_SUPPORTED = 7, 15  # Its statuses.
RESTART = "is being restarted"
RELEASE_SECONDS = 10  # Only so that the wait for a leak ends.

# Two branches, and a product with a bias and an addend.
FORK = parse_model(
    """(float[1,3,5,5] x) => (float[1,4,5,5] y) {
        s = Tanh(x) a0 = Conv<pads=[1,1,1,1]>(s, wide, bias) a1 = Relu(a0) a = Softmax(a1)
        b0 = Conv(s, narrow) b1 = Sigmoid(b0) b2 = Conv(b1, square, bias) b = Add(b2, b0)
        y = Mul(a, b) }""",
    {
        name: random_values(shape, np.float32)
        for name, shape in {
            "wide": (4, 3, 3, 3),
            "narrow": (4, 3, 1, 1),
            "square": (4, 4, 1, 1),
            "bias": (4,),
        }.items()
    },
)
IMAGE = {"x": random_values((1, 3, 5, 5), np.float32)}


class Mock:
    """The variables of tests/mocked_cuda/controls.h."""

    def __init__(self):
        self.library = ctypes.CDLL(CUELIGHT.with_name("libcuelight_mocked.so"))
        self.defaults = {"misuses": 0}
        self.held_before = self["held"]  # By the traceback of a test that failed.

    def __getitem__(self, name):
        return ctypes.c_int.in_dll(self.library, f"mock_{name}").value

    def set(self, **values):
        for name, value in values.items():
            self.defaults.setdefault(name, self[name])
            ctypes.c_int.in_dll(self.library, f"mock_{name}").value = value

    def await_release(self):
        """A runtime's actors may let go of their device after the last session has."""
        deadline = time.monotonic() + RELEASE_SECONDS
        while self["held"] > self.held_before and time.monotonic() < deadline:
            gc.collect()
            time.sleep(0.001)
        assert self["held"] <= self.held_before


@pytest.fixture
def mock(monkeypatch):
    """No test may break a rule of CUDA's, or leave a handle or memory behind."""
    monkeypatch.setenv("CUELIGHT_MODULES", str(CUELIGHT.parent))
    mock = Mock()
    mock.set(products=0, convolutions=0, graph_launches=0, waits=0)
    yield mock
    try:
        mock.await_release()
        assert mock["misuses"] == 0
    finally:
        mock.set(**mock.defaults)


def load(model, device="mocked:0", **options):
    return cuelight.InferenceSession(model.SerializeToString(), device=device, threads=2, **options)


def on_cpu(model, inputs):
    return load(model, "cpu").run(None, inputs)


def expect_agreement(case):
    actual, expected = load(case.model).run(None, case.inputs)[0], on_cpu(case.model, case.inputs)[0]
    ulp = 2**-10 if expected.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(
        actual, expected, rtol=ulp, atol=1e-5, strict=True, err_msg=str(case.model.graph.node)
    )


def run_out_of_memory():
    large = one_node("Expand", normal(1), [2**25])
    with pytest.raises(cuelight.UnavailableError, match=r"cuda:0 is out of memory in allocating \d{9} bytes"):
        load(large.model).run(None, large.inputs)


def library_cases():
    cases = [*FAMILIES["products"], *(it for it in FAMILIES["windows"] if it.model.graph.name == "Conv")]
    for dtype, first, second in itertools.product((np.float32, np.float16), (0, 1), (0, 1)):
        a, b = normal(3, 40, dtype=dtype), normal(40, 7, dtype=dtype)
        operands = a.T.copy() if first else a, b.T.copy() if second else b, normal(7, dtype=dtype)
        cases.append(one_node("Gemm", *operands, transA=first, transB=second))
    cases.append(one_node("Conv", flawed(1, 2, 7, 9), normal(2, 1, 2, 3), group=2, pads=[1, 2, 1, 2]))
    return cases


def test_products_and_convolutions_are_the_libraries_and_agree_with_the_cpu(mock):
    for case in library_cases():
        mock.set(products=0, convolutions=0)
        expect_agreement(case)
        assert mock["products"] + mock["convolutions"] == 1, case.model.graph.node


def test_the_attention_operator_is_two_products(mock):
    for case in FAMILIES["attention"]:
        mock.set(products=0)
        expect_agreement(case)
        assert mock["products"] == 2, case.model.graph.node


def test_attention_multiplies_its_heads_where_they_lie(mock):
    """Their rows are further apart than they are long."""
    model = parse_model("""(float[1,5,2,3] q, float[1,7,2,3] k, float[1,7,2,3] v) => (float[1,5,2,3] y) {
        a = Transpose<perm=[0,2,1,3]>(q) b = Transpose<perm=[0,2,3,1]>(k) c = Transpose<perm=[0,2,1,3]>(v)
        s = MatMul(a, b) p = Softmax(s) o = MatMul(p, c) y = Transpose<perm=[0,2,1,3]>(o) }""")
    inputs = {"q": normal(1, 5, 2, 3), "k": normal(1, 7, 2, 3), "v": normal(1, 7, 2, 3)}
    assert relative_error(load(model).run(None, inputs), on_cpu(model, inputs)) <= EXACT
    assert mock["products"] == 2


@pytest.mark.parametrize(
    ("settings", "products", "convolutions"),
    [
        ({"product_epilogues": NO_BIAS}, 2, 1),
        ({"product_epilogues": 0}, 0, 1),
        ({"heuristic_status": NOT_SUPPORTED}, 0, 1),
        ({"heuristic_status": INVALID_VALUE}, 0, 1),
        ({"convolution_algorithms": WINOGRAD}, 2, 0),
        ({"convolution_algorithms": 0, "convolution_refusal": 3004}, 2, 0),
        ({"convolution_algorithms": 0, "convolution_refusal": 3010}, 2, 0),
        ({"convolution_algorithms": IMPLICIT_GEMM, "ranks_convolutions": 0}, 2, 1),
        ({"convolution_algorithms": PRECOMPUTED_GEMM, "ranks_convolutions": 0}, 2, 1),
        ({"workspace_bytes": 2**30}, 2, 1),
        ({"workspace_bytes": 0}, 2, 1),
    ],
    ids=str,
)
def test_what_a_library_refuses_is_done_another_way_or_on_the_cpu(mock, settings, products, convolutions):
    mock.set(**settings)
    assert relative_error(load(FORK).run(None, IMAGE), on_cpu(FORK, IMAGE)) <= EXACT
    assert (mock["products"], mock["convolutions"]) == (products, convolutions)


@pytest.mark.parametrize("status", range(3005, 3010))
def test_a_cudnn_that_is_badly_installed_is_an_error_and_no_reason_to_use_the_cpu(mock, status):
    mock.set(convolution_algorithms=0, convolution_refusal=status)
    with pytest.raises(
        cuelight.UnavailableError, match=r"cuDNN lacks a library.*CUDNN_STATUS_NOT_SUPPORTED_"
    ):
        load(FORK)


@pytest.mark.parametrize(
    ("files", "device"),
    [
        ([], "CPU"),
        (["/dev/nvidiactl"], "GPU"),
        (["/dev/dxg"], "CPU"),
        (["/dev/dxg", "/usr/lib/wsl/lib/libcuda.so.1"], "GPU"),
    ],
    ids=["none", "Linux", "WSL2 with another make", "WSL2"],
)
def test_the_driver_is_found_by_its_files(monkeypatch, files, device):
    def load_library(name):
        if not any(file.endswith(name) for file in files):
            raise OSError(name)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "exists", lambda path: str(path) in files or path.name == "libcuelight_cuda.so")
        patch.setattr(ctypes, "CDLL", load_library)
        found = cuelight.get_device()
    assert found == device


@pytest.mark.parametrize("name", NETWORKS)
def test_a_float16_network_is_captured_and_replayed(mock, name):
    model, x = network(name)
    session = load(model)
    for turn in range(4):
        inputs = {"x": np.roll(x, turn)}
        assert relative_error(session.run(None, inputs), on_cpu(model, inputs)) <= 2**-9
        assert mock["graph_launches"] == turn


@pytest.mark.parametrize("streams", [1, 2])
def test_a_replay_has_the_bits_of_the_first_run_and_does_its_work_once(mock, streams):
    session = load(FORK, streams=streams)
    first = session.run(None, IMAGE)
    for turn in range(3):
        inputs = {"x": IMAGE["x"] + turn + 1}
        assert relative_error(session.run(None, inputs), on_cpu(FORK, inputs)) <= EXACT
    assert same_bits(session.run(None, IMAGE), first)
    assert (mock["products"], mock["convolutions"]) == (10, 5)
    assert mock["graph_launches"] >= 4
    assert (mock["waits"] > 0) == (streams > 1)


def test_an_invalidated_capture_is_no_failure(mock, capfd):
    mock.set(invalidates_captures=1)
    session, expected = load(FORK), on_cpu(FORK, IMAGE)
    assert all(relative_error(session.run(None, IMAGE), expected) <= EXACT for _ in range(5))
    assert mock["graph_launches"] == 0
    # A device that had counted it as one would restart after any run that fails.
    run_out_of_memory()
    session.run(None, IMAGE)
    assert RESTART not in capfd.readouterr().err


def test_two_gpus_work_at_once_and_leave_the_callers_choice(mock):
    mock.set(gpus=3)
    mock.library.mock_exchange_gpu(2)
    sessions = [load(FORK, f"mocked:{number}") for number in (0, 1)]
    runs = [session.submit(None, IMAGE) for _ in range(4) for session in sessions]
    assert all(relative_error(run.result(), on_cpu(FORK, IMAGE)) <= EXACT for run in runs)
    assert mock.library.mock_exchange_gpu(-1) == 2


@pytest.mark.parametrize("streams", [1, 2])
def test_an_error_in_any_call_fails_at_most_one_run(mock, streams):
    expected, messages = on_cpu(FORK, IMAGE), []
    for call in itertools.count():
        mock.set(calls_until_error=call)
        session, right = None, 0
        for _ in range(4):
            try:
                session = session or load(FORK, streams=streams)
                right += relative_error(session.run(None, IMAGE), expected) <= EXACT
            except cuelight.UnavailableError as error:
                messages.append(str(error))
        assert right >= 3, (call, messages[-2:])
        has_failed = mock["calls_until_error"] < 0
        del session
        mock.await_release()
        if not has_failed:
            break
    for words in (
        "failed in loading cuelight's kernels: no kernel image",
        "out of memory in starting cuBLASLt",
        "out of memory in starting cuDNN",
        "out of memory in allocating",
        "out of memory in pinning",
        "failed in a copy",
        "failed in launching a kernel",
        "failed in launching a graph",
        "failed in a matrix product: the function failed to launch on the GPU",
        "failed in a convolution: CUDNN_STATUS_EXECUTION_FAILED_CUDART",
        "failed in a run",
    ):
        assert any(f"cuda:0 {words}" in message or f"cuda:0 is {words}" in message for message in messages), (
            words
        )


def test_an_error_restarts_the_device_but_a_lack_of_memory_does_not(mock, capfd):
    session, expected = load(FORK), on_cpu(FORK, IMAGE)
    for restarts in (0, 1, 0):
        if restarts:
            mock.set(calls_until_error=0)
            with pytest.raises(cuelight.UnavailableError, match=r"cuda:0 failed in a copy: unknown error$"):
                session.run(None, IMAGE)
        else:
            run_out_of_memory()
        assert relative_error(session.run(None, IMAGE), expected) <= EXACT
        assert capfd.readouterr().err.count(RESTART) == restarts


def test_after_a_kernels_fault_each_run_asks_for_a_new_process(mock):
    session = load(FORK)
    mock.set(kernels_fault=1)
    for _ in range(4):
        with pytest.raises(cuelight.UnavailableError, match="illegal memory access") as caught:
            session.run(None, IMAGE)
        assert str(caught.value).count("CUDA needs the process to start again") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"driver_version": 0}, "no NVIDIA driver is installed"),
        ({"driver_version": 12040}, r"the NVIDIA driver is for CUDA 12\.4, and this needs 13\.\d"),
        ({"gpus": 0}, "the NVIDIA driver finds no GPU"),
        ({"gpus": 2}, "the GPUs here are numbered 0 to 1"),
    ],
)
def test_what_is_missing_is_named(mock, settings, message):
    mock.set(**settings)
    with pytest.raises(cuelight.UnavailableError, match=f"mocked:2: {message}"):
        load(FORK, "mocked:2")
