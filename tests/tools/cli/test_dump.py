"""--dump, --dump-dir and diff."""

import json

import numpy as np
import onnx
import pytest

from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from benchmarks.environments import ROOT
from benchmarks.models import minilm_inputs, random_input, resnet50_inputs
from benchmarks.tensor_files import input_arguments
from builders import floats, parse_model, save_model
from dumps import read_index, read_statistics, save_configuration
from examples.dump_ort import ort_tensors, save_plain_folder
from programs import cuelight, failure, report, run

CONFIGURATIONS = ROOT.parent / "shared/cases/dump-configs"
MNIST = """(float[1,1,8,8] x) => (float[1,10] y) {
    [conv_1] c1 = Conv<pads = [1,1,1,1]>(x, w1, b1)
    [relu_1] r1 = Relu(c1)
    [pool_1] p1 = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r1)
    [conv_2] c2 = Conv<pads = [1,1,1,1]>(p1, w2, b2)
    [relu_2] r2 = Relu(c2)
    [skip] s = Mul(r2, p1)
    [flatten] f = Flatten(s)
    [gemm_1] g1 = Gemm(f, w3, b3)
    [gemm_2] y = Gemm(g1, w4, b4)
}"""
NODES = {node.name: node for node in parse_model(MNIST).graph.node}
SHAPES = {"w1": (4, 1, 3, 3), "w2": (4, 4, 3, 3), "w3": (64, 16), "w4": (16, 10)}
SHAPES |= {"b1": 4, "b2": 4, "b3": 16, "b4": 10}
WEIGHTS = {
    name: np.random.default_rng(1).standard_normal(shape, np.float32) for name, shape in SHAPES.items()
}
IMAGE = random_input(1, 1, 8, 8)


@pytest.fixture
def mnist(tmp_path):
    return save_model(tmp_path / "mnist.onnx", MNIST, WEIGHTS)


@pytest.fixture
def configured(mnist, tmp_path, monkeypatch):
    """The command that runs the model with one of CANN's configurations, which dumps into ./dump_out."""
    if not CONFIGURATIONS.is_dir():
        pytest.skip(f"there is no {CONFIGURATIONS}")
    monkeypatch.chdir(tmp_path)

    def command(number, inputs=IMAGE, model=mnist):
        (path,) = CONFIGURATIONS.glob(f"{number:02}_*.json")
        return ["run", model, *input_arguments(inputs, tmp_path), "--dump", path]

    return command


def slots(nodes=NODES, kinds=("input", "output")):
    return {
        (node, f"{kind}{slot}", tensor)
        for node in nodes
        for kind in kinds
        for slot, tensor in enumerate(getattr(NODES[node], kind))
    }


def assert_dumped(folder, model, expected, runs=(0,)):
    lines = read_index(folder)
    found = [(line["run"], line["node"], line["slot"], line["tensor"]) for line in lines]
    assert sorted(found) == sorted((run, *slot) for run in runs for slot in expected)
    truth = ort_tensors(model, IMAGE) | WEIGHTS | IMAGE
    for line in lines:
        values = np.load(line["path"])
        assert (line["dtype"], line["shape"], line["device"]) == ("float32", list(values.shape), "cpu")
        assert line["op"] == NODES[line["node"]].op_type
        assert line["file"].startswith("cpu/")
        assert line["path"].parent.name == str(line["run"])
        assert relative_error([values], [truth[line["tensor"]]]) <= TOLERANCE


BLACKLISTED = {("gemm_2", "input1", "w4"), ("gemm_2", "output0", "y")} | {
    (f"conv_{layer}", slot, f"{letter}{layer}")
    for layer in "12"
    for slot, letter in (("input1", "w"), ("input2", "b"))
}


@pytest.mark.parametrize(
    ("number", "expected", "repeat", "runs"),
    [
        (1, slots(kinds=["output"]), 2, [0, 1]),
        (2, slots(["conv_1", "gemm_2"]), 23, [0, 5, *range(10, 21)]),
        (4, slots(["conv_1", "relu_1", "pool_1", "gemm_2"], ["output"]), 1, [0]),
        (5, slots() - BLACKLISTED, 1, [0]),
        (7, slots(), 1, [0]),
    ],
    ids=["whole_model", "layers_and_steps", "opname_range", "blacklists", "single_op"],
)
def test_a_configuration_dumps_exactly_its_tensors(
    number, expected, repeat, runs, configured, mnist, tmp_path
):
    assert cuelight(*configured(number), "--repeat", repeat).stderr == ""
    assert_dumped(tmp_path / "dump_out", mnist, expected, runs)


def test_statistics_are_numpys(configured, mnist, tmp_path):
    cuelight(*configured(3))
    rows = read_statistics(tmp_path / "dump_out")
    assert sorted((row["node"], row["slot"], row["tensor"]) for row in rows) == sorted(slots())
    assert not list(tmp_path.glob("dump_out/**/*.npy"))
    truth = ort_tensors(mnist, IMAGE) | WEIGHTS | IMAGE
    for row in rows:
        values = truth[row["tensor"]]
        found = [float(row[key]) for key in ("Max", "Min", "Avg", "L2norm")]
        expected = [values.max(), values.min(), values.mean(), np.linalg.norm(values)]
        assert relative_error([floats(*found)], [floats(*expected)]) <= TOLERANCE
        assert [int(row[key]) for key in ("count", "Nan", "Negative Inf", "Positive Inf")] == [
            values.size,
            0,
            0,
            0,
        ]


def test_the_watcher_dumps_a_tensor_again_after_each_layer(configured, mnist, tmp_path):
    cuelight(*configured(6))
    lines = read_index(tmp_path / "dump_out")
    assert sorted((line["node"], line["tensor"], line.get("after", "")) for line in lines) == [
        ("conv_2", "c2", ""),
        *(("pool_1", "p1", after) for after in ("", "conv_2", "relu_2")),
        ("relu_2", "r2", ""),
    ]
    truth = ort_tensors(mnist, IMAGE)
    for line in lines:
        assert relative_error([np.load(line["path"])], [truth[line["tensor"]]]) <= TOLERANCE


def test_dump_debug_dumps_only_the_offending_node(configured, tmp_path):
    assert report(*configured(8))["overflow"] is None
    assert not list(tmp_path.glob("dump_out/**/*.npy"))
    result = report(*configured(8, {"x": np.full((1, 1, 8, 8), 1e25, np.float32)}), "-o", "out", status=3)
    assert [origin["node"] for origin in result["overflows"]] == ["skip"]
    lines = read_index(tmp_path / "dump_out")
    assert {(line["node"], line["slot"], line["tensor"]) for line in lines} == slots(["skip"])
    assert not np.isfinite(np.load("out/output_0.npy")).any()


def test_an_exception_scene_dumps_only_a_failed_step(configured, tmp_path):
    cuelight(*configured(9))
    assert not [path for path in tmp_path.glob("dump_out/**/*") if path.is_file()]
    command = configured(9, {"ids": np.array([3, 9])}, ROOT / "tools/demo/lookup.onnx")
    (dump,) = report(*command, status=1)["dumps"]
    lines = {line["tensor"]: line for line in read_index(tmp_path / "dump_out")}
    assert {tensor: line["node"] for tensor, line in lines.items()} == dict.fromkeys(
        ["table", "rows", "vectors"], "embed"
    )
    assert np.load(lines["rows"]["path"]).tolist() == [5, 11]
    assert len(dump["traces"]) == 1


def test_a_reversed_range_of_steps_is_refused(configured, tmp_path):
    message = failure(*configured(10))
    assert all(word in message for word in ("10_invalid_reversed_step.json", "dump_step", "20-10"))
    assert not (tmp_path / "dump_out").exists()


def test_a_list_for_another_model_gets_a_warning(subtract, operands, tmp_path):
    path = save_configuration(
        tmp_path / "d.json", dump_path=str(tmp_path / "d"), dump_list=[{"model_name": "other"}]
    )
    done = cuelight("run", subtract, *operands, "--dump", path, "--json")
    assert "warning: no entry" in done.stderr
    assert json.loads(done.stdout)["dumps"] == [{"folder": None, "tensors": 0, "traces": []}]


def test_a_misspelt_layer_is_refused_before_any_file_is_written(subtract, operands, tmp_path):
    path = save_configuration(
        tmp_path / "d.json", dump_path=str(tmp_path / "d"), dump_list=[{"layer": ["minos"]}]
    )
    others = ["--profile", tmp_path / "profile", "--record", tmp_path / "trace"]
    before = set(tmp_path.iterdir())
    assert "'minus'" in failure("run", subtract, *operands, "--dump", path, *others)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("minilm", minilm_inputs(2, 12)), ("resnet50", resnet50_inputs(1))],
    ids=["minilm", "resnet50"],
)
def test_a_real_models_tensors_match_ort_and_its_bits_stay(name, inputs, request, tmp_path):
    model = request.getfixturevalue(name)
    observers = ["--dump-dir", tmp_path / "ours", "--check-overflow", "--profile", tmp_path / "profile.json"]
    assert same_bits(run(model, inputs, *observers, "--record", tmp_path / "trace"), run(model, inputs))

    theirs = ort_tensors(model, inputs)
    lines = read_index(tmp_path / "ours")
    for line in lines:
        assert relative_error([np.load(line["path"])], [theirs[line["tensor"]]]) <= TOLERANCE, line["tensor"]
    steps = report("inspect", model, *input_arguments(inputs, tmp_path))["schedule"]
    assert sum(len(step["nodes"]) - 1 for step in steps if step["nodes"]) > 60, "many are fused away"
    assert {node for step in steps for node in step["nodes"]} <= {line["node"] for line in lines}

    result = report("diff", tmp_path / "ours", save_plain_folder(tmp_path / "ort", theirs))
    assert (result["compared"], result["differing"], result["only_in_first"]) == (len(lines), 0, [])
    assert report("replay", tmp_path / "trace")["same"] == 1


def test_diff_names_the_first_node_that_differs_from_ort(mnist, tmp_path):
    run(mnist, IMAGE, "--dump-dir", tmp_path / "ours")
    truth = ort_tensors(mnist, IMAGE)
    other = save_model(tmp_path / "other.onnx", MNIST, WEIGHTS | {"b2": WEIGHTS["b2"] + floats(0, 0, 0.5, 0)})
    theirs = ort_tensors(other, IMAGE)
    del theirs["r1"]
    folders = [tmp_path / "ours", save_plain_folder(tmp_path / "ort", theirs | {"extra": floats(1)})]

    result = report("diff", *folders, status=3)
    first = result["first"]
    assert (first["tensor"], first["node"], first["op"], first["index"] // 16) == ("c2", "conv_2", "Conv", 2)
    a, b = truth["c2"].ravel(), theirs["c2"].ravel()
    assert first["largest_error"] == pytest.approx(0.5, abs=1e-4)
    assert first["cosine"] == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), abs=1e-6)
    differing = sum(relative_error([truth[name]], [theirs[name]]) > TOLERANCE for name in theirs)
    assert (result["compared"], result["differing"]) == (8, differing)
    assert (result["only_in_first"], result["only_in_second"]) == (["r1"], ["extra"])
    assert "'c2' in run 0, from node 'conv_2' (Conv)" in cuelight("diff", *folders, status=3).stdout
    assert report("diff", *folders, "--tolerance=0.5")["first"] is None
    assert report("diff", folders[0], folders[0], "--tolerance=0")["differing"] == 0


def test_diff_refuses_what_it_cannot_compare(tmp_path):
    a, b = (save_plain_folder(tmp_path / name, {name: floats(1)}) for name in "ab")
    assert "common" in failure("diff", a, b)
    assert "absent" in failure("diff", a, tmp_path / "absent")
    for tolerance in ("-1", "nan", "inf", "x"):
        assert "--tolerance" in failure("diff", a, a, f"--tolerance={tolerance}", status=2)


ODD_NAMES = [
    "a/b",
    "a_b",
    "A_B",
    "../../../../../up",
    "..",
    'say "so", it\'s\\',
    "卷积层",
    "池化层",
    "=1+1",
    "a\nb",
]
ODD_NAMES += ["n" * 300, "n" * 299 + "m", "层" * 300]


@pytest.mark.parametrize("named", [True, False], ids=["odd_nodes", "unnamed_nodes"])
def test_odd_names_give_distinct_files_and_valid_tables(named, tmp_path):
    """Tensor i holds i + 1, so each file shows whose it is."""
    model = parse_model("(float[1] x) => (float[1] y) { y = Neg(x) }", {"one": floats(1)})
    del model.graph.node[:]
    for before, name in zip(["x", *ODD_NAMES], ODD_NAMES, strict=False):
        model.graph.node.append(onnx.helper.make_node("Add", [before, "one"], [name], name if named else ""))
    model.graph.output[0].name = ODD_NAMES[-1]
    model.graph.name = "../../../escape"
    onnx.save(model, tmp_path / "model.onnx")
    tensors, table, profile = tmp_path / "a/b/c/tensors", tmp_path / "table", tmp_path / "profile.json"
    statistics = save_configuration(
        tmp_path / "d.json", dump_path=str(table), dump_data="stats", dump_list=[{}]
    )
    options = ["--dump-dir", tensors, "--dump", statistics, "--profile", profile, "--no-fuse"]
    run(tmp_path / "model.onnx", {"x": floats(0)}, *options)

    expected = [(name, place + 1) for place, name in enumerate(ODD_NAMES)]
    lines = read_index(tensors)
    assert [(line["tensor"], np.load(line["path"]).item()) for line in lines] == expected
    assert len({line["file"].lower() for line in lines}) == len(ODD_NAMES)
    assert len(list(tmp_path.rglob("*.npy"))) == len(ODD_NAMES)
    nodes = [line["node"] for line in lines]
    assert nodes == (ODD_NAMES if named else [f"Add_{place}" for place in range(len(ODD_NAMES))])
    rows = read_statistics(table)
    escaped = [(name.replace("\n", "\\x0a"), value) for name, value in expected]
    assert [(row["tensor"].removeprefix("'"), float(row["Max"])) for row in rows] == escaped
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    events = json.loads(profile.read_bytes())["traceEvents"]
    assert set(nodes) <= {event["name"] for event in events if event["ph"] == "X"}
    assert report("diff", tensors, tensors)["compared"] == len(ODD_NAMES)
