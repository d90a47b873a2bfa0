"""A node of several steps is still one node to dumps, overflow checks, plans, traces and workers."""

import numpy as np
import onnx
import pytest

from benchmarks.accuracy import relative_error, same_bits
from benchmarks.tensor_files import input_arguments
from builders import parse_model
from dumps import read_index, save_configuration
from programs import SIMULATED_GPU, cuelight, report, run
from reference_cases import by_ort

GRAPH = """(float[2,n,16] x, int32[2] lengths) => (float[2,n,16] y, float[2,2,2,n,8] present) {
    [before] a = Tanh(x)
    [attend] b, present = com.microsoft.Attention<num_heads = 2>(a, qkv, bias, lengths, past)
    [norm] c = com.microsoft.SkipLayerNormalization(b, a, gain)
    [project] d = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(c, w)
    [gelu] y = com.microsoft.BiasGelu(d, gain)
}"""
RANDOM = np.random.default_rng(0)
SHAPES = {"qkv": (16, 48), "bias": (48,), "past": (2, 2, 2, 0, 8), "gain": (16,), "w": (16, 16)}
WEIGHTS = {name: RANDOM.standard_normal(shape, np.float32) / 2 for name, shape in SHAPES.items()}
INPUTS = {"x": RANDOM.standard_normal((2, 5, 16), np.float32), "lengths": np.array([5, 3], np.int32)}


def save_layers(path, **weights):
    model = parse_model(GRAPH, WEIGHTS | weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path)
    return path


@pytest.fixture
def model(tmp_path):
    return save_layers(tmp_path / "model.onnx")


def test_steps_name_the_users_nodes(model, tmp_path):
    steps = report("inspect", model, *input_arguments(INPUTS, tmp_path))["schedule"]
    assert {node for step in steps for node in step["nodes"]} == {
        node.name for node in onnx.load(model).graph.node
    }
    assert sum(step["nodes"] == ["attend"] for step in steps) > 1


def test_the_table_of_kernels_makes_room_for_long_names(model):
    text = cuelight("inspect", model).stdout
    table = text[text.index("Kernels") : text.index("Streams")]
    assert "com.microsoft.SkipLayerNormalization" in table
    assert len({len(line) for line in table.splitlines()}) == 1


@pytest.mark.parametrize(
    "option", ["--streams=1", "--streams=3", "--no-fuse", "--local-workers=2", SIMULATED_GPU]
)
def test_a_dump_holds_each_operand_once(model, option, tmp_path):
    configuration = save_configuration(
        tmp_path / "dump.json",
        dump_path=str(tmp_path / "dump"),
        dump_mode="all",
        dump_list=[{"model_name": "test"}],
    )
    options = ["--threads=3", option]
    assert same_bits(run(model, INPUTS, *options, "--dump", configuration), run(model, INPUTS, *options))

    opened = onnx.load(model)
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "abcd")
    names = [port.name for port in opened.graph.output]
    truth = dict(zip(names, by_ort(opened, INPUTS), strict=True)) | WEIGHTS | INPUTS
    lines = read_index(tmp_path / "dump")
    assert sorted((line["node"], line["tensor"]) for line in lines) == sorted(
        (node.name, name) for node in opened.graph.node for name in (*node.input, *node.output)
    )
    for line in lines:
        np.testing.assert_allclose(np.load(line["path"]), truth[line["tensor"]], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", ["--check-overflow", "--check-overflow=fast"])
def test_an_overflow_is_blamed_on_the_node(model, mode, tmp_path):
    inputs = input_arguments(INPUTS, tmp_path)
    assert report("run", model, *inputs, mode)["overflow"] is None
    loud = save_layers(tmp_path / "loud.onnx", qkv=np.full(SHAPES["qkv"], 3e38, np.float32))
    assert report("run", loud, *inputs, mode, status=3)["overflow"]["node"] == "attend"


def test_plans_traces_streams_and_workers_give_the_same_bits(model, tmp_path):
    plain = run(model, INPUTS)
    assert relative_error(plain, by_ort(onnx.load(model), INPUTS)) < 1e-5
    plan, trace = tmp_path / "model.plan", tmp_path / "run.trace"
    cuelight("compile", model, "--input-shape", "x:2,5,16", "-o", plan)
    assert same_bits(run(plan, INPUTS), plain)
    assert same_bits(run(model, INPUTS, "--threads=3", "--streams=3", "--record", trace), plain)
    cuelight("replay", trace)
    assert same_bits(run(model, INPUTS, "--local-workers=2", "--placement=split"), plain)


@pytest.mark.parametrize(("domain", "op"), [("cuelight", "SortRoutes"), ("", "cuelight.SortRoutes")])
def test_a_model_may_not_name_a_step_of_an_expansion(tmp_path, domain, op):
    model = parse_model("(int64[1,2] x) => (int64[2] a) { a, b, c = Step<experts = 2>(x) }")
    model.graph.node[0].domain, model.graph.node[0].op_type = domain, op
    model.opset_import.add(domain="cuelight", version=1)
    onnx.save(model, tmp_path / "model.onnx")
    refusal = cuelight("inspect", tmp_path / "model.onnx", status=1).stderr
    assert "unsupported operator: cuelight.SortRoutes" in refusal
