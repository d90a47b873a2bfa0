"""The Debian package. `tools/dev check deb` runs this, which installs it and removes it again."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.environments import ROOT
from embedding import (
    EXAMPLES,
    build_example,
    call,
    check_caf_example,
    check_command,
    check_cpp_example,
    headers_read,
)


@pytest.fixture
def prefix(tmp_path):
    """Only root can install it; others unpack it."""
    call("cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    if os.geteuid() != 0:
        call("dpkg-deb", "--extract", package, tmp_path)
        yield tmp_path / "usr"
        return
    known = subprocess.run(["dpkg", "--status", "cuelight"], capture_output=True, check=False)
    assert known.returncode != 0, (
        "this would replace the cuelight package that is installed; remove that first"
    )
    try:
        call("dpkg", "--install", package)
        yield Path("/usr")
    finally:
        call("dpkg", "--purge", "cuelight")
    assert not Path("/usr/include/cuelight").exists()


def brought_by(package):
    """The packages that come with it and a compiler."""
    listed = call("dpkg-deb", "--field", package, "Depends").stdout.replace("|", ",").split(",")
    direct = [entry.split()[0] for entry in listed]
    for line in call("dpkg-query", "--show", "--showformat", "${Package} ${Provides}\n").stdout.splitlines():
        name, *provided = line.replace(",", " ").split()
        if set(provided) & set(direct):
            direct.append(name)
    options = ["--recurse", "--important", "--installed"]
    return set(call("apt-cache", "depends", *options, "g++", *direct).stdout.split())


def owners(paths):
    lines = call("dpkg-query", "--search", *paths).stdout.splitlines()
    return {line.split(":")[0] for line in lines}


def test_the_package_and_its_dependencies_are_enough(prefix, tmp_path):
    check_command(prefix / "bin/cuelight", tmp_path)
    options = [] if prefix == Path("/usr") else [f"-DCMAKE_PREFIX_PATH={prefix}"]
    cpp, caf = (build_example(EXAMPLES / name, tmp_path / name, *options) for name in ("cpp", "caf"))
    check_cpp_example(cpp)
    check_caf_example(caf)

    # This machine has far more installed, so a missing dependency would not have shown above.
    headers = {path for path in headers_read(cpp) | headers_read(caf) if path.startswith("/usr/")}
    loaded = call("ldd", prefix / "bin/cuelight", cpp / "classify", caf / "ask_model").stdout.splitlines()
    libraries = {Path(line.split()[2]).resolve() for line in loaded if "=>" in line}
    # dpkg knows some as /lib/... and some as /usr/lib/...
    patterns = {f"*{str(path).removeprefix('/usr')}" for path in libraries if "cuelight" not in path.name}
    needed = owners(headers | patterns) - {"cuelight"}
    assert {"libfmt-dev", "libcaf-dev", "libc6"} <= needed
    assert needed - brought_by(*tmp_path.glob("*.deb")) == set()
