"""Names from a model or a peer are shown on a terminal, and never obeyed by it."""

import json
import re
import shutil
import signal

import numpy as np
import onnx
import pytest

import cuelight as package
from builders import floats, parse_model, save_tensor
from clusters import on, start_watch
from programs import cuelight, report

# It clears the screen in 7 and 8 bits, rings, goes back, and begins a line of its own.
CODES = "\x1b[2J\x9b2J\x07\x7f\r\nforged"
SHOWN = r"\x1b[2J\xc2\x9b2J\x07\x7f\x0d\x0aforged"


def assert_harmless(text):
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]|\nforged", text), repr(text)


def assert_shown(done):
    assert_harmless(done.stdout + done.stderr)
    assert SHOWN in done.stdout + done.stderr


def rename(model):
    graph = model.graph
    graph.name += CODES
    for node in graph.node:
        node.name += CODES
        node.input[:] = [name + CODES for name in node.input]
        node.output[:] = [name + CODES for name in node.output]
    for port in (*graph.input, *graph.output):
        port.name += CODES
        for dim in port.type.tensor_type.shape.dim:
            dim.dim_param += CODES
    return model


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = "(float[n] x) => (float[n] y) { [a] l = Log(x) [b] s = Softmax(x) [c] y = Add(l, s) }"
    onnx.save(rename(parse_model(graph)), "model.onnx")
    for name, values in {"x": floats(1, 2), "other": floats(3, 9), "zero": floats(0, 1)}.items():
        np.save(name, values)
    np.save("wrong", np.ones((2, 2), np.int8))
    return "model.onnx"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("run -i x.npy --log-level=debug", 0),
        ("run -i zero.npy --check-overflow --profile p.json", 3),
        ("run", 1),
        ("run -i wrong.npy", 1),
        ("run -i x.npy --dynamic-dims=2;3", 0),
        ("run -i wrong.npy --local-workers=2", 1),
        ("run -i zero.npy --local-workers=2 --check-overflow --log-level=debug", 3),
        ("bench --seconds=0.01", 0),
        ("inspect --streams=2 --scope=s=.", 0),
        ("inspect --local-workers=2", 0),
        ("inspect --scope=s=^[ac] --streams=1 --strict-scope-check=abort", 1),
    ],
)
def test_a_command_escapes_a_models_names(model, words, status):
    command, *options = words.split()
    assert_shown(cuelight(command, model, *options, status=status))
    as_json = cuelight(command, model, *options, "--json", status=status)
    assert_harmless(as_json.stdout + as_json.stderr)


def test_json_and_drawings_keep_the_names(model):
    assert report("inspect", model)["inputs"][0]["name"] == "x" + CODES
    drawing = cuelight("inspect", model, "--dot").stdout
    assert_harmless(drawing)
    assert r"x\\x1b[2J" in drawing


def test_traces_and_dumps_are_escaped_too(model, tmp_path):
    cuelight("run", model, "-i", "x.npy", "--record", "trace", "--dump-dir", "first")
    cuelight("run", model, "-i", "other.npy", "--dump-dir", "second")
    assert_shown(cuelight("replay", "trace", "--messages"))
    assert_shown(cuelight("diff", "first", "second", status=3))
    (index,) = tmp_path.glob("first/*/index.jsonl")
    assert_harmless(index.read_text())
    assert json.loads(index.read_text().split("\n")[0])["node"] == "a" + CODES
    assert_harmless(" ".join(map(str, tmp_path.rglob("*"))))


def test_check_escapes_a_wrong_outputs_name(model, tmp_path):
    (tmp_path / "test_data_set_0").mkdir()
    for name in ("input_0.pb", "output_0.pb"):
        save_tensor(tmp_path / "test_data_set_0" / name, floats(1, 2))
    assert_shown(cuelight("check", ".", status=3))


def test_a_worker_and_its_watchers_escape_a_clients_names(model, worker, start):
    watch = start_watch(start, worker, "--check-overflow")
    model = shutil.copyfile(model, CODES)  # A worker knows it by its file.
    session = package.InferenceSession(model, workers=[worker.address])
    session.run(None, {"x" + CODES: floats(0, 1)})
    assert_shown(cuelight("watch", worker.address))
    assert_shown(cuelight("inspect", model, on(worker)))
    watch.signal(signal.SIGINT)
    for text in (watch.rest(), watch.errors):
        assert_harmless(text)
        assert SHOWN in text
    assert_harmless(worker.errors)


def test_python_escapes_names_in_errors_only(model):
    session = package.InferenceSession(model)
    assert session.get_outputs()[0].name == "y" + CODES
    for outputs, feed in ((["y" + CODES + "?"], {}), (None, {"x" + CODES: "text"}), (None, {})):
        with pytest.raises(package.InvalidError) as raised:
            session.run(outputs, feed)
        assert_harmless(str(raised.value))
        assert r"\x1b[2J" in str(raised.value)
