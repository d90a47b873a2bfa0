"""Models, observers, plans and workers on the simulated GPU, and asking for a real one that is not there."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import cuelight as package
from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from benchmarks.environments import CUELIGHT
from benchmarks.models import minilm_inputs, resnet50_inputs
from benchmarks.processes import Client, Worker
from benchmarks.tensor_files import input_arguments
from builders import floats, save_model
from clusters import on
from dumps import read_index, save_configuration
from half_models import NETWORKS, ROUND, network
from programs import SIMULATED_GPU, cuelight, failure, report, run, run_ort
from staged_models import MIXED, MIXED_INPUTS, save

RANDOM = np.random.default_rng(0)
IMAGE = {"x": RANDOM.standard_normal((1, 3, 6, 6), np.float32)}
PLACES = pytest.mark.parametrize("place", [[], ["--local-workers=2"]], ids=["here", "on workers"])
MODULE = CUELIGHT.with_name("libcuelight_cuda.so")


@pytest.fixture
def split(tmp_path):
    """The GPU has no kernel for `bend`."""
    graph = """(float[1,3,6,6] x) => (float[1,4,3,3] y) {
        [conv] c = Conv<pads=[1,1,1,1]>(x, w) [relu] r = Relu(c) [bend] b = Atan(r)
        [pool] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b) [grow] y = Exp(p) }"""
    return save_model(tmp_path / "split.onnx", graph, {"w": RANDOM.standard_normal((4, 3, 3, 3), np.float32)})


def devices_of(model, *options):
    return {
        node: step["device"]
        for step in report("inspect", model, *options)["schedule"]
        for node in step["nodes"]
    }


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("minilm", minilm_inputs(2, 19)), ("resnet50", resnet50_inputs(1))],
    ids=["minilm", "resnet50"],
)
def test_a_real_model_is_wholly_on_the_gpu_and_matches_ort(name, inputs, request, tmp_path):
    model = request.getfixturevalue(name)
    assert set(devices_of(model, SIMULATED_GPU, *input_arguments(inputs, tmp_path)).values()) == {
        "simulated:0"
    }
    assert relative_error(run(model, inputs, SIMULATED_GPU), run_ort(model, inputs)) <= TOLERANCE


@pytest.mark.parametrize("name", NETWORKS)
def test_float16_is_multiplied_as_it_is(name, tmp_path):
    model, x = network(name)
    onnx.save(model, path := tmp_path / "model.onnx")
    inputs = input_arguments({"x": x}, tmp_path)
    here, there = (report("inspect", path, *inputs, device)["schedule"] for device in (ROUND, SIMULATED_GPU))
    assert {step["device"] for step in there} == {"simulated:0"}
    assert len(there) < len(here)
    assert relative_error(run(path, {"x": x}, SIMULATED_GPU), run(path, {"x": x}, ROUND)) <= 2**-9


def test_a_float16_gemm_rounds_only_its_result(tmp_path):
    graph = (
        "(float16[1,2] a, float16[2,1] b, float16[1] c) => (float16[1,1] y) { y = Gemm<beta=2.0>(a, b, c) }"
    )
    inputs = {"a": np.float16([[-250, -250]]), "b": np.float16([[200], [200]]), "c": np.float16([60000])}
    assert run(save_model(tmp_path / "m.onnx", graph), inputs, SIMULATED_GPU)[0] == 20000


def test_a_float16_step_that_the_library_refuses_goes_to_the_cpu(tmp_path):
    graph = "(float16[70000,1,1] x) => (float16[70000,1,1] y) { [square] y = MatMul(x, x) }"
    model, x = (
        save_model(tmp_path / "m.onnx", graph),
        RANDOM.standard_normal((70000, 1, 1)).astype(np.float16),
    )
    assert devices_of(model, SIMULATED_GPU) == {"square": "cpu"}
    np.testing.assert_array_equal(run(model, {"x": x}, SIMULATED_GPU)[0], x * x)


@PLACES
def test_steps_on_the_cpu_are_announced_and_shown(split, place, tmp_path):
    on_cpu = [
        node for node, device in devices_of(split, SIMULATED_GPU, *place).items() if device != "simulated:0"
    ]
    assert on_cpu == ["bend"]
    assert "On the CPU\n  Atan: bend\n" in cuelight("inspect", split, SIMULATED_GPU, *place).stdout
    done = cuelight("run", split, *input_arguments(IMAGE, tmp_path), SIMULATED_GPU, "--repeat=3", *place)
    assert done.stderr.count("so the CPU computes them: 1 Atan") == 1
    assert relative_error(run(split, IMAGE, SIMULATED_GPU, *place), run_ort(split, IMAGE)) <= TOLERANCE


def test_a_dump_has_the_cpus_tensors_and_leaves_the_bits(split, tmp_path):
    run(split, IMAGE, "--dump-dir", tmp_path / "cpu")
    observed = run(split, IMAGE, "--dump-dir", tmp_path / "gpu", SIMULATED_GPU)
    assert same_bits(observed, run(split, IMAGE, SIMULATED_GPU))
    here, there = (
        {line["tensor"]: np.load(line["path"]) for line in read_index(tmp_path / name)}
        for name in ("cpu", "gpu")
    )
    assert there.keys() == here.keys() >= set("crbpy")
    assert relative_error([there[name] for name in here], list(here.values())) <= TOLERANCE


@pytest.mark.parametrize("check", ["--check-overflow", "--check-overflow=fast"])
@pytest.mark.parametrize(
    ("dtype", "text", "large"), [(np.float32, "float", 100), (np.float16, "float16", 12)]
)
def test_an_overflow_is_blamed_on_its_node(tmp_path, check, dtype, text, large):
    model = save_model(
        tmp_path / "m.onnx", f"({text}[3] x) => ({text}[3] y) {{ [grow] e = Exp(x) [cut] y = Sub(e, e) }}"
    )

    def overflow(x, status):
        inputs = input_arguments({"x": np.array([0, 1, x], dtype)}, tmp_path)
        return report("run", model, *inputs, check, SIMULATED_GPU, status=status)["overflow"]

    assert overflow(2, 0) is None
    assert overflow(large, 3).items() >= {"node": "grow", "index": 2}.items()


def test_a_profile_has_each_step_and_a_trace_replays(split, tmp_path):
    run(split, IMAGE, SIMULATED_GPU, "--profile", tmp_path / "profile.json", "--record", tmp_path / "trace")
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    assert {"conv", "bend", "pool", "grow"} <= {
        event["name"] for event in events if event.get("cat") == "step"
    }
    assert report("replay", tmp_path / "trace", SIMULATED_GPU)["same"] == 1


def test_a_bad_index_fails_as_on_the_cpu_and_is_dumped(tmp_path):
    graph = "(int64[3] ids) => (float[3] y) { [look] g = Gather(table, ids) [flip] y = Neg(g) }"
    model = save_model(tmp_path / "m.onnx", graph, {"table": floats(1, 2)})
    inputs = input_arguments({"ids": np.array([1, 2**40, 5])}, tmp_path)
    assert failure("run", model, *inputs, SIMULATED_GPU) == failure("run", model, *inputs).replace(
        "cpu", "simulated:0"
    )
    configuration = save_configuration(
        tmp_path / "acl.json", dump_path=str(tmp_path / "dump"), dump_scene="lite_exception"
    )
    cuelight("run", model, *inputs, SIMULATED_GPU, "--dump", configuration, status=1)
    assert json.loads(next(tmp_path.rglob("exception.json")).read_text())["node"] == "look"


def test_stages_run_there(tmp_path):
    model = save(tmp_path, MIXED)
    np.testing.assert_allclose(
        run(model, MIXED_INPUTS, SIMULATED_GPU)[0], run_ort(model, MIXED_INPUTS)[0], atol=1e-5
    )


@PLACES
def test_nodes_between_stages_are_announced_and_shown(place, tmp_path):
    graph = "(float[3] x) => (int64[1,n] y) { [flip] a = Neg(x) [find] b = NonZero(a) [last] y = Neg(b) }"
    model, inputs = save_model(tmp_path / "m.onnx", graph), input_arguments({"x": floats(1, 0, 2)}, tmp_path)
    done = cuelight("run", model, *inputs, SIMULATED_GPU, "--dump-dir", tmp_path / "dump", *place)
    assert done.stderr.count("simulated:0 leaves the nodes between stages to the CPU: 1 NonZero") == 1
    devices = {line["node"]: line["device"].split("/")[-1] for line in read_index(tmp_path / "dump")}
    assert devices == {"flip": "simulated:0", "find": "cpu", "last": "simulated:0"}
    assert "On the CPU\n  NonZero: find, between" in cuelight("inspect", model, SIMULATED_GPU, *place).stdout
    assert report("inspect", model, *place)["between_stages"] == [{"node": "find", "op": "NonZero"}]


@pytest.mark.parametrize("is_spelt_out", [False, True])
def test_long_attention_holds_only_some_scores_at_once(is_spelt_out, tmp_path):
    """All of them would take 160 MB."""
    spelt_out = (
        "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) a = Add(s, mask) p = Softmax(a) y = MatMul(p, k)"
    )
    nodes = spelt_out if is_spelt_out else "y = Attention<is_causal=1>(q, k, k, mask)"
    shapes = {"q": (1, 4, 3001, 3), "k": (1, 4 if is_spelt_out else 2, 3333, 3), "mask": (3001, 1)}
    ports = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    model = save_model(tmp_path / "m.onnx", f"({ports}) => (float[1,4,3001,3] y) {{ {nodes} }}", opset=23)
    inputs = {name: RANDOM.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    inputs["mask"][[5, 1500, 3000]] = np.nan  # It shows which row of the mask each query reads.
    assert set(devices_of(model, SIMULATED_GPU).values()) == {"simulated:0"}
    (ours,), (right,) = run(model, inputs, SIMULATED_GPU, "--memory-cap=80M"), run(model, inputs)
    np.testing.assert_allclose(ours, right, atol=1e-5)
    assert np.isnan(ours).sum() == 4 * 3 * 3


def test_a_plan_that_was_made_for_a_gpu_uses_the_cpus_cores(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[512,512] x) => (float[512,512] y) { y = Softmax(x) }")
    cuelight("compile", model, "-o", tmp_path / "plan", SIMULATED_GPU, "--threads=2")
    assert [step["cores"] for step in report("inspect", tmp_path / "plan", "--threads=2")["schedule"]] == [2]


@pytest.mark.parametrize("options", [{}, {"local_workers": 1}], ids=["here", "on a worker"])
def test_a_state_tensor_there_is_read_and_observed(tmp_path, options):
    graph = """(float[1] x, float[n] past) => (float[m] present, float y) {
        present = Concat<axis=0>(past, x) y = ReduceSum<keepdims=0>(present) }"""
    states = {"past": ("present", np.zeros(0, np.float32))}
    session = package.InferenceSession(
        save_model(tmp_path / "m.onnx", graph), device="simulated:0", states=states, **options
    )
    assert [session.run(None, {"x": floats(x)})[0] for x in (1, 2, 3)] == [1, 3, 6]
    assert session.states["past"].read().tolist() == [1, 2, 3]
    assert session.run(None, {"x": floats(4)})[0] == 10
    with session.check_overflow():
        assert session.run(None, {"x": floats(5)})[0] == 15
    assert session.run(None, {"x": floats(6)})[0] == 21


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda:0x", "../cuda", "gpu", "cpu:0"])
def test_other_names_are_no_devices(split, name):
    assert "there are 'cpu' and 'cuda:N'" in failure("inspect", split, f"--device={name}")


def test_inspect_shows_what_a_workers_gpu_leaves_to_its_cpu(split, start):
    assert "On the CPU\n  Atan: bend\n" in cuelight("inspect", split, on(start(Worker(SIMULATED_GPU)))).stdout


def test_the_client_of_a_worker_is_warned_once_of_steps_on_its_cpu(split, start, tmp_path):
    worker = start(Worker(SIMULATED_GPU))
    errors = cuelight("run", split, *input_arguments(IMAGE, tmp_path), "--repeat=3", on(worker)).stderr
    assert errors.count("the CPU computes them") == 1
    assert f"worker {worker.address}: simulated:0 has no kernel for these steps" in errors


def test_a_dump_names_each_nodes_own_device(split, layers, start, tmp_path):
    def devices(name, model, inputs, *options):
        run(model, inputs, "--dump-dir", tmp_path / name, *options)
        return {line["node"]: line["device"] for line in read_index(tmp_path / name)}

    here = devices("here", split, IMAGE, SIMULATED_GPU)
    assert here == dict.fromkeys(["conv", "relu", "pool", "grow"], "simulated:0") | {"bend": "cpu"}
    first, second = start(Worker()), start(Worker(SIMULATED_GPU))
    there = devices("there", layers, {"x": np.ones((1, 64), np.float32)}, on(first, second))
    assert (there["layer0"], there["layer11"]) == (f"{first.address}/cpu", f"{second.address}/simulated:0")


@pytest.mark.parametrize("placement", ["split", "replicate"])
def test_a_worker_whose_gpu_is_of_no_more_use_leaves(layers, start, placement, monkeypatch):
    sound = start(Worker(SIMULATED_GPU))
    monkeypatch.setenv("CUELIGHT_SIMULATED_LIFE", "30")
    doomed = start(Worker(SIMULATED_GPU))
    client = start(Client(layers, [doomed.address, sound.address], placement, in_flight=1))
    client.ask(range(40))
    failed = [line for line in (client.line() for _ in range(40)) if " failed: " in line]
    # The run that met the fault, and those that it began before it knew that a restart is no help.
    assert 1 <= len(failed) <= 3, failed
    assert "as the test asked" in failed[0] or "failed or was restarted" in failed[0]
    assert doomed.wait() == 1
    assert "cuelight: device simulated:0 could not be restarted: " in doomed.errors
    client.close_input()
    client.wait()
    assert (
        f"goes on without worker {doomed.address}: device simulated:0 could not be restarted" in client.errors
    )


def test_a_device_is_not_passed_over_for_a_workers_own(split, worker):
    assert "each other worker has its own" in failure("inspect", split, SIMULATED_GPU, on(worker))


def test_a_missing_module_or_library_is_named(split, tmp_path):
    def message():
        return cuelight(
            "inspect", split, "--device=cuda", status=1, env=os.environ | {"CUELIGHT_MODULES": str(tmp_path)}
        ).stderr

    assert f"there is no {MODULE.name} in '{tmp_path}'" in message()
    (tmp_path / MODULE.name).write_bytes(
        CUELIGHT.with_name("libcuelight_simulated.so").read_bytes().replace(b"libc.so.6", b"libX.so.6")
    )
    assert "libX.so.6: cannot open shared object file" in message()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA toolkit")
def test_the_cuda_module_loads_and_says_that_a_driver_or_gpu_is_missing(split):
    message = failure("inspect", split, "--device=cuda:99")
    assert any(cause in message for cause in ("NVIDIA driver", "the GPUs here are numbered")), message
