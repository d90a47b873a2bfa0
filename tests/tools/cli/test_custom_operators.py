"""Libraries of custom operators, in the command and on workers. support/sample_operators.cpp has them."""

import signal

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.processes import Worker
from builders import floats, save_model, save_tensor
from clusters import on, start_watch
from custom_models import build_library, custom_model, save_custom
from dumps import read_index
from programs import SIMULATED_GPU, cuelight, failure, report, run

CUBES = """(float[n,3] x) => (float[n,3] y) {
    [before] t = Neg(x) [cube] u = test.Power<exponent = 3>(t) [after] y = Relu(u) }"""
X = np.random.default_rng(0).standard_normal((5, 3), np.float32)
Y = np.maximum(-X * X * X, 0)


@pytest.fixture
def loaded(sample_operators):
    return f"--operators={sample_operators}"


@pytest.fixture
def cubes(tmp_path):
    return save_custom(tmp_path, CUBES)


@pytest.fixture
def fed(tmp_path):
    return ["-i", save_tensor(tmp_path / "x.npy", X)]


@pytest.mark.parametrize("option", ["--threads=1", "--threads=3", SIMULATED_GPU, "--local-workers=2"])
def test_a_kernel_runs(cubes, loaded, option, monkeypatch):
    monkeypatch.setenv("SAMPLE_OPERATORS_PRINT", "1")
    np.testing.assert_array_equal(run(cubes, {"x": X}, loaded, loaded, option)[0], Y)


def test_a_kernel_is_a_step_of_the_one_stage(cubes, loaded, fed):
    text = cuelight("inspect", cubes, loaded, *fed).stdout
    assert "test.Power" in text
    assert "stage" not in text


@pytest.mark.parametrize(
    ("graph", "x", "expected"),
    [
        ("(float[n,3] x) => (float[n,3] y) { y = test.Power<exponent = 2>(x) }", X[:0], X[:0]),
        (
            """(float[n,3] x) => (float[n,3] y) <float[1] two = {2}> {
                y = test.Power<exponent = 1>(x, , two) }""",
            X,
            2 * X,
        ),
        ("(int64[1] x) => (int64[n] y) { y = test.Iota(x) }", np.array([3]), np.arange(3)),
        (
            "(int64[n] x) => (int64[m] y) { size = ReduceSum(x) y = test.Iota(size) }",
            np.array([1, 3]),
            np.arange(4),
        ),
        ("(float[n,3] x) => (float[m] y) { t = test.Positive(x) y = Neg(t) }", X, -X[X > 0]),
        (
            "(float[n,3] x) => (float[n,3] y) { s = Shape(x) t = test.Copy(s) y = Reshape(x, t) }",
            X,
            X,
        ),
        (
            "(float16[2] x) => (float16[2] y) { t = Sqrt(x) u = test.Copy(t) y = Mul(u, u) }",
            np.float16([2, 7]),
            np.sqrt(np.float16([2, 7])) ** 2,
        ),
        (
            """(float[1,1] x) => (float[1,1] y) <int64 times = {3}> {
                y = Loop(times, , x) <body = g (int64 i, bool go, float[1,1] a) => (bool on, float[1,1] b) {
                    on = Identity(go) b = test.Power<exponent = 2>(a) }> }""",
            floats([2]),
            floats([256]),
        ),
    ],
    ids=["empty", "omitted", "size", "computed size", "no rule", "gives a shape", "float16", "in a loop"],
)
def test_kinds_of_node(tmp_path, loaded, graph, x, expected):
    np.testing.assert_array_equal(
        run(save_custom(tmp_path, graph), {"x": x}, loaded)[0], expected, strict=True
    )


@pytest.mark.parametrize("operand", ["", "one"])
def test_each_run_calls_it_once_though_its_inputs_are_constant(tmp_path, loaded, operand):
    graph = f"""() => (int64[1] y) <int64[1] one = {{1}}> {{
        count = test.Count({operand}) less = Sub(count, one) y = Add(less, one) }}"""
    cuelight("compile", save_custom(tmp_path, graph), loaded, "-o", tmp_path / "plan")
    observers = ["--check-overflow", "--dump-dir", tmp_path / "dump"]
    assert run(tmp_path / "plan", {}, loaded, "--repeat=3", *observers)[0] == [3]


@pytest.mark.parametrize(
    ("op", "how", "message"),
    [
        ("Wrong", "rule throws", "no such shape"),
        ("Wrong", "rule reads data", "input 0 before a run, so it must be in `shape_inputs`"),
        ("Wrong", "no type", "it has 1 outputs, and gives 0"),
        ("Wrong", "negative size", "output 0"),
        ("Wrong", "unknown type", "output 0 cannot be of type number 99"),
        ("Wrong", "undeclared type", "output 0 is int32, but the model declares 'y' as float32"),
        ("Wrong", "kernel throws", "no such value"),
        ("Wrong", "throws a number", "no std::exception"),
        ("Wrong", "output type", "output 0 is float32[5,3], but the operator takes it for float64"),
        ("Wrong", "input type", "input 0 is float32[5,3], but the operator takes it for int64"),
        ("Wrong", "absent input", "input 1, which is not there"),
        ("Wrong", "attribute kind", "attribute 'how' is not of the kind"),
        ("Wrong", "makes an output", "which its shape rule has given"),
        ("WrongOnHost", "kernel throws", "no such value"),
        ("WrongOnHost", "output type", "output 0 before make_output()"),
        ("WrongOnHost", "nothing", "has not made output 0"),
    ],
)
def test_an_operators_fault_names_the_node(tmp_path, loaded, fed, op, how, message):
    model = save_custom(
        tmp_path, f'(float[n,3] x) => (float[n,3] y) {{ [bad] y = test.{op}<how = "{how}">(x) }}'
    )
    said = failure("run", model, loaded, *fed)
    assert f"'bad' (test.{op})" in said
    assert message in said


def test_the_declared_type_holds_in_a_later_stage(tmp_path, loaded, fed):
    graph = (
        '(float[n,3] x) => (float[m] y) { t = test.Positive(x) y = test.Wrong<how = "undeclared type">(t) }'
    )
    assert "declares 'y' as float32" in failure("run", save_custom(tmp_path, graph), loaded, *fed)


@pytest.mark.parametrize("op", ["Wrong", "WrongOnHost"])
def test_an_operator_sees_the_deadline(tmp_path, loaded, fed, op):
    model = save_custom(tmp_path, f'(float[n,3] x) => (float[n,3] y) {{ y = test.{op}<how = "endless">(x) }}')
    assert "deadline" in failure("run", model, loaded, *fed, "--timeout=0.05")


@pytest.mark.parametrize(
    ("node", "version", "message"),
    [
        ("test.Power<exponnent = 2>(x)", 1, "unknown attribute 'exponnent'"),
        ("test.Power(x)", 1, "attribute 'exponent' is missing"),
        ("test.Copy(x, x)", 1000, "it has 2 inputs, but must have 1"),
        ("test.Copy(x)", 1, "test.Copy at opset 1, which needs opset 2 or later"),
    ],
)
def test_a_node_must_fit_its_operator(tmp_path, loaded, fed, node, version, message):
    model = save_custom(tmp_path, f"(float[n,3] x) => (float[n,3] y) {{ y = {node} }}", version)
    assert message in failure("run", model, loaded, *fed)


def test_a_model_need_not_import_the_domain(tmp_path, loaded):
    model = save_model(tmp_path / "model.onnx", "(float[n,3] x) => (float[n,3] y) { y = test.Copy(x) }")
    np.testing.assert_array_equal(run(model, {"x": X}, loaded)[0], X)


def test_dumps_and_the_overflow_check_see_it(cubes, loaded, fed, tmp_path):
    cuelight("run", cubes, loaded, *fed, "--dump-dir", tmp_path / "dump")
    (line,) = (line for line in read_index(tmp_path / "dump") if line["node"] == "cube")
    np.testing.assert_array_equal(np.load(line["path"]), -X * X * X)

    loud = save_tensor(tmp_path / "loud.npy", floats([1, 1e20, 1]))
    assert (
        report("run", cubes, loaded, "-i", loud, "--check-overflow", status=3)["overflow"]["node"] == "cube"
    )


def test_a_model_a_plan_and_a_trace_say_what_they_lack(cubes, loaded, fed, tmp_path):
    plan, trace = tmp_path / "plan", tmp_path / "trace"
    cuelight("compile", cubes, loaded, "--input-shape=x:5,3", "-o", plan)
    np.testing.assert_array_equal(run(plan, {"x": X}, loaded, "--record", trace)[0], Y)
    cuelight("replay", trace, loaded)
    for command in (["run", cubes, *fed], ["run", plan, *fed], ["replay", trace]):
        said = cuelight(*command, status=1).stderr
        assert "unsupported operator: test.Power (node 'cube')" in said
        assert "--operators" in said


def test_a_worker_has_only_what_its_own_command_line_names(cubes, loaded, fed, worker, start, tmp_path):
    said = failure("run", cubes, loaded, *fed, on(worker))
    assert f"worker {worker.address}: unsupported operator: test.Power (node 'cube')" in said

    equipped = start(Worker(loaded))
    watch = start_watch(start, equipped, "--dump-dir", tmp_path / "dump")  # It needs no library.
    np.testing.assert_array_equal(run(cubes, {"x": X}, loaded, on(equipped))[0], Y)
    watch.signal(signal.SIGINT)
    assert watch.wait() == 0, watch.errors
    assert "cube" in {line["node"] for line in read_index(tmp_path / "dump")}


def test_the_list_of_operators_marks_them(loaded):
    assert {"name": "test.Copy", "since": 2, "custom": True} in report("operators", loaded)
    assert "| test.Copy (custom) | 2 |" in cuelight("operators", loaded).stdout
    assert not any(operator["custom"] for operator in report("operators"))


def test_files_that_are_no_library(tmp_path, cubes, sample_operators):
    twin = tmp_path / "twin.so"
    twin.write_bytes(sample_operators.read_bytes())
    for path, message in [
        (tmp_path / "absent.so", "No such file"),
        ("libm.so.6", "No such file"),  # No folder is searched.
        (tmp_path, "it is not a file"),
        (cubes, "it cannot be loaded as a shared library"),
        (twin, "custom operator 'test.Power': it is registered twice"),
    ]:
        said = failure("operators", "--operators", sample_operators, "--operators", path)
        assert f"operator library '{path}': {message}" in said
    assert "absent.so" in failure("worker", "--listen=127.0.0.1:0", "--operators=absent.so")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int other;", "no entry point 'cuelight_operators'"),
        ("unsigned cuelight_operators = 99;", "built for version 99 of the interface"),
        ("unsigned cuelight_operators[4] = {1, 8};", "another C++ standard library"),
    ],
)
def test_a_library_must_have_this_versions_entry_point(tmp_path, source, message):
    assert message in failure("operators", "--operators", build_library(tmp_path, source))


def test_an_ort_file_is_named_as_one(tmp_path, subtract):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(subtract, options)
    said = failure("inspect", (tmp_path / "model.ort").rename(tmp_path / "renamed"))
    assert "an .ort file, ONNX Runtime's own format; use the .onnx file" in said


def test_a_file_for_one_processor_gets_its_own_advice(tmp_path):
    model = custom_model(
        "(float[1,8,2,2] x) => (float[1,8,2,2] y) { y = com.microsoft.nchwc.ReorderInput(x) }"
    )
    onnx.save(model, tmp_path / "model.onnx")
    said = failure("inspect", tmp_path / "model.onnx")
    assert 'for one processor; use the original file, or have it optimised at the level "extended"' in said
    assert "custom" not in said.replace(str(tmp_path), "")
