"""Files that are overwritten or truncated in place, as by `cp`, while cuelight uses them."""

import shutil

import numpy as np
import onnx
import pytest

import cuelight
from builders import parse_model
from python_models import script

# Weights below 8 MiB are copied to memory, and larger ones to a temporary file.
ROWS = {"small": 100, "large": 40_000}


def table(seed, rows):
    return np.random.default_rng(seed).random((rows, 64), np.float32)


def save_lookup(folder, seed, rows):
    """In each kind of file. No kernel packs the table, so each run reads it where it lies."""
    folder.mkdir()
    model = parse_model("(int64[n] i) => (float[n,64] y) { y = Gather(e, i) }", {"e": table(seed, rows)})
    onnx.save(model, folder / "whole.onnx")
    onnx.save(model, folder / "split.onnx", save_as_external_data=True, location="data")
    cuelight.compile(folder / "whole.onnx", folder / "plan")
    session = cuelight.InferenceSession(folder / "plan")
    with session.record(folder / "trace"):
        session.run(None, {"i": [rows - 1]})
    return folder


@pytest.fixture(scope="module", params=ROWS.values(), ids=ROWS.keys())
def versions(request, tmp_path_factory):
    """A folder with an old and a new model of the same size, and the old one's table."""
    folder = tmp_path_factory.mktemp("versions")
    save_lookup(folder / "old", 1, request.param)
    save_lookup(folder / "new", 2, request.param)
    np.save(folder / "table.npy", table(1, request.param))
    return folder


# In a process of its own, as a truncated mapping would end it.
OVERWRITE = """
import shutil
os.chdir(os.path.dirname(sys.argv[1]))
table = np.load(f"{sys.argv[2]}/table.npy")
loaded = %s
def overwrite(name): shutil.copyfile(f"{sys.argv[2]}/new/{name}", name)
for change in (overwrite, lambda name: os.truncate(name, 0)):
    for name in os.listdir():
        change(name)
    say(np.array_equal(loaded.run(None, {"i": np.arange(len(table))})[0], table))
"""


@pytest.mark.parametrize(
    "load",
    [
        "cuelight.InferenceSession('plan')",
        "cuelight.InferenceSession('whole.onnx')",
        "cuelight.InferenceSession('split.onnx')",
        "cuelight.Trace('trace').session()",
        "cuelight.InferenceSession('plan', local_workers=1)",
        "os.environ.update(TMPDIR='gone') or cuelight.InferenceSession('plan')",
        "os.environ.update(TMPDIR='gone') or cuelight.InferenceSession('split.onnx')",
    ],
)
def test_a_session_keeps_its_answers(load, versions, start, tmp_path):
    live = shutil.copytree(versions / "old", tmp_path / "live")
    process = start(script(OVERWRITE % load, live / "plan", versions))
    assert process.rest().split() == ["True", "True"], process.errors
    is_held_twice = "TMPDIR" in load and (versions / "old/data").stat().st_size > 2**23
    assert ("stay in memory" in process.errors) == is_held_twice


def test_a_worker_that_comes_later_gets_the_weights_that_were_loaded(versions, trio, tmp_path):
    plan = shutil.copyfile(versions / "old/plan", tmp_path / "plan")
    session = cuelight.InferenceSession(plan, workers=[worker.address for worker in trio])
    shutil.copyfile(versions / "new/plan", plan)
    (holder,) = (worker for worker in trio if worker.address == session.parts()[0].worker)
    holder.kill()
    np.testing.assert_array_equal(session.run(None, {"i": [7]})[0], np.load(versions / "table.npy")[[7]])


def test_a_trace_gives_its_own_runs_or_an_error(versions, tmp_path):
    path = shutil.copyfile(versions / "old/trace", tmp_path / "trace")
    trace = cuelight.Trace(path)
    inputs = trace[0].inputs
    for content in ((versions / "new/trace").read_bytes(), b""):
        path.write_bytes(content)
        with pytest.raises(cuelight.Error, match="changed"):
            trace.replay(0)
        assert inputs["i"].tolist() == [len(np.load(versions / "table.npy")) - 1]
