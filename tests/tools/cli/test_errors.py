"""Each fault gives one message that names its cause, and the right exit status."""

import re

import numpy as np
import pytest

from builders import floats, save_model, save_tensor
from programs import cuelight, failure

UNSUPPORTED = """(float[2] x) => (float[2] z) {
    [first] y = com.example.Warp(x)
    [second] z = com.example.Weft(y)
}"""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no command"),
        ("fly", "fly"),
        ("run", "MODEL"),
        ("check", "DIR"),
        ("compile m.onnx", "--output"),
        ("run m.onnx --colour", "--colour"),
        ("run m.onnx --format csv", "--format"),
        ("run m.onnx --threads 0", "--threads"),
        ("run m.onnx --threads 1.5", "--threads"),
        ("run m.onnx --repeat -1", "--repeat"),
        ("run m.onnx --timeout nan", "--timeout"),
        ("run m.onnx --log-level loud", "--log-level"),
        ("bench m.onnx --seconds inf", "--seconds"),
        ("bench m.onnx --in-flight 100000", "--in-flight"),
        ("inspect m.onnx --dot --json", "--dot"),
        ("verify", "GRAPHS"),
        *(
            (f"run m.onnx {option} {value}", option)
            for option, values in {
                "--streams": ["0", "65", "-1", "2.0", "2x", "many", "4294967298", "1 --streams 2"],
                "--super-kernels": ["on"],
                "--scope": ["name", "=n1", "name="],
                "--strict-scope-check": ["cut", "=abort", "name=", "abort=name"],
                "--core-limit": ["n1", "2", "=2", "n1=", "n1=0", "n1=two", "n1=1025"],
            }.items()
            for value in values
        ),
    ],
)
def test_wrong_usage(arguments, cause):
    assert cause in failure(*arguments.split(), status=2)


def test_help_and_version():
    assert re.fullmatch(r"cuelight \d+\.\d+\.\d+\n", cuelight("--version").stdout)
    assert "inspect" in cuelight("--help").stdout
    assert "--in-flight" in cuelight("bench", "--help").stdout


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_missing_model(command, tmp_path):
    message = failure(command, tmp_path / "absent.onnx", "--json")
    assert "No such file" in message
    assert message.count("absent.onnx") == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: b"<html>404</html>\n", "not an ONNX model"),
    ],
    ids=["truncated", "empty", "text"],
)
def test_damaged_model(subtract, damage, cause):
    subtract.write_bytes(damage(subtract.read_bytes()))
    message = failure("inspect", subtract)
    assert cause in message
    assert subtract.name in message


def test_damaged_plan(subtract, tmp_path):
    plan = tmp_path / "model.plan"
    cuelight("compile", subtract, "-o", plan)
    data = plan.read_bytes()
    for at in range(0, len(data), len(data) // 20):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]):
            plan.write_bytes(damaged)
            assert plan.name in failure("inspect", plan), f"at byte {at}"


def test_cyclic_graph(tmp_path):
    graph = "(float[2] x) => (float[2] z) { [hen] y = Add(x, z) [egg] z = Neg(y) }"
    message = failure("inspect", save_model(tmp_path / "model.onnx", graph))
    assert all(word in message for word in ("cycle", "hen", "egg"))


def test_all_unsupported_operators_are_listed_with_a_node(tmp_path):
    message = failure("inspect", save_model(tmp_path / "model.onnx", UNSUPPORTED))
    assert all(word in message for word in ("Warp", "first", "Weft", "second"))


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("c", floats(1, 2, 3), ["'c'"]),
        ("a", floats(1, 2, 3), ["'a'"]),
        ("b", np.array([1, 2, 3]), ["'b'", "int64", "float32"]),
        ("b", floats([1, 2, 3]), ["'b'", "[1,3]"]),
        ("b", floats(1, 2), ["'minus'", "[3]", "[2]"]),
    ],
    ids=["name", "twice", "type", "rank", "size"],
)
def test_wrong_input(subtract, tmp_path, name, values, words):
    first = save_tensor(tmp_path / "first.npy", floats(1, 2, 3))
    second = save_tensor(tmp_path / "second.npy", values)
    message = failure("run", subtract, "-i", f"a={first}", "-i", f"{name}={second}")
    assert all(word in message for word in words), message


def test_missing_and_surplus_inputs(subtract, operands):
    assert "'b'" in failure("run", subtract, *operands[:2])
    assert "input" in failure("run", subtract, *operands, *operands[:2])
    assert "'absent.npy'" in failure("run", subtract, "-i", "a=absent.npy")


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--device=abacus", "abacus"), ("--outputs=nothing", "nothing"), ("--input-shape=nothing:1", "nothing")],
)
def test_option_that_names_nothing(subtract, operands, option, cause):
    assert cause in failure("run", subtract, *operands, option)


def test_a_run_past_its_timeout_fails_and_writes_nothing(tmp_path):
    products = " ".join(f"x{index + 1} = MatMul(x{index}, x0)" for index in range(200))
    model = save_model(tmp_path / "model.onnx", f"(float[n,n] x0) => (float[n,n] x200) {{ {products} }}")
    matrix = save_tensor(tmp_path / "x.npy", np.eye(2048, dtype=np.float32))
    message = failure("run", model, "-i", matrix, "--timeout=0.001", "-o", tmp_path / "out")
    assert re.search("deadline|time", message.replace(str(tmp_path), ""))
    assert list((tmp_path / "out").iterdir()) == []


def test_a_failed_compile_leaves_the_plan_as_it_was(subtract, tmp_path):
    plan = tmp_path / "plans/model.plan"
    plan.parent.mkdir()
    cuelight("compile", subtract, "-o", plan)
    before = plan.read_bytes()
    failure("compile", save_model(tmp_path / "bad.onnx", UNSUPPORTED), "-o", plan)
    assert plan.read_bytes() == before
    assert list(plan.parent.iterdir()) == [plan]


def test_compile_does_not_replace_its_model(subtract):
    before = subtract.read_bytes()
    assert "replace" in failure("compile", subtract, "-o", subtract)
    assert subtract.read_bytes() == before
