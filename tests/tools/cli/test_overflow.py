"""--check-overflow."""

import math

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from benchmarks.accuracy import same_bits
from benchmarks.models import minilm_inputs
from benchmarks.tensor_files import input_arguments, read_outputs
from builders import floats, save_model, save_tensor
from programs import cuelight, failure, report, run

BLOCKS = 9
MODES = ["--check-overflow", "--check-overflow=fast"]


def save_planted(path, random, dtype, kind, sign, hidden):
    """Random blocks that map values from 0.5 to 1 to others, but for a node of `kind` in one: its name."""
    largest, column, victim = np.finfo(dtype).max, random.integers(8), random.integers(BLOCKS)
    weights, nodes, ends = {"low": np.array(0.5), "high": np.array(1.0)}, [], ["x"]
    for at in range(BLOCKS):
        w, b, s = random.uniform(-0.3, 0.4, (8, 8)), random.uniform(0, 1, 8), random.uniform(0.5, 2, 8)
        if at == victim and kind == "product":
            w[:, column] = sign * largest
        elif at == victim and kind == "bias":
            w[:, column], b[column] = sign * largest / 10, sign * largest
        elif at == victim:
            b[column], s[column] = 10, sign * largest
        weights |= {f"w{at}": w, f"b{at}": b, f"s{at}": s}
        sources = random.choice(ends, 2) if at > 2 else ["x", "x"]  # So three blocks can run side by side.
        end = f"Abs(m{at})" if at == victim and not hidden else f"Clip(m{at}, low, high)"
        nodes.append(
            f"[merge{at}] i{at} = Max({', '.join(sources)}) [product{at}] p{at} = MatMul(i{at}, w{at})"
            f" [bias{at}] a{at} = Add(p{at}, b{at}) [relu{at}] r{at} = Relu(a{at})"
            f" [scale{at}] m{at} = Mul(r{at}, s{at}) [end{at}] e{at} = {end}"
        )
        ends.append(f"e{at}")
    name = "float16" if dtype == np.float16 else "float"
    join = f"[join] y = Concat<axis = 0>({', '.join(ends)})"
    graph = f"({name}[4,8] x) => ({name}[{4 * len(ends)},8] y) {{ {' '.join(nodes)} {join} }}"
    save_model(path, graph, {key: values.astype(dtype) for key, values in weights.items()})
    return f"{kind}{victim}"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kind", ["product", "bias", "scale"])
@pytest.mark.parametrize("seed", range(4))
def test_a_planted_overflow_is_blamed_on_its_node(dtype, kind, seed, tmp_path):
    random = np.random.default_rng([seed, len(kind), np.finfo(dtype).bits])
    model, sign, hidden = tmp_path / "model.onnx", (1, -1)[seed % 2], seed >= 2
    victim = save_planted(model, random, dtype, kind, sign, hidden)
    inputs = {"x": random.uniform(0.5, 1, (4, 8)).astype(dtype)}
    (node,) = (node for node in onnx.load(model).graph.node if node.name == victim)
    with np.errstate(all="ignore"):
        truth = ReferenceEvaluator(str(model)).run(None, inputs, intermediate=True)
    index = np.flatnonzero(~np.isfinite(truth[node.output[0]]))[0]
    expected = {"node": victim, "op": node.op_type, "tensor": node.output[0], "index": index, "reader": None}
    expected |= {"run": 0, "iteration": [], "dtype": np.dtype(dtype).name, "value": str(sign * math.inf)}
    ranges = [bound(truth[name]).item() for name in node.input for bound in (np.min, np.max)]
    is_hidden_by_relu = sign < 0 and kind != "scale"
    plain = run(model, inputs)
    assert np.isfinite(plain[0]).all() == (hidden or is_hidden_by_relu)

    for streams, fusing in ((1, "auto"), (3, "off"), (3, "auto")):
        options = [model, *input_arguments(inputs, tmp_path), "--threads=3", f"--streams={streams}"]
        options.append(f"--super-kernels={fusing}")
        schedule = report("inspect", *options)
        (step,) = (step for step in schedule["schedule"] if victim in step["nodes"])
        assert schedule["streams"] == streams
        assert (len(schedule["launch_list"][step["launch"]]["steps"]) > 1) == (fusing == "auto")
        assert len(step["nodes"]) > 1 or kind == "scale" or dtype == np.float16
        # The fast check cannot see what never leaves a step.
        for mode in MODES[:1] if is_hidden_by_relu and len(step["nodes"]) > 1 else MODES:
            result = report("run", mode, *options, "--repeat=2", "-o", tmp_path, status=3)
            assert result["overflows"] == [result["overflow"]]
            found = result["overflow"].pop("inputs")
            assert result["overflow"] == expected
            assert [one["tensor"] for one in found] == node.input
            assert [one[key] for one in found for key in ("min", "max")] == pytest.approx(ranges, rel=5e-3)
            assert same_bits(read_outputs(tmp_path), plain)


@pytest.mark.parametrize("mode", MODES)
def test_minilm_with_padding_raises_no_alarm(minilm, mode, tmp_path):
    inputs = minilm_inputs(3, 12)
    assert not inputs["attention_mask"].all()
    assert "No overflow found" in cuelight("run", minilm, *input_arguments(inputs, tmp_path), mode).stdout


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fusion", [[], ["--no-fuse"]], ids=["fused", "unfused"])
def test_a_mask_of_infinities_is_no_fault_until_it_covers_a_row(mode, fusion, tmp_path):
    graph = """(float[1,2,4,8] x) => (float[1,2,4,8] y) {
        k = Transpose<perm = [0,1,3,2]>(x) s = MatMul(x, k) m = Add(s, mask)
        [weigh] p = Softmax(m) y = MatMul(p, x)
    }"""
    x = save_tensor(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((1, 2, 4, 8), np.float32))
    mask = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
    command = ["run", tmp_path / "model.onnx", "-i", x, mode, *fusion]
    save_model(tmp_path / "model.onnx", graph, {"mask": mask})
    assert report(*command)["overflows"] == []
    mask[2] = -np.inf
    save_model(tmp_path / "model.onnx", graph, {"mask": mask})
    (origin,) = report(*command, status=3)["overflows"]
    assert (origin["node"], origin["index"], origin["value"]) == ("weigh", 8, "nan")


@pytest.mark.parametrize("mode", MODES)
def test_every_origin_is_reported_in_words(mode, tmp_path):
    graph = """(float[3] x, float[3] z) => (float[3] y) {
        [grow] e = Exp(x) [root] r = Sqrt(x) [both] y = Sum(e, r, z)
    }"""
    inputs = input_arguments({"x": floats(1, -4, 100), "z": floats(-math.inf, 0, 0)}, tmp_path)
    shown = cuelight("run", mode, save_model(tmp_path / "model.onnx", graph), *inputs, status=3).stdout
    assert shown[shown.index("Overflow") :].splitlines() == [
        "Overflow in run 0: the model was given -inf at index 0 of 'z' (float32)",
        "Overflow in run 0: node 'grow' (Exp) made inf at index 2 of 'e' (float32)",
        "  input 'x': -4 to 100",
        "Overflow in run 0: node 'root' (Sqrt) made nan at index 1 of 'r' (float32)",
        "  input 'x': -4 to 100",
    ]


def test_an_overflow_that_leads_to_a_failure_is_still_reported(tmp_path):
    graph = """(float[1] x) => (float[1] y) {
        [grow] e = Exp(x) i = Cast<to = 7>(e) [pick] y = Gather(x, i)
    }"""
    model, x = save_model(tmp_path / "model.onnx", graph), save_tensor(tmp_path / "x.npy", floats(100))
    result = report("run", model, "-i", x, "--check-overflow", status=1)
    assert (result["runs"], result["overflow"]["node"]) == (0, "grow")
    assert "'pick'" in result["error"]


@pytest.mark.parametrize("option", [["--check-overflow=slow"], ["--profile", ""], ["--dump-dir", ""]])
def test_a_wrong_value_is_wrong_usage(option, subtract):
    assert option[0].split("=")[0] in failure("bench", subtract, *option, status=2)


def blamed(tmp_path, mode, graph, weights, x):
    model = save_model(tmp_path / "model.onnx", graph, weights)
    found = report("run", model, "-i", save_tensor(tmp_path / "x.npy", x), mode, status=(0, 3))
    return [(origin["node"], origin["index"]) for origin in found["overflows"]]


@pytest.mark.parametrize("mode", MODES)
def test_a_mask_excuses_only_its_own_elements(mode, tmp_path):
    graph = "(float16[3] x) => (float16[3] y) { m = Add(x, mask) [grow] e = Mul(m, gain) y = Sigmoid(e) }"
    weights = {"mask": np.float16([-np.inf, -65504, 0]), "gain": np.float16(1000)}
    assert blamed(tmp_path, mode, graph, weights, np.float16([-20, -20, 1])) == []
    assert blamed(tmp_path, mode, graph, weights, np.float16([-20, -20, 100])) == [("grow", 2)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("body", "origins"),
    [
        ("[fault] c = Cast<to=10>(big)", [("fault", 0)]),
        ("s = Shape(x) n = Cast<to=10>(s) z = Sub(n, n) [fault] c = Div(z, z)", [("fault", 0)]),
        ("n = Neg(big) c = Cast<to=10>(n)", []),
    ],
)
def test_nodes_that_are_computed_ahead_of_the_run_are_checked_too(mode, body, origins, tmp_path):
    graph = f"(float16[n] x) => (float16[n] y) {{ {body} y = Add(x, c) }}"
    assert blamed(tmp_path, mode, graph, {"big": floats(1e6)}, np.float16([1, 2])) == origins


def test_a_failure_is_the_same_on_another_schedule(tmp_path):
    graph = """(float[16384] x, int64[1] i) => (float[16384] a, float[1] y) {
        a0 = Sin(x) a1 = Sin(a0) a2 = Sin(a1) a3 = Sin(a2) a4 = Sin(a3) a5 = Sin(a4) a6 = Sin(a5) a = Sin(a6)
        b0 = Cos(x) b1 = Cos(b0) b2 = Cos(b1) b3 = Cos(b2) b4 = Cos(b3) b5 = Cos(b4) b6 = Cos(b5) b = Cos(b6)
        [lookup] y = Gather(b, i)
    }"""
    inputs = input_arguments({"x": np.zeros(16384, np.float32), "i": np.array([-20000])}, tmp_path)
    command = ["run", save_model(tmp_path / "model.onnx", graph), *inputs, "--record", tmp_path / "trace"]
    assert "stream 1" in cuelight(*command, "--threads=2", status=1).stderr
    assert (
        "(Gather) on cpu, stream 0" in cuelight("replay", tmp_path / "trace", "--threads=1", status=1).stderr
    )
