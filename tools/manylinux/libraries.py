"""Copies the shared libraries into an unpacked wheel, and hides them from the rest of the process.

auditwheel renames only a library's file. If another protobuf is in the global scope, the loader would still
bind our calls to it, and the reverse. So the symbols are renamed too.
"""

import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from manylinux.old_libstdcxx import accept_old_libstdcxx
from manylinux.programs import PackagingError, run

FOLDER = "cuelight.libs"
CUDA_LIBRARIES = ("libcudart.so.*", "libcublasLt.so.*", "libcudnn.so.*")
# Where NVIDIA's wheels, which PyTorch installs, and NVIDIA's toolkit put them. LD_LIBRARY_PATH comes first.
_CUDA_FOLDERS = ("$ORIGIN/../../nvidia/cu13/lib", "$ORIGIN/../../nvidia/cudnn/lib", "/usr/local/cuda/lib64")
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so\.\d+")
_MARK = "cuelight"


def _loaded_by(files: Iterable[Path]) -> dict[str, Path]:
    """The libraries that they need, directly or not, by the names that the loader knows."""
    listing = run("ldd", *files)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise PackagingError(f"cannot find {', '.join(missing)}")
    return {name: Path(path) for name, path in re.findall(r"^\t([^/\s]+) => (.+) \(0x", listing, re.M)}


def _defined_in(files: Iterable[Path]) -> set[str]:
    lines = run("nm", "--dynamic", "--defined-only", "--without-symbol-versions", *files).splitlines()
    # Type A is the name of a version.
    return {words[2] for words in map(str.split, lines) if len(words) == 3 and words[1] != "A"}


def _check_bindings(files: Iterable[Path]) -> None:
    for file in files:
        unbound = re.findall(r"undefined symbol: ([^\s,]+)", run("sh", "-c", 'ldd -r "$0" 2>&1', file))
        if unbound := [name for name in unbound if not name.startswith(("Py", "_Py"))]:
            raise PackagingError(f"nothing in the wheel defines {', '.join(unbound)} for {file.name}")


def bundle(tree: Path) -> dict[str, Path]:
    """The name of each copy, with the build host's file."""
    modules, command = sorted(tree.glob("cuelight/_core*.so")), tree / "cuelight/bin/cuelight"
    # gRPC shares libraries with the binding, so all of its own are treated alike.
    grpc = list(tree.glob("cuelight/bin/libcuelight_grpc.so"))
    needed, in_python = _loaded_by([*modules, *grpc, command]), _loaded_by([*modules, *grpc])
    system = {name for name in needed if _SYSTEM_LIBRARY.fullmatch(name)}
    # What only the command loads meets no other code. It stays unchanged, so that a user can replace
    # libexif, as the LGPL demands.
    hidden = {name: name.replace(".so", f"-{_MARK}.so", 1) for name in in_python if name not in system}
    copies = {hidden.get(name, name): path for name, path in needed.items() if name not in system}
    (tree / FOLDER).mkdir()
    for name, path in copies.items():
        shutil.copyfile(path, tree / FOLDER / name)
        (tree / FOLDER / name).chmod(0o755)

    libraries = [tree / FOLDER / name for name in hidden.values()]
    symbols = _defined_in([*modules, *libraries]) - _defined_in(needed[name] for name in system)
    symbols.remove("PyInit__core")
    replacements = [word for pair in hidden.items() for word in ("--replace-needed", *pair)]
    with tempfile.NamedTemporaryFile("w") as renaming:
        renaming.writelines(f"{symbol} {symbol}.{_MARK}\n" for symbol in sorted(symbols))
        renaming.flush()
        for file in (*modules, *grpc, command, *libraries):
            accept_old_libstdcxx(file)
            run_path = "$ORIGIN" + "/.." * (len(file.relative_to(tree).parts) - 1) + f"/{FOLDER}"
            own_name = ["--set-soname", file.name] if file in libraries else []
            run("patchelf", *own_name, *replacements, "--set-rpath", run_path, file)
            run("patchelf", "--rename-dynamic-symbols", renaming.name, file)
    _check_bindings([*modules, *grpc, command])

    for module in tree.glob("cuelight/bin/libcuelight_cuda.so"):
        accept_old_libstdcxx(module)
        run("patchelf", "--set-rpath", ":".join(_CUDA_FOLDERS), module)
    return copies
