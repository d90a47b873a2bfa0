"""`cuelight bench`, `cuelight inspect` and `cuelight operators`."""

import numpy as np
import pytest

from builders import floats, save_model, save_tensor
from programs import cuelight, failure, report


def assumed(result):
    return {tensor["name"]: tensor["shape"] for tensor in result["assumed"]}


@pytest.mark.parametrize("in_flight", [1, 6])
def test_bench_reports_its_figures(subtract, in_flight):
    result = report("bench", subtract, "--seconds=0.05", f"--in-flight={in_flight}", "--threads=3")
    assert 0 < result["median_ms"] <= result["p99_ms"]
    assert min(result["runs_per_s"], result["load_ms"]) > 0
    assert result["runs"] >= in_flight
    assert (result["threads"], result["in_flight"]) == (3, in_flight)


@pytest.mark.parametrize("command", [["bench", "--seconds=0.01"], ["inspect"]], ids=lambda words: words[0])
def test_open_sizes_follow_given_inputs_and_ranges(tmp_path, command):
    graph = "(float[n] a, float[m,n] b) => (float[m,n] y) { y = Add(a, b) }"
    arguments = [*command, save_model(tmp_path / "model.onnx", graph)]
    three = save_tensor(tmp_path / "three.npy", floats(1, 2, 3))
    assert assumed(report(*arguments)) == {"a": [1], "b": [1, 1]}
    assert assumed(report(*arguments, "-i", three)) == {"b": [1, 3]}
    assert assumed(report(*arguments, "--input-shape", "b:4~8,2~5")) == {"a": [2], "b": [4, 2]}
    assert "Assumed b float32[1,3]" in cuelight(*arguments, "-i", three).stdout


def test_made_up_integers_are_safe_as_indices_and_masks(tmp_path):
    graph = """(int64[50] ids, int64[50] attention_mask) => (float[50] rows, int64[50] quotient) {
        rows = Gather(table, ids)
        quotient = Div(ids, attention_mask)
    }"""
    model = save_model(tmp_path / "model.onnx", graph, {"table": floats(7)})
    assert report("bench", model, "--seconds=0.01")["runs"] > 0


def test_inspect_finds_sizes_that_fit_where_bench_asks_for_them(tmp_path):
    graph = "(float[n,1,h,w] x) => (float[n,1,?,?] y) { y = Conv(x, weight) }"
    model = save_model(tmp_path / "model.onnx", graph, {"weight": np.ones((1, 1, 3, 3), np.float32)})
    assert assumed(report("inspect", model)) == {"x": [1, 1, 256, 256]}
    assert "assumed x float32[1,1,1,1]; -i or --input-shape" in failure("bench", model)


@pytest.fixture
def two_layers(tmp_path):
    graph = """(float[batch,8] x) => (float[batch,8] y) {
        ["say \\"one\\""] hidden = MatMul(x, weight)
        [two] y = Softmax(hidden)
    }"""
    return save_model(tmp_path / "model.onnx", graph, {"weight": np.ones((8, 8), np.float32)})


def test_inspect_json(two_layers):
    result = report("inspect", two_layers)
    assert [(port["name"], port["shape"]) for port in result["inputs"]] == [("x", ["batch", 8])]
    assert [port["name"] for port in result["outputs"]] == ["y"]
    assert [result[key] for key in ("gears", "steps", "streams", "events")] == [[], 2, 1, 0]
    assert 1 <= result["launches"] <= result["steps"]
    assert result["weight_bytes"] == 8 * 8 * 4
    assert result["work_bytes"] >= 8 * 4
    assert [step["nodes"] for step in result["schedule"]] == [['say "one"'], ["two"]]


def test_inspect_dot(two_layers):
    dot = cuelight("inspect", two_layers, "--dot").stdout
    assert dot.startswith("digraph")
    edges = [line.strip() for line in dot.splitlines() if "->" in line]
    assert edges == ["input0 -> step0;", "step0 -> step1;", "step1 -> output0;"]
    assert r'\nsay \"one\""];' in dot


def test_operators_table_has_a_row_for_each():
    operators = report("operators")
    assert {"Conv", "MatMul", "Softmax"} <= {operator["name"] for operator in operators}
    rows = cuelight("operators").stdout.splitlines()[2:]
    assert rows == [f"| {operator['name']} | {operator['since']} |" for operator in operators]
