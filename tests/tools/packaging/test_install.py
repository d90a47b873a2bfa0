"""The installed tree, after it has been moved."""

import re
import subprocess

import numpy as np
import pytest

from benchmarks.environments import ROOT
from benchmarks.processes import Process
from embedding import build_example, call, check_caf_example, check_command, check_cpp_example

PLAIN_HEADERS = ["cuelight.h", "options.h", "info.h", "workers.h", "queue.h", "images.h"]
HIDDEN_LIBRARIES = r"/(caf|google|onnx|hwy|capnp|kj|openssl|spdlog|nlohmann)[/.]"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    call("cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def included_by(prefix, headers):
    source = "".join(f'#include "cuelight/actors/{header}"\n' for header in headers)
    rule = call("c++", "-std=c++20", "-M", "-xc++", "-I.", "-", input=source, cwd=prefix / "include").stdout
    return set(rule.split()[1:]) - {"\\"}


def test_the_command_runs(prefix, tmp_path):
    check_command(prefix / "bin/cuelight", tmp_path)


@pytest.mark.parametrize(("name", "check"), [("cpp", check_cpp_example), ("caf", check_caf_example)])
def test_the_installed_example_builds_and_runs(prefix, tmp_path, name, check):
    source = prefix / "share/doc/cuelight/examples" / name
    check(build_example(source, tmp_path / name, f"-DCMAKE_PREFIX_PATH={prefix}"))


def test_the_example_of_a_custom_operator_runs_on_a_worker(prefix, tmp_path, start):
    source, command = prefix / "share/doc/cuelight/examples/operators", prefix / "bin/cuelight"
    build = build_example(source, tmp_path / "operators", f"-DCMAKE_PREFIX_PATH={prefix}")
    loaded = f"--operators={build / 'libexample_operators.so'}"
    worker = start(Process(command, "worker", "--listen=127.0.0.1:0", "--threads=1", loaded))
    address = worker.line().removeprefix("listening on ").strip()
    call(command, "run", "cube.onnx", "-i", "x.npy", "--workers", address, loaded, "-o", tmp_path, cwd=source)
    assert np.load(tmp_path / "output_0.npy").tolist() == [-0.5, -4, -13.5]


def test_only_the_facade_shows_the_libraries_behind_it(prefix):
    def hidden(headers):
        return {
            found[1] for path in included_by(prefix, headers) if (found := re.search(HIDDEN_LIBRARIES, path))
        }

    assert hidden(PLAIN_HEADERS) == set()
    assert hidden(["caf/model_handle.h"]) == {"caf", "capnp", "kj"}


def test_the_headers_are_those_that_the_compiler_reads(prefix):
    def handwritten(paths):
        return {path for path in paths if path.startswith("cuelight/") and not path.endswith(".capnp.h")}

    installed = (str(path.relative_to(prefix / "include")) for path in prefix.rglob("*.h"))
    assert handwritten(installed) == handwritten(included_by(prefix, [*PLAIN_HEADERS, "caf/model_handle.h"]))


def test_the_schemas_compile_and_have_their_headers(prefix):
    schemas = [prefix / "include/cuelight/messages" / path.name for path in ROOT.glob("messages/*.capnp")]
    assert "struct Report" in call("capnp", "compile", "-ocapnp", *schemas).stdout
    assert all(schema.with_suffix(".capnp.h").is_file() for schema in schemas)


def test_nothing_names_the_checkout_or_the_first_place(prefix):
    programs = [prefix / "bin/cuelight", *prefix.rglob("libcuelight.so")]
    assert not re.search("R(UN)?PATH", call("readelf", "-d", *programs).stdout)
    places = ["-e", ROOT, "-e", prefix.with_name("first")]
    found = subprocess.run(["grep", "-rlIF", *places, prefix], capture_output=True, text=True, check=False)
    assert (found.returncode, found.stdout) == (1, "")
    assert (prefix / "share/doc/cuelight/docs/embedding.md").is_file()
