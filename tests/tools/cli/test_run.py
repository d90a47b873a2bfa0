"""`cuelight run` and `cuelight compile`."""

import contextlib
import os
import pty
import select
import signal
import subprocess

import numpy as np
import onnx
import pytest

from benchmarks.environments import CUELIGHT
from builders import floats, parse_model, save_model, save_tensor
from programs import HANG_SECONDS, cuelight, failure, report, run


def answer(model, folder, *arguments):
    cuelight("run", model, *arguments, "-o", folder / "out", cwd=folder)
    return np.load(folder / "out/output_0.npy").tolist()


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (["five.npy", "two.npy"], 3),
        (["b=five.npy", "a=two.npy"], -3),
        (["five.npy", "a=two.npy"], -3),
        (["five-named-b.pb", "two.npy"], -3),
        (["a=five-named-b.pb", "two.npy"], 3),
        (["five-named-other.pb", "two.npy"], 3),
        (["lr=5.npy", "two.npy"], 3),
        (["b=lr=5.npy", "two.npy"], -3),
    ],
)
def test_inputs_go_by_name_or_in_order(subtract, tmp_path, inputs, expected):
    files = {"five.npy": "", "lr=5.npy": "", "five-named-b.pb": "b", "five-named-other.pb": "other"}
    for file, name in files.items():
        save_tensor(tmp_path / file, floats(5), name)
    save_tensor(tmp_path / "two.npy", floats(2))
    assert answer(subtract, tmp_path, *(f"--input={text}" for text in inputs)) == [expected]


def test_an_input_name_may_contain_an_equals_sign(tmp_path):
    graph = '(float[1] k, float[1] "k=v") => (float[1] y) { y = Sub(k, "k=v") }'
    model = save_model(tmp_path / "model.onnx", graph)
    save_tensor(tmp_path / "x=1.npy", floats(1))
    save_tensor(tmp_path / "5.npy", floats(5))
    assert answer(model, tmp_path, "-i", "k=v=x=1.npy", "-i", "5.npy") == [4]


def test_options_may_come_before_the_model(subtract, operands):
    assert "4 5 6" in cuelight("run", *operands, "--outputs", "y", subtract).stdout


def test_writes_pb_files_into_a_new_folder(subtract, operands, tmp_path):
    folder = tmp_path / "new/folder"
    cuelight("run", subtract, *operands, "-o", folder, "--format", "pb")
    assert [path.name for path in folder.iterdir()] == ["output_0.pb"]
    tensor = onnx.load_tensor(folder / "output_0.pb")
    assert (tensor.name, onnx.numpy_helper.to_array(tensor).tolist()) == ("y", [4, 5, 6])


def test_a_bad_output_folder_fails_before_the_runs(subtract, operands):
    assert "folder" in failure("run", subtract, *operands, "-o", subtract / "out", "--repeat", 10**14)


def test_summary_counts_what_is_not_finite(subtract, tmp_path):
    a = save_tensor(tmp_path / "a.npy", floats(1, np.nan, 2, np.inf, 6))
    b = save_tensor(tmp_path / "b.npy", np.zeros(5, np.float32))
    done = cuelight("run", subtract, "-i", a, "-i", b, "--repeat=3")
    assert done.stdout == "y: float32[5]\n  min 1, max 6, mean 3, 1 NaN, 1 infinite\n  1 nan 2 inf 6\n"
    assert done.stderr == ""
    result = report("run", subtract, "-i", a, "-i", b, "--repeat=3", "--log-level=debug")
    assert (result["runs"], result["overflow"]) == (3, None)
    (output,) = result["outputs"]
    assert [output[key] for key in ("shape", "min", "max", "nan_count", "inf_count")] == [[5], 1, 6, 1, 1]
    assert output["mean"] == pytest.approx(3)


def test_the_mean_keeps_a_small_value_where_large_ones_cancel(tmp_path):
    model = save_model(tmp_path / "model.onnx", "(double[3] x) => (double[3] y) { y = Neg(x) }")
    x = save_tensor(tmp_path / "x.npy", np.array([1e308, -1e308, -3e-30]))
    (output,) = report("run", model, "-i", x)["outputs"]
    assert output["mean"] == 3e-30 / 3


@pytest.mark.parametrize("values", [floats(np.nan), floats()], ids=["nan", "empty"])
def test_json_is_valid_for_any_name_and_value(tmp_path, values):
    model = parse_model("(float[n] x) => (float[n] NAME_HERE) { NAME_HERE = Neg(x) }")
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString().replace(b"NAME_HERE", b'"\\\n\x01{}\xff\xc3\xa9'))
    (output,) = report("run", path, "-i", save_tensor(tmp_path / "x.npy", values))["outputs"]
    assert (output["name"], output["mean"]) == ('"\\\n\x01{}\ufffd\xe9', None)
    assert report("inspect", path)["outputs"][0]["name"] == output["name"]


def test_outputs_option_returns_inner_tensors(tmp_path):
    model = save_model(tmp_path / "model.onnx", "(float[2] x) => (float[2] z) { y = Neg(x) z = Relu(y) }")
    outputs = run(model, {"x": floats(1, -2)}, "--outputs", "z,y")
    assert [output.tolist() for output in outputs] == [[0, 2], [-1, 2]]


def test_a_plan_needs_no_model_and_keeps_its_shapes(subtract, operands, tmp_path):
    plan = tmp_path / "model.plan"
    cuelight("compile", subtract, "-o", plan, "--input-shape", "a:2~3;b:2~3")
    subtract.unlink()
    assert answer(plan, tmp_path, *operands) == [4, 5, 6]
    four = save_tensor(tmp_path / "four.npy", floats(1, 2, 3, 4))
    assert "'a'" in failure("run", plan, "-i", four, "-i", four)


def test_progress_shows_on_a_terminal_and_ctrl_c_leaves_no_output(subtract, operands, tmp_path):
    screen, terminal = pty.openpty()
    command = [CUELIGHT, "run", subtract, *operands, "--repeat", str(10**14), "-o", tmp_path / "out"]
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, screen)
        stack.callback(os.close, terminal)
        # A shell's background jobs, and so perhaps this test, start with SIGINT ignored.
        process = stack.enter_context(
            subprocess.Popen(["env", "--default-signal=INT", *command], stderr=terminal)
        )
        stack.callback(process.kill)
        assert select.select([screen], [], [], HANG_SECONDS)[0]
        assert b"Running [" in os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(HANG_SECONDS) == -signal.SIGINT
    assert list((tmp_path / "out").iterdir()) == []
