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


@pytest.mark.parametrize(("command", "length"), [(["bench", "--seconds=0.01"], 128), (["inspect"], 1)])
def test_open_sizes_follow_given_inputs_and_ranges(tmp_path, command, length):
    graph = "(float[n] a, float[m,n] b) => (float[m,n] y) { y = Add(a, b) }"
    arguments = [*command, save_model(tmp_path / "model.onnx", graph)]
    three = save_tensor(tmp_path / "three.npy", floats(1, 2, 3))
    assert assumed(report(*arguments)) == {"a": [length], "b": [1, length]}
    assert assumed(report(*arguments, "-i", three)) == {"b": [1, 3]}
    bounded = min(max(length, 2), 5)
    assert assumed(report(*arguments, "--input-shape", "b:4~8,2~5")) == {"a": [bounded], "b": [4, bounded]}
    assert "Assumed b float32[1,3]" in cuelight(*arguments, "-i", three).stdout


def test_made_up_integers_are_safe_as_indices_and_masks(tmp_path):
    graph = """(int64[50] ids, int64[50] attention_mask) => (float[50] rows, int64[50] quotient) {
        rows = Gather(table, ids)
        quotient = Div(ids, attention_mask)
    }"""
    model = save_model(tmp_path / "model.onnx", graph, {"table": floats(7)})
    assert report("bench", model, "--seconds=0.01")["runs"] > 0


def test_sizes_that_a_model_refuses_give_way_to_others(tmp_path):
    graph = "(float[n,1,h,w] x) => (float[n,1,?,?] y) { y = Conv(x, weight) }"
    model = save_model(tmp_path / "model.onnx", graph, {"weight": np.ones((1, 1, 3, 3), np.float32)})
    assert assumed(report("inspect", model)) == {"x": [1, 1, 224, 224]}
    save_model(model, graph, {"weight": np.ones((1, 1, 250, 1), np.float32)})
    assert assumed(report("bench", model, "--seconds=0.01")) == {"x": [1, 1, 256, 256]}
    save_model(model, graph, {"weight": np.ones((1, 1, 300, 1), np.float32)})
    assert "assumed x float32[1,1,224,224]; -i or --input-shape" in failure("bench", model)


@pytest.mark.parametrize(
    ("inputs", "shapes"),
    [
        ("int64[batch,sequence] ids, int64[batch] lengths", [[1, 128], [1]]),
        ("float[n] weights, float[n,30] table", [[1], [1, 30]]),
        ("float[?,?,?,?] x", [[1, 3, 224, 224]]),
        ("uint8[?,?,?,3] x", [[1, 224, 224, 3]]),
        ("float[b,height,width,channels] x", [[1, 224, 224, 3]]),
        ("float[?,3,48,?] x", [[1, 3, 48, 224]]),
        ("float[?,1,?,?,?] x", [[1, 1, 56, 56, 56]]),
        ("float[b,2,past_length,head_size] past", [[1, 2, 0, 64]]),
        ("float[seq,batch,8] x", [[128, 1, 8]]),
        ("float[?,?] input_values", [[1, 16000]]),
        (
            "int64[b,s] ids, int64[b,total_length] mask, float[b,2,past_length,4] past",
            [[1, 128], [1, 128], [1, 2, 0, 4]],
        ),
    ],
)
def test_bench_takes_the_sizes_of_real_use(tmp_path, inputs, shapes):
    graph = f"({inputs}) => (int64 y) {{ y = Size({inputs.split()[1].rstrip(',')}) }}"
    result = report("bench", save_model(tmp_path / "model.onnx", graph), "--seconds=0.01")
    assert list(assumed(result).values()) == shapes


def test_bench_finds_the_height_of_a_line_of_text(tmp_path):
    graph = "(float[?,3,?,?] x) => (float[?,3,48,?] y) { y = Add(x, rows) }"
    model = save_model(tmp_path / "model.onnx", graph, {"rows": np.ones((48, 1), np.float32)})
    assert assumed(report("bench", model, "--seconds=0.01")) == {"x": [1, 3, 48, 320]}


def test_bench_gives_lengths_and_rates_their_values(tmp_path):
    graph = """(int64[b,n] ids, int64[b] input_lengths, int64 sr) => (int64[b] y) <int64 k = {16128}> {
        sum = Add(input_lengths, sr)  same = Equal(sum, k)  one = Cast<to = 7>(same)  y = Div(one, one) }"""
    assert report("bench", save_model(tmp_path / "model.onnx", graph), "--seconds=0.01")["runs"] > 0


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
