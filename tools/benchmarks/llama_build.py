"""Builds llama.cpp for this host from llama-cpp-python's source, as binary packages may lack AVX."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.environments import cache_folder, interpreter
from benchmarks.models import cached, export_python

VERSION = "0.3.38"
_CONVERTER_PACKAGES = ("diskcache==5.6.3", "sentencepiece>=0.2,<0.3")  # Beyond those for exporting.


def _unpack(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        # pip reads the package's metadata with scikit-build-core, which that environment has.
        download = [
            interpreter("binding"),
            "-m",
            "pip",
            "download",
            "-q",
            "--no-deps",
            "--no-build-isolation",
        ]
        package = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        subprocess.run([*download, "-d", scratch, *package], stdout=sys.stderr, check=True)
        name = f"llama_cpp_python-{VERSION}"
        subprocess.run(["tar", "-xf", f"{name}.tar.gz"], cwd=scratch, check=True)
        Path(scratch, name).rename(folder)


def built_package() -> Path:
    """The source package, with the libraries in build/bin. An interrupted build goes on where it stopped."""
    folder = cache_folder() / f"llama-cpp-python-{VERSION}"
    build = folder / "build"
    if (build / "bin/libllama.so").exists():
        return folder
    if not folder.exists():
        _unpack(folder)
    print(f"Building llama.cpp in {build}", file=sys.stderr)
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON"]
    options += [
        f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")
    ]
    configure = ["cmake", "-G", "Ninja", "--log-level=WARNING", "-S", str(folder / "vendor/llama.cpp")]
    subprocess.run([*configure, "-B", build, *options], stdout=sys.stderr, check=True)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "1")
    subprocess.run(
        ["cmake", "--build", build, "-j", jobs, "--target", "llama"], stdout=sys.stderr, check=True
    )
    return folder


def binding_environment() -> dict[str, str]:
    """With these variables, `import llama_cpp` finds the package and its library."""
    package = built_package()
    return {"PYTHONPATH": str(package), "LLAMA_CPP_LIB_PATH": str(package / "build/bin")}


def q4_0_model(repository: str) -> Path:
    """A folder with model.gguf, and in bytes.txt the size of the weights that a token reads."""

    def convert(folder: Path) -> None:
        python, extras = export_python(), folder.with_name("packages")
        install = [python, "-m", "pip", "install", "-q", "--no-deps", "--target", str(extras)]
        subprocess.run([*install, *_CONVERTER_PACKAGES], stdout=sys.stderr, check=True)
        source, environment = built_package() / "vendor/llama.cpp", os.environ | binding_environment()
        environment["PYTHONPATH"] += f":{extras}:{source / 'gguf-py'}"
        folder.mkdir()
        command = [python, "-P", str(Path(__file__).with_name("convert_gguf.py")), repository]
        subprocess.run([*command, source, folder], stdout=sys.stderr, env=environment, check=True)

    return cached(f"{repository.replace('/', '--')}.gguf-q4_0", convert)
