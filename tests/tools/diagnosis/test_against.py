"""A trace's runs on another model, on other options, on ONNX Runtime, on workers and at their pace."""

import shutil
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import cuelight as package
from benchmarks import models
from benchmarks.real_files import converted_minilm
from builders import floats, save_model, save_scaling
from programs import failure, report
from recordings import record

FEEDS = [models.minilm_inputs(1, length) for length in (9, 24)]
SUMS = (
    "(float[2] x, float[2] past) => (float[2] y, float[2] now) { [add] now = Add(x, past) y = Mul(now, w) }"
)


@pytest.mark.parametrize("recorded", ["float32", "int8"])
def test_a_fault_in_one_layer_of_a_quantised_minilm_is_named(minilm, tmp_path, recorded):
    quantised = converted_minilm("int8-dynamic")
    model = onnx.load(quantised)
    layer = "layer.3/intermediate/dense/MatMul"
    (product,) = (it for it in model.graph.node if it.op_type == "MatMulInteger" and layer in it.name)
    (weight,) = (it for it in model.graph.initializer if it.name == product.input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight)[::-1], weight.name))
    onnx.save(model, tmp_path / "faulty.onnx")
    trace = record(shutil.copy(minilm if recorded == "float32" else quantised, tmp_path / "m.onnx"), FEEDS)

    found = report("replay", trace, "--against", tmp_path / "faulty.onnx", status=3)
    assert (found["runs"], found["differing"], found["not_as_recorded"]) == (2, 2, 0)
    assert layer in found["largest_jump"]["node"]
    assert (layer in found["first"]["node"]) == (recorded == "int8")
    assert found["time_ratio"] > 0


def test_how_far_outputs_moved(tmp_path):
    trace = record(save_scaling(tmp_path / "m.onnx", 2), [{"x": floats(0)}, {"x": floats(3, 4)}])
    other = save_scaling(tmp_path / "other.onnx", 2.5, "renamed")
    found = report("replay", trace, "--against", other, status=3)
    (output,) = found["outputs"]
    assert (found["differing"], output["run"], output["largest_error"], output["index"]) == (1, 1, 2, 1)
    assert output["distance"] == pytest.approx(0.2)
    assert report("replay", trace, "--against", other, "--tolerance=0.3")["differing"] == 0
    assert report("replay", trace, "--against", trace, "--local-workers=1")["differing"] == 0


def test_another_model_that_fails_or_needs_more(tmp_path):
    trace = record(save_scaling(tmp_path / "m.onnx", 2), [{"x": floats(1)}])
    fixed = save_model(tmp_path / "fixed.onnx", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert "only the other" in report("replay", trace, "--against", fixed, status=3)["failed"]["detail"]
    wider = save_model(tmp_path / "wider.onnx", "(float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }")
    assert "'z'" in failure("replay", trace, "--against", wider)


def test_other_options_and_a_float16_export(tmp_path):
    graph = "(float[1] x) => (float[1] y) { [square] s = Mul(x, x) y = Sqrt(s) }"
    half = save_model(tmp_path / "half.onnx", graph.replace("float", "float16"))
    trace = record(save_model(tmp_path / "m.onnx", graph), [{"x": floats(300)}])
    assert report("replay", trace, "--against", half)["differing"] == 0
    found = report("replay", trace, "--against", half, "--round-each-node", status=3)
    assert found["first"]["node"] == "square"
    assert (
        package.Trace(record(half, [{"x": np.float16([300])}])).compare(round_each_node=True).differing == 1
    )


def test_onnx_runtime_as_the_other_side(minilm, tmp_path):
    trace = package.Trace(record(shutil.copy(minilm, tmp_path / "m.onnx"), FEEDS))
    assert trace.compare(runtime=onnxruntime).differing == 0
    found = trace.compare(converted_minilm("int8-dynamic"), runtime=onnxruntime)
    assert found.differing == 2
    assert "embeddings" in found.first.node
    with pytest.raises(package.InvalidError, match="cuelight itself"):
        trace.compare(runtime=package)


@pytest.fixture
def conversations(tmp_path):
    """Two that take turns, of which one is reset."""
    model = save_model(tmp_path / "sums.onnx", SUMS, {"w": np.float32(1)})
    session = package.InferenceSession(model, states={"past": ("now", floats(0, 0))})
    sets = [session.make_states() for _ in range(2)]
    with session.record(tmp_path / "sums.trace"):
        for step in range(20):
            session.run(None, {"x": floats(1, step % 2)}, states=sets[step % 2])
            if step == 7:
                sets[1].reset()
    return tmp_path / "sums.trace"


def test_the_other_side_keeps_its_own_states(conversations, tmp_path):
    drifting = SUMS.replace("Add(x, past)", "Sum(x, past, past)")
    other = save_model(tmp_path / "other.onnx", drifting, {"w": np.float32(1)})
    worst = [
        it["largest_error"] for it in report("replay", conversations, "--against", other, status=3)["outputs"]
    ]
    assert worst == [2**10 - 1 - 10] * 2  # One step from the recorded states would err by 9.


@pytest.mark.parametrize("pace", [[], ["--pace=100"]])
def test_states_follow_their_conversations_on_workers(conversations, pace):
    assert report("replay", conversations, "--local-workers=2", "--placement=replicate", *pace)["same"] == 20


@pytest.mark.parametrize("placement", ["split", "replicate", "shard"])
def test_a_clusters_trace_replays_on_workers_with_the_same_bits(minilm, tmp_path, placement):
    trace = record(shutil.copy(minilm, tmp_path / "m.onnx"), FEEDS, local_workers=2)
    assert report("replay", trace, "--local-workers=3", f"--placement={placement}")["same"] == 2


def test_the_recorded_pace_and_overlap(tmp_path):
    graph = "(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }"
    model = save_model(tmp_path / "m.onnx", graph, {"w": np.ones((512, 512), np.float32)})
    session, feed = package.InferenceSession(model), {"x": np.ones((512, 512), np.float32)}
    with session.record(tmp_path / "m.trace"):
        session.run(None, feed)
        time.sleep(1)
        for future in [session.submit(None, feed) for _ in range(16)]:
            future.result()
    trace, began = package.Trace(tmp_path / "m.trace"), time.monotonic()
    replays = trace.replay_all(pace=2)
    assert time.monotonic() - began >= 0.5
    assert (replays.same, len(replays.seconds)) == (17, 17)
    assert trace.replay_all(pace=1e6).most_in_flight > 1
    assert trace.replay_all(local_workers=1).most_in_flight == 1


def test_failures_must_be_the_same_and_a_changed_run_is_left_out(tmp_path):
    graph = "(int64[1] x) => (float[1] y) { y = Gather(w, x) }"
    model = save_model(tmp_path / "m.onnx", graph, {"w": floats(1)})
    marked = np.array([0x0123456789ABCDEF])
    trace = record(model, [{"x": marked}, {"x": np.array([5])}])
    assert report("replay", trace, "--against", model)["differing"] == 0
    other = save_scaling(tmp_path / "other.onnx", 2)
    assert "another way" in report("replay", trace, "--against", other, status=3)["failed"]["detail"]
    assert "changed no bit" in failure("replay", trace, "--precision=bf16")
    trace.write_bytes(trace.read_bytes().replace(marked.tobytes(), bytes(8)))
    assert report("replay", trace, "--against", model, status=3)["runs"] == 1
