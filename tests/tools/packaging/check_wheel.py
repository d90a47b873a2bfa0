"""The manylinux wheel, and pip on this checkout's HEAD. `tools/dev check wheel` runs this."""

import ctypes.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bare_root import BareRoot, libraries_of
from benchmarks import models
from benchmarks.environments import ROOT, interpreter
from benchmarks.processes import Server
from builders import floats
from custom_models import build_library
from embedding import DEMO, EXAMPLES, call, check_command
from manylinux.licences import write_licences
from manylinux.programs import PackagingError
from programs import run_ort
from serving import PROTOCOLS, Caller
from tiny_decoder import OrtDecoder, save_folder

COLD_BUILD_SECONDS = 3600
PYTHONS = os.environ.get("CUELIGHT_WHEEL_PYTHONS", "/usr/bin/python3").split(":")
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux-[\w-]+)\.so\.\d+")

ON_WORKERS = """
import sys, importlib.resources, numpy as np, cuelight
assert cuelight.__file__.startswith(sys.prefix)
assert all(importlib.resources.files(cuelight).joinpath(name).is_file() for name in ("py.typed", "_core.pyi"))
session = cuelight.InferenceSession(sys.argv[1], local_workers=2)
print(len(session.parts()), *session.run(None, {"pixels": np.load(sys.argv[2])})[0].argmax(axis=1))
"""

HUB_MODEL = """
import numpy as np, cuelight
for workers in (0, 2):
    session = cuelight.InferenceSession("/model.onnx", local_workers=workers)
    np.save(f"{workers}.npy", session.run(None, dict(np.load("inputs.npz")))[0])
print(len(session.parts()))
"""

CUSTOM_OPERATOR = """
import numpy as np, cuelight
for workers in (0, 1):
    session = cuelight.InferenceSession("cube.onnx", operators=["./liboperators.so"], local_workers=workers)
    np.save(f"{workers}.npy", session.run(None, {"x": np.load("x.npy")})[0])
"""

ON_CUDA = """
import sys, cuelight
try:
    cuelight.InferenceSession(sys.argv[1], device="cuda:0")
except cuelight.Error as error:
    print(error)
"""

# Each of them uses its protobuf after all are loaded. The workers need TLS, as Python's ssl does.
TOGETHER = """
import importlib, os, sys
model, images, scope, *names = sys.argv[1:]
import numpy as np
sys.setdlopenflags(os.RTLD_NOW | getattr(os, scope))
for name in names:
    importlib.import_module(name)
import cuelight, google.protobuf.json_format, onnx, onnxruntime, ssl, torch

proto, feed = onnx.load(model), {"pixels": np.load(images)}
onnx.checker.check_model(proto, full_check=True)
assert google.protobuf.json_format.MessageToDict(proto)["graph"]["input"][0]["name"] == "pixels"
(expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feed)
for workers in (0, 2):
    (scores,) = cuelight.InferenceSession(proto.SerializeToString(), local_workers=workers).run(None, feed)
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)
ssl.create_default_context()
print(*(torch.from_numpy(scores) @ torch.eye(10)).argmax(1).tolist())
"""

IN_GLOBAL_SCOPE = """
import ctypes, os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
for name in sys.argv[1:]:
    __import__(name) if name == "cuelight" else ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
"""

# It allows no algorithm, as a file does that names a provider which this OpenSSL cannot load.
FOREIGN_OPENSSL_CONFIGURATION = """
openssl_conf = start
[start]
alg_section = algorithms
[algorithms]
default_properties = fips=yes
"""

DIGITS = (DEMO / "digits.onnx", DEMO / "digits.npy")
LABELS = [str(label) for label in np.load(DEMO / "labels.npy")]


def pythons_and_numpys():
    for python in PYTHONS:
        minor = int(call(python, "-c", "import sys; print(sys.version_info.minor)").stdout)
        # NumPy 1.26 has no wheels for later ones.
        for numpy in ("1.26", "2") if minor <= 12 else ("2",):
            yield pytest.param((python, f"numpy=={numpy}.*"), id=f"python3.{minor}-numpy{numpy}")


def pip(*arguments, python=sys.executable, **options):
    return call(interpreter("wheel"), "-m", "pip", "--python", python, *arguments, **options)


def new_environment(python, folder):
    call(python, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def dynamic_entries(file, kind):
    return re.findall(rf"\({kind}\).*\[(.*)\]", call("readelf", "--dynamic", file).stdout)


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "build/wheel").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """A folder that holds the installed wheel and nothing else."""
    folder = tmp_path_factory.mktemp("site")
    pip("install", "--no-deps", "--target", folder, wheel, python=PYTHONS[0])
    return folder


@pytest.fixture(scope="module", params=list(pythons_and_numpys()))
def root(request, wheel, tmp_path_factory):
    python, numpy = request.param
    folder = tmp_path_factory.mktemp("venv")
    inside = new_environment(python, folder)
    pip("install", "--no-compile", "--only-binary=:all:", wheel, numpy, python=inside)
    installed = json.loads(pip("list", "--format=json", python=inside).stdout)
    assert [package["name"] for package in installed] == ["cuelight", "numpy"]
    return BareRoot(python, folder)


@pytest.fixture(scope="module")
def example_operators(tmp_path_factory):
    source = (EXAMPLES / "operators/example_operators.cpp").read_text()
    return build_library(tmp_path_factory.mktemp("operators"), source)


@pytest.fixture
def cuda_module(site):
    if not (ROOT / "build-wheel/libcuelight_cuda.so").exists():
        pytest.skip("the CUDA toolkit is not installed")
    return site / "cuelight/bin/libcuelight_cuda.so"


@pytest.fixture(scope="module")
def torch_python():
    """It has ONNX Runtime, onnx and protobuf too."""
    return os.environ.get("CUELIGHT_EXPORT_PYTHON") or interpreter("export")


def test_a_bare_root_runs_a_hub_model(root, minilm, tmp_path):
    inputs = models.minilm_inputs(3, 24)
    np.savez(tmp_path / "inputs.npz", **inputs)
    printed = root.call(tmp_path, "python", "-c", HUB_MODEL, files={"/model.onnx": minilm})
    assert printed.stdout.split() == ["2"]
    alone, on_workers = np.load(tmp_path / "0.npy"), np.load(tmp_path / "2.npy")
    np.testing.assert_allclose(alone, run_ort(minilm, inputs)[0], atol=1e-4)
    np.testing.assert_array_equal(on_workers, alone)


def test_a_bare_root_has_the_command_and_reads_a_photo(root, tmp_path):
    # A JPEG, for which the command needs two libraries that the module does not.
    Image.open(DEMO / "seven.png").convert("RGB").save(tmp_path / "seven.jpg", quality=95)
    arguments = ["run", DIGITS[0], "--aipp", DEMO / "scan.cfg", "-i", "seven.jpg", "-o", "out"]
    root.call(tmp_path, "cuelight", *arguments, files={DEMO: DEMO})
    (output,) = (tmp_path / "out").glob("*.npy")
    assert np.load(output).argmax() == 7


def test_the_extra_generates_text(wheel, tmp_path):
    python, folder = new_environment(PYTHONS[0], tmp_path / "venv"), save_folder(tmp_path / "model")
    command = [python.with_name("cuelight"), "generate", folder, "Go", "--raw", "--max-new-tokens=20"]
    pip("install", "--no-compile", "--only-binary=:all:", wheel, python=python)
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (refused.returncode, "cuelight[generate]" in refused.stderr) == (1, True)
    pip("install", "--no-compile", "--only-binary=:all:", f"{wheel}[generate]", python=python)
    expected = bytes(token for token in OrtDecoder().greedy(b"Go", 20) if token < 256)
    printed = subprocess.check_output(command, env={"PYTHONUTF8": "1"})
    assert printed.decode() == expected.decode(errors="replace") + "\n"


def test_a_bare_root_loads_custom_operators(root, example_operators, tmp_path):
    for file in (example_operators, EXAMPLES / "operators/cube.onnx", EXAMPLES / "operators/x.npy"):
        shutil.copy(file, tmp_path)
    root.call(tmp_path, "python", "-c", CUSTOM_OPERATOR)
    expected = -0.5 * np.load(tmp_path / "x.npy") ** 3
    for workers in (0, 1):
        np.testing.assert_allclose(np.load(tmp_path / f"{workers}.npy"), expected)


def test_the_hosts_openssl_configuration_is_not_read(root, tmp_path):
    (tmp_path / "openssl.cnf").write_text(FOREIGN_OPENSSL_CONFIGURATION)
    files = {"/usr/lib/ssl/openssl.cnf": tmp_path / "openssl.cnf", DEMO: DEMO}
    assert root.call(tmp_path, "python", "-c", ON_WORKERS, *DIGITS, files=files).stdout.split() == [
        "2",
        *LABELS,
    ]


@pytest.mark.usefixtures("cuda_module")
def test_without_cuda_the_error_names_the_remedy(root, tmp_path):
    printed = root.call(tmp_path, "python", "-c", ON_CUDA, DIGITS[0], files={DEMO: DEMO})
    assert re.search(
        r"libcu\w+\.so\.\d+: cannot open .* CUDA and cuDNN, which LD_LIBRARY_PATH", printed.stdout
    )


@pytest.mark.usefixtures("cuda_module")
def test_cuda_is_found_in_nvidias_wheels(root, torch_python, tmp_path):
    where = "import sysconfig; print(sysconfig.get_path('platlib'))"
    nvidia = Path(call(torch_python, "-c", where).stdout.strip(), "nvidia")
    if not (nvidia / "cu13").exists():
        pytest.skip("PyTorch is not for CUDA 13")
    place = Path(call(root.programs / "python", "-c", where).stdout.strip(), "nvidia")
    place.mkdir()
    printed = root.call(tmp_path, "python", "-c", ON_CUDA, DIGITS[0], files={DEMO: DEMO, place: nvidia})
    # The module is loaded, and finds that the root has no driver.
    assert "driver" in printed.stdout


def test_it_needs_only_glibc_and_libstdcxx(site):
    bundled, command = list((site / "cuelight.libs").iterdir()), site / "cuelight/bin/cuelight"
    for file in (*site.glob("cuelight/_core*.so"), *site.glob("cuelight/bin/*grpc.so"), command, *bundled):
        outside = set(dynamic_entries(file, "NEEDED")) - {library.name for library in bundled}
        assert [name for name in outside if not SYSTEM_LIBRARY.fullmatch(name)] == [], file
        paths = [path for entry in dynamic_entries(file, "R(?:UN)?PATH") for path in entry.split(":")]
        assert all(path.startswith("$ORIGIN") or path == "/usr/local/cuda/lib64" for path in paths), file
        assert ".symtab" not in call("readelf", "--sections", file).stdout, file


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_serves_tritons_clients(site, subtract, protocol):
    with Server(subtract, program=site / "cuelight/bin/cuelight") as server:
        answer = Caller(server, protocol).infer("model", {"a": floats(5, 7), "b": floats(1, 2)})
    assert answer["y"].tolist() == [4, 5]


def test_it_holds_no_library_of_cudas(site, cuda_module):
    assert not list((site / "cuelight.libs").glob("libcu*"))
    assert "libcudart.so.13" in dynamic_entries(cuda_module, "NEEDED")


def test_debian_12_gives_the_tag_of_rhel_9(wheel):
    if platform.libc_ver() != ("glibc", "2.36"):
        pytest.skip("the tag follows the build host")
    assert f"-manylinux_2_34_{platform.machine()}" in wheel.name


def test_the_binding_keeps_to_the_limited_api():
    """A build with Python 3.11 does not enforce that, except in nanobind's split mode."""
    units = json.loads((ROOT / "build-wheel/compile_commands.json").read_text())
    (unit,) = (unit for unit in units if "cuelight_python.dir" in unit["command"])
    words = shlex.split(unit["command"])
    options = [word for word in words[: words.index("-o")] if not word.startswith("-DPy_LIMITED_API")]
    limited = ["-DPy_LIMITED_API=0x030B0000", "-DNB_BACKEND_MODULE=unused", "-fsyntax-only"]
    call(*options, *limited, unit["file"], cwd=unit["directory"])


def test_all_that_it_holds_has_a_licence(site):
    (folder,) = site.glob("cuelight-*.dist-info/licenses")
    holdings = dict(re.findall(r"^(\S+) \S+ \(\w+\): (.*)$", (folder / "README").read_text(), re.M))
    assert {library.name for library in (site / "cuelight.libs").iterdir()} <= set(
        " ".join(holdings.values()).split()
    )
    assert {"cli11", "nanobind", "nlohmann-json3", "numpy", "tl-expected"} <= holdings.keys()
    for project in holdings:
        assert "copyright" in "".join(file.read_text() for file in (folder / project).iterdir()).lower()
    assert "Permission is hereby granted" in (folder / "nanobind/robin_map").read_text()
    assert "END OF TERMS AND CONDITIONS" in (folder / "openssl/Apache-2.0").read_text()


def test_a_library_without_a_licence_is_refused(example_operators, tmp_path):
    with pytest.raises(PackagingError, match=f"no licence for {example_operators}"):
        write_licences(tmp_path, {example_operators.name: example_operators}, set())


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("is_first", [True, False], ids=["first", "last"])
def test_it_lives_with_other_runtimes(site, torch_python, scope, is_first):
    others = ["onnxruntime", "torch", "onnx", "google.protobuf.json_format", "ssl"]
    names = ["cuelight", *others] if is_first else [*others, "cuelight"]
    printed = call(
        torch_python, "-c", TOGETHER, *DIGITS, scope, *names, env=os.environ | {"PYTHONPATH": site}
    )
    assert printed.stdout.split() == LABELS


@pytest.mark.parametrize("is_first", [True, False], ids=["first", "last"])
def test_no_symbol_is_shared_with_another_copy_of_a_library(site, is_first, tmp_path):
    """The system's copies have the very same symbols, so the loader's log shows any that could clash."""
    others = [ctypes.util.find_library(name) for name in ("onnx_proto", "re2", "spdlog", "ssl", "caf_io")]
    names = ["cuelight", *others] if is_first else [*others, "cuelight"]
    environment = os.environ | {
        "PYTHONPATH": site,
        "LD_DEBUG": "bindings",
        "LD_DEBUG_OUTPUT": tmp_path / "log",
    }
    call(sys.executable, "-c", IN_GLOBAL_SCOPE, *names, env=environment)
    log = "".join(file.read_text() for file in tmp_path.glob("log.*"))
    bindings = re.findall(r"binding file (\S+) \[0\] to (\S+) \[0\]: normal symbol `(.+?)'", log)
    crossing = {name for *files, name in bindings if sum(it.startswith(str(site)) for it in files) == 1}
    platform_files = [
        path
        for path in libraries_of(site / "cuelight/bin/cuelight")
        if SYSTEM_LIBRARY.fullmatch(Path(path).name)
    ]
    of_platform = call("nm", "-Dj", "--without-symbol-versions", *platform_files).stdout.split()
    assert "malloc" in crossing
    assert {name for name in crossing - set(of_platform) if not name.startswith(("Py", "_Py"))} == set()


def test_a_git_url(tmp_path):
    python = new_environment(sys.executable, tmp_path / "venv")
    pip("install", f"git+file://{ROOT}", python=python, timeout=COLD_BUILD_SECONDS)
    outside = {"cwd": tmp_path, "env": {"PATH": "/nowhere", "XDG_CONFIG_HOME": str(tmp_path)}}
    printed = call(python, EXAMPLES / "classify_digits.py", *DIGITS, DEMO / "labels.npy", **outside)
    assert printed.stdout.startswith(f"{len(LABELS)} of {len(LABELS)} digits are right\n")
    assert call(python, "-c", ON_WORKERS, *DIGITS, **outside).stdout.split() == ["2", *LABELS]
    check_command(python.with_name("cuelight"), tmp_path)


def test_a_missing_library_is_named_with_the_remedy(tmp_path):
    settings = {
        "SKBUILD_CMAKE_DEFINE": f"CMAKE_FIND_ROOT_PATH={tmp_path};CMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY",
        "SKBUILD_BUILD_DIR": str(tmp_path / "build"),
    }
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode != 0
    assert "apt-get install" in done.stderr
    assert "libhwy-dev" in done.stderr
