"""The GPU bundle, away from the checkout and with only PyTorch. `tools/dev check bundle` runs this."""

import ast
import re
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import onnx
import pytest

from benchmarks.environments import ROOT, interpreter
from builders import ONNX_TEST_DATA
from embedding import call
from gpu_bundle.programs import LIBRARY_SETS, CheckError, Programs, choose_libraries, unpack
from gpu_bundle.suites import conformance, node_tests
from programs import HANG_SECONDS

# PyTorch and what it requires, which leaves out NumPy.
TORCH = (
    *("torch", "torchgen", "functorch", "nvidia", "cuda", "filelock", "fsspec", "jinja2", "markupsafe"),
    *("mpmath", "networkx", "sympy", "typing_extensions.py"),
)
GLIBC = re.compile(r"/(ld-linux[^/]*|lib(c|m|dl|rt|pthread)\.so\.\d)$")
MODELS = ("resnet50", "minilm", "distilgpt2")


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(ROOT / "build/gpu-bundle", tmp_path / "a bundle")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    call(interpreter("export"), "-m", "venv", "--without-pip", folder)
    (installed,) = Path(interpreter("export")).parents[1].glob("lib/*/site-packages")
    (packages,) = folder.glob("lib/*/site-packages")
    for name in TORCH:
        (packages / name).symlink_to(installed / name)
    return folder / "bin/python"


@pytest.fixture
def run(python, bundle, tmp_path):
    def run(*options, status, **variables):
        command = [python, bundle / "run.py", f"--time-limit={10 * HANG_SECONDS}", *options]
        environment = {"PATH": "/nowhere", "TMPDIR": str(tmp_path), **variables}
        done = subprocess.run(command, cwd="/", env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        assert not list(tmp_path.glob("cuelight-*"))
        return done

    return run


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    unpack(ROOT / "build/gpu-bundle", folder := tmp_path_factory.mktemp("unpacked"))
    return folder


def loaded_by(log):
    return set(re.findall(r"calling init: (.*)", log))


def test_it_is_small_and_has_the_module_if_that_is_built(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 60e6
    with tarfile.open(bundle / "programs.tar.gz") as archive:
        has_module = "bin/libcuelight_cuda.so" in archive.getnames()
    assert has_module == (ROOT / "build/libcuelight_cuda.so").exists()


def test_it_imports_only_torch_and_the_standard_library(bundle):
    imported = set()
    for path in bundle.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == {"gpu_bundle", "torch"}


def test_its_command_passes_on_the_cpu_with_its_own_libraries(run, tmp_path):
    logging = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loader")}
    report = run("--device=cpu", "--rounds=2", "--seconds=0.1", status=0, **logging).stdout
    assert re.search(r"\| conformance \| \d+ tests passed", report)
    assert (
        f"| node-tests | all {len(list((ONNX_TEST_DATA / 'node').iterdir()))} have the CPU's grade" in report
    )
    assert all(re.search(rf"\| {name} \| all \d+ steps on cpu", report) for name in MODELS)
    assert len(re.findall(r"\| [\d.]+ \| [\d.]+ \| does not apply \| [\d.]+ \|", report)) == len(MODELS)

    loaded = {}
    for path in tmp_path.glob("loader.*"):
        log = path.read_text()
        for program in re.findall(r"initialize program: .*/bin/(cuelight|devices_tests)$", log, re.MULTILINE):
            loaded.setdefault(program, set()).update(loaded_by(log))
    assert loaded.keys() == {"cuelight", "devices_tests"}
    for paths in loaded.values():
        assert any("libhwy" in path for path in paths)
        assert [path for path in paths if not (path.startswith(str(tmp_path)) or GLIBC.search(path))] == []


def test_a_wrong_answer_and_a_step_on_the_cpu_fail_it(run, bundle):
    model = onnx.load(path := bundle / "graphs/minilm.onnx", load_external_data=False)
    node = next(node for node in model.graph.node if node.op_type == "Gelu")
    node.op_type = "Atan"
    del node.attribute[:]
    path.write_bytes(model.SerializeToString())
    report = run("--device=simulated:0", "--only", "conformance", "minilm", status=1).stdout
    assert re.search(r"wrong: .* against PyTorch on the CPU", report)
    assert "against the CPU device" not in report
    assert "left to the CPU: 1 Atan\n" in report
    assert "FAILED: minilm, in" in report


def test_a_gpu_that_is_not_there_is_named(run):
    has_module = (ROOT / "build/libcuelight_cuda.so").exists()
    causes = ("NVIDIA driver", "the GPUs here are numbered") if has_module else ("no libcuelight_cuda.so",)
    message = run("--device=cuda:99", status=1).stderr
    assert any(cause in message for cause in causes), message


def test_with_its_glibc_it_loads_nothing_of_the_hosts(unpacked):
    programs = Programs(unpacked, 0, list(LIBRARY_SETS)[-1]).within(HANG_SECONDS)
    done = programs.open_device("simulated:0", LD_DEBUG="libs")
    assert done.returncode == 0, done.stderr
    assert {Path(path).parents[1] for path in loaded_by(done.stderr)} == {unpacked}


def test_the_suites_fail_without_tests_a_device_or_time(unpacked, monkeypatch):
    programs = choose_libraries(unpacked, "cpu", [], time.monotonic() + HANG_SECONDS)
    with pytest.raises(CheckError, match="on cpu: cuelight check ran out of time"):
        node_tests(programs.within(0), "cpu")
    with pytest.raises(CheckError, match="there is no device 'none'"):
        conformance(programs, "none")
    monkeypatch.setenv("GTEST_TOTAL_SHARDS", "1000")
    monkeypatch.setenv("GTEST_SHARD_INDEX", "999")
    with pytest.raises(CheckError, match="only 0 of 0 tests ran"):
        conformance(programs, "cpu")
