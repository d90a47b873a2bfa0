"""FetchContent on this checkout's HEAD. `tools/dev check fetch` runs this."""

import json
import os
import shutil

from benchmarks.environments import ROOT
from embedding import EXAMPLES, call, check_caf_example, classify

COLD_BUILD_SECONDS = 3600

# It names no build type or standard, and has targets with names that a careless guest might take.
HOST = """
cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES CXX)
foreach(name tests tools actors runtime classify_digits)
  add_custom_target(${name})
endforeach()
add_library(external::re2 INTERFACE IMPORTED)
enable_testing()

include(FetchContent)
FetchContent_Declare(cuelight GIT_REPOSITORY file://${URL} GIT_TAG ${TAG}
  SOURCE_DIR ${CLONE} BINARY_DIR ${CLONE}/build PATCH_COMMAND mkdir -p build)
FetchContent_MakeAvailable(cuelight)

add_executable(classify cpp/classify.cpp)
target_link_libraries(classify PRIVATE cuelight::cuelight)
add_executable(ask_model caf/ask_model.cpp)
target_link_libraries(ask_model PRIVATE cuelight::caf)
add_executable(share_model caf/share_model.cpp)
target_link_libraries(share_model PRIVATE cuelight::caf)
"""

# ccache serves what build/ has compiled only to a compiler that runs in the build/ of its own clone.
# Its outputs are absolute paths, as the clone is outside the host's build.
LAUNCHER = """#!/bin/sh
case "$*" in *" -c $CLONE/"*)
  cd "$CLONE/build" && CCACHE_BASEDIR="$CLONE" CCACHE_NOHASHDIR=1 \\
    CCACHE_SLOPPINESS=pch_defines,time_macros exec ccache "$@" ;;
esac
exec "$@"
"""


def test_a_host_gets_an_optimised_library_and_nothing_else(tmp_path):
    host, clone, build = tmp_path / "host", tmp_path / "clone", tmp_path / "build"
    shutil.copytree(EXAMPLES, host)
    (host / "CMakeLists.txt").write_text(HOST)
    launcher = tmp_path / "launcher"
    launcher.write_text(LAUNCHER)
    launcher.chmod(0o755)
    settings = {
        "URL": ROOT,
        "TAG": call("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip(),
        "CLONE": clone,
        "CMAKE_CXX_COMPILER_LAUNCHER": launcher,
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CUELIGHT_WERROR": os.environ.get("CUELIGHT_WERROR", "OFF"),
    }
    call("cmake", "-S", host, "-B", build, "-G", "Ninja", *(f"-D{k}={v}" for k, v in settings.items()))

    units = json.loads((build / "compile_commands.json").read_text())
    flags = {unit["file"]: unit["command"].split() for unit in units}
    for example in ("cpp/classify.cpp", "caf/ask_model.cpp", "caf/share_model.cpp"):
        own = flags.pop(str(host / example))
        assert [flag for flag in own if flag.startswith(("-O", "-W", "-f", "-DNDEBUG", "-DHWY"))] == []
    assert all("-O2" in guest for guest in flags.values())
    assert "-O3" in flags[str(clone / "devices/cpu/kernels/matrix/gemm.cpp")]
    assert [path for path in flags if path.startswith((f"{clone}/tests/", f"{clone}/tools/"))] == []
    assert "\nCMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    assert "Total Tests: 0" in call("ctest", "--test-dir", build, "-N").stdout

    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
    environment = {**os.environ, "CLONE": str(clone)}
    call("cmake", "--build", build, "-j", jobs, env=environment, timeout=COLD_BUILD_SECONDS)
    classify(build / "classify")
    check_caf_example(build)
    call("cmake", "--install", build, "--prefix", tmp_path / "installed")
    assert not (tmp_path / "installed").exists()
