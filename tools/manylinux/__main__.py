"""Builds one wheel that stands alone, with the given Pythons. Each has tools/requirements/binding.txt."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from manylinux.libraries import CUDA_LIBRARIES, bundle
from manylinux.licences import headers_read, write_licences
from manylinux.programs import PackagingError, run

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / "build-wheel"  # As pyproject.toml says.


def build_tree(python: Path, folder: Path) -> Path:
    """The unpacked wheel, which still needs the build host's libraries."""
    # Python 3.11 ignores the first. There nanobind's stable ABI would need a second package at run time.
    settings = ["wheel.py-api=cp312", "cmake.define.CUELIGHT_MANYLINUX=ON"]
    options = ["--no-deps", "--no-build-isolation", *(f"--config-settings={it}" for it in settings)]
    command = [str(python), "-m", "pip", "wheel", "--verbose", *options, f"--wheel-dir={folder}", str(SOURCE)]
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        raise PackagingError(f"the build with {python} failed")
    (wheel,) = folder.glob("*.whl")
    run("wheel", "unpack", "--dest", folder / "tree", wheel)
    (tree,) = (folder / "tree").iterdir()
    return tree


def make_wheel(pythons: Sequence[Path], destination: Path, scratch: Path) -> Path:
    trees, headers = [], set[Path]()
    for index, python in enumerate(pythons):
        trees.append(build_tree(python, scratch / str(index)))
        headers |= headers_read(BUILD, SOURCE)
    tree, *later = trees
    (metadata,) = tree.glob("*.dist-info")
    for other in later:
        # Python prefers a module that is named for its own version, and takes this one otherwise.
        shutil.copy(other / "cuelight/_core.abi3.so", tree / "cuelight")
        tags = metadata / "WHEEL"
        tags.write_text(tags.read_text().replace("cp311-cp311", "cp311-abi3"))
    write_licences(metadata / "licenses", bundle(tree), headers)

    run("wheel", "pack", "--dest-dir", scratch, tree)
    # auditwheel has nothing left to copy. It finds the oldest tag that the symbols' versions allow.
    exclusions = [f"--exclude={library}" for library in CUDA_LIBRARIES]
    run("auditwheel", "repair", *exclusions, "--wheel-dir", scratch / "tagged", *scratch.glob("*.whl"))
    (wheel,) = (scratch / "tagged").iterdir()
    destination.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(wheel, destination / wheel.name))


def main() -> None:
    parser = argparse.ArgumentParser(prog="manylinux", description=__doc__)
    parser.add_argument("destination", type=Path, help="the folder for the wheel")
    parser.add_argument("pythons", type=Path, nargs="+", help="3.11, a later one, or both in that order")
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            print(make_wheel(arguments.pythons, arguments.destination, Path(scratch)))
    except PackagingError as error:
        sys.exit(f"cannot make the wheel: {error}")


if __name__ == "__main__":
    main()
