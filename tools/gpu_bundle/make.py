"""Makes the bundle from a build: python -m gpu_bundle.make BUILD FOLDER."""

import io
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import onnx
import torch

from gpu_bundle.architectures import CASES, Case, make_case, weights_of
from gpu_bundle.programs import ARCHIVES, BIN, CXX_RUNTIME, EXPECTED_REFUSALS, GLIBC, LIBRARIES, NODE_TESTS
from gpu_bundle.tensor_files import WEIGHTS_FILE, offsets_of

SOURCES = Path(__file__).resolve().parent
MOST_BYTES = 60_000_000
PROGRAMS = ("cuelight", "tests/devices_tests", "libcuelight_simulated.so")
CUDA_MODULE = "libcuelight_cuda.so"
CXX_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1")
# NVIDIA's libraries need more of these than we do, and an older host's do not work with our libc.
GLIBC_LIBRARIES = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def libraries_of(programs: list[Path]) -> dict[str, Path]:
    """By their places in the archive."""
    listed = output_of("ldd", *programs)
    found = {name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", listed)}
    loader = Path(re.findall(r"^\s+(/\S+/ld-\S+) ", listed, re.MULTILINE)[0])
    glibc = {name: found["libc.so.6"].with_name(name) for name in GLIBC_LIBRARIES} | {loader.name: loader}
    folders = dict.fromkeys(CXX_LIBRARIES, CXX_RUNTIME) | dict.fromkeys(glibc, GLIBC)
    return {f"{folders.get(name, LIBRARIES)}/{name}": path for name, path in (found | glibc).items()}


def write_archive(path: Path, members: dict[str, Path]) -> None:
    # Not xz, which a Python may have been built without. The PAX format would add a header to each file.
    with tarfile.open(path, "w:gz", compresslevel=6, dereference=True, format=tarfile.GNU_FORMAT) as archive:
        for name, source in members.items():
            archive.add(source, name)


def pack_programs(build: Path, archive: Path) -> None:
    programs = [build / name for name in PROGRAMS]
    members = libraries_of(programs)
    # Beyond the C and C++ runtimes, the module needs only NVIDIA's libraries, which are the host's.
    if (build / CUDA_MODULE).exists():
        programs.append(build / CUDA_MODULE)
    else:
        print(f"There is no {CUDA_MODULE} in {build}, so this bundle cannot use a GPU", file=sys.stderr)
    with tempfile.TemporaryDirectory() as stripped:
        for program in programs:
            members[f"{BIN}/{program.name}"] = copy = Path(stripped, program.name)
            output_of("strip", "-o", copy, program)
        write_archive(archive, members)


def export_graph(case: Case) -> onnx.ModelProto:
    """Its weights are external data, at the places where write_weights() puts them."""
    exported = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # Without folding, each weight is an input under its own name. This exporter is also the quicker.
        torch.onnx.export(
            case.network,
            tuple(case.inputs.values()),
            exported,
            input_names=list(case.inputs),
            output_names=case.outputs,
            opset_version=20,
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    weights = weights_of(case.network)
    offsets = offsets_of(weights)
    for port in model.graph.input[len(case.inputs) :]:
        weight = weights[port.name]
        tensor = model.graph.initializer.add(
            name=port.name, data_type=onnx.TensorProto.FLOAT, dims=weight.shape
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": WEIGHTS_FILE, "offset": offsets[port.name], "length": weight.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
    del model.graph.input[len(case.inputs) :]
    return model


def version_of(build: Path) -> str:
    """With the commit, where the sources are a checkout."""
    version = output_of(build / "cuelight", "--version").split()[-1]
    if not (shutil.which("git") and (SOURCES.parents[1] / ".git").exists()):
        return version
    return f"{version} ({output_of('git', '-C', SOURCES, 'describe', '--always', '--dirty')})"


def fill(folder: Path, build: Path) -> None:
    left_out = shutil.ignore_patterns("make.py", "run.py", "README.md", "__pycache__")
    shutil.copytree(SOURCES, folder / SOURCES.name, ignore=left_out)
    for name in ("run.py", "README.md"):
        shutil.copy(SOURCES / name, folder)
    (folder / "VERSION").write_text(version_of(build) + "\n")
    programs, node_tests = (folder / name for name in ARCHIVES)
    pack_programs(build, programs)
    cases = Path(onnx.__file__).parent / "backend/test/data/node"
    refusals = SOURCES.parents[1] / "tests/tools" / EXPECTED_REFUSALS
    write_archive(node_tests, {NODE_TESTS: cases, EXPECTED_REFUSALS: refusals})
    (folder / "graphs").mkdir()
    for name in CASES:
        (folder / f"graphs/{name}.onnx").write_bytes(export_graph(make_case(name)).SerializeToString())


def main(build: Path, folder: Path) -> None:
    if folder.exists():
        sys.exit(f"{folder} exists; remove it first")
    fill(folder, build.resolve())
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    if size >= MOST_BYTES:
        sys.exit(f"{folder} has {size / 1e6:.1f} MB, and must stay under {MOST_BYTES / 1e6:.0f}")
    print(f"{folder} has {size / 1e6:.1f} MB. Copy it to the host, and there: python3 {folder.name}/run.py")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
