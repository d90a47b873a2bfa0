"""The plans, traces and dumps that releases wrote still open, and give what they gave then."""

import shutil

import numpy as np
import pytest

import cuelight as package
from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from benchmarks.environments import ROOT
from benchmarks.tensor_files import read_outputs
from programs import cuelight, report

# A folder for each release. NAME.plan and NAME.trace turn NAME.npy into NAME-output.npy, as NAME-dump shows.
RELEASED = ROOT.parent / "shared/cases/released"

pytestmark = pytest.mark.skipif(
    not RELEASED.is_dir(), reason="the released files are not beside this checkout"
)


def each(pattern):
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    assert paths or not RELEASED.is_dir(), f"no release has {pattern}"  # Or pytest would only skip the test.
    return pytest.mark.parametrize("path", paths, ids=[f"{path.parent.name}/{path.name}" for path in paths])


def instruction_set(trace):
    return package.Trace(trace).models[0].instruction_set


@pytest.fixture(scope="module")
def has_its_bits(tmp_path_factory):
    """Whether this machine has the instruction set that wrote a release's file, without which bits differ."""
    trace = tmp_path_factory.mktemp("here") / "trace"
    cuelight("run", ROOT / "tools/demo/digits.onnx", "-i", ROOT / "tools/demo/digits.npy", "--record", trace)
    return lambda path: instruction_set(min(path.parent.glob("*.trace"))) == instruction_set(trace)


def assert_released_output(outputs, path, name, has_its_bits):
    expected = [np.load(path.with_name(f"{name}-output.npy"))]
    assert relative_error(outputs, expected) <= TOLERANCE
    assert same_bits(outputs, expected) or not has_its_bits(path)


@each("*")
def test_no_file_is_of_a_kind_that_these_tests_leave_out(path):
    assert path.suffix in (".plan", ".trace", ".npy") or path.name.endswith("-dump")


@each("*.plan")
@pytest.mark.parametrize("option", ["--threads=1", "--threads=2", "--local-workers=2"])
def test_a_plan_gives_its_output(path, option, has_its_bits, tmp_path):
    cuelight("run", path, "-i", path.with_suffix(".npy"), "-o", tmp_path, option)
    assert_released_output(read_outputs(tmp_path), path, path.stem, has_its_bits)


@each("*.plan")
def test_a_plan_loads_from_bytes_and_compiles_again(path, has_its_bits, tmp_path):
    package.compile(path, tmp_path / "again.plan")
    for source in (path.read_bytes(), tmp_path / "again.plan"):
        session = package.InferenceSession(source)
        outputs = session.run(None, {session.get_inputs()[0].name: np.load(path.with_suffix(".npy"))})
        assert_released_output(outputs, path, path.stem, has_its_bits)


@each("*.trace")
def test_a_trace_replays(path, has_its_bits, tmp_path):
    result = report("replay", path, "--messages", "-o", tmp_path, status=0 if has_its_bits(path) else (0, 3))
    assert result["runs"] == result["recorded"] > 0
    assert result["same"] == result["recorded"] or not has_its_bits(path)
    assert result["early_end"] is None
    assert result["messages"]
    assert all(message["kind"] != "unknown" for message in result["messages"])
    assert_released_output(read_outputs(tmp_path), path, result["models"][-1]["name"], has_its_bits)


@each("*.trace")
def test_a_trace_takes_more_runs(path, tmp_path):
    released = package.Trace(path)
    plan = path.with_name(f"{released.models[0].name}.plan")
    copy = shutil.copyfile(path, tmp_path / "trace")
    cuelight("run", plan, "-i", plan.with_suffix(".npy"), "--record", copy)
    longer = package.Trace(copy)
    assert (len(longer), longer.early_end) == (len(released) + 1, "")
    assert longer.replay(-1).finding == "same"


@each("*-dump")
def test_a_dump_opens_and_matches_a_new_one(path, has_its_bits, tmp_path):
    plan = path.with_name(path.name.removesuffix("-dump") + ".plan")
    cuelight("run", plan, "-i", plan.with_suffix(".npy"), "--dump-dir", tmp_path)
    result = report("diff", path, tmp_path, *(["--tolerance=0"] if has_its_bits(path) else []))
    assert result["compared"] == len(package.read_dump(path)[0]) == len([*path.rglob("*.npy")])
    assert result["only_in_first"] == result["only_in_second"] == []
