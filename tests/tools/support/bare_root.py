"""A root file system that holds only a Python, libstdc++ and one virtual environment."""

import os
import re
from pathlib import Path

from embedding import call

WHERE_PYTHON_IS = """
import _ctypes, os, sys, sysconfig
print(os.path.realpath(sys.executable), sysconfig.get_path("stdlib"), getattr(_ctypes, "__file__", ""))
"""


def libraries_of(*files):
    """Their paths, the loader's too."""
    return {os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", call("ldd", *files).stdout)}


class BareRoot:
    """Of the libraries that Python's own modules need it has only libffi, and so no OpenSSL."""

    def __init__(self, python, environment):
        self.programs = environment / "bin"
        program, stdlib, *modules = call(python, "-c", WHERE_PYTHON_IS).stdout.split()
        cxx_runtime = call("c++", "-print-file-name=libstdc++.so.6").stdout.strip()
        libraries = libraries_of(program, cxx_runtime, *modules)
        glibc = Path(next(path for path in libraries if path.endswith("/libc.so.6"))).parent
        # NumPy's wheels count on these.
        names = ("libstdc++.so.6", "libz.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1")
        self.files = sorted({str(python), program, stdlib, *libraries, *(str(glibc / it) for it in names)})
        self.files.append(environment)

    def call(self, folder, program, *arguments, files=None):
        """Runs a program of the environment in `folder`. `files` gives further paths their sources."""
        mounts = {path: path for path in self.files} | (files or {})
        options = [word for path, source in mounts.items() for word in ("--ro-bind", source, path)]
        system = ["--ro-bind", "/proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--unshare-net"]
        place = ["--bind", folder, "/home", "--chdir", "/home", "--clearenv", "--setenv", "HOME", "/home"]
        return call(
            "bwrap", "--die-with-parent", *system, *options, *place, self.programs / program, *arguments
        )
