"""What Triton's clients and curl get from `cuelight serve`."""

import json
import queue
import subprocess

import grpc
import numpy as np
import pytest
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import cuelight as package
from benchmarks import models
from benchmarks.processes import Server
from benchmarks.real_files import converted_minilm
from builders import floats, save_model, save_scaling
from programs import cuelight, failure, run_ort
from serving import COUNTING, PROTOCOLS, Caller, fetch, request_json

TYPES = {
    "bool": np.bool_,
    "double": np.float64,
    "float": np.float32,
    **{name: np.dtype(name).type for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
}
ACCUMULATE = (
    "(float[2] x, float[2] past) => (float[2] y, float[2] now) { y = Add(x, past) now = Identity(y) }"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name in [*TYPES, "float16"]:
        save_model(folder / f"{name}.onnx", f"({name}[n, m] x) => ({name}[m, n] y) {{ y = Transpose(x) }}")
    save_model(folder / "twice.onnx", "(string[n] x) => (string[n] y) { y = StringConcat(x, x) }", opset=20)
    save_model(folder / "sum.onnx", ACCUMULATE)
    cuelight("compile", save_scaling(folder.parent / "triple.onnx", 3), "-o", folder / "triple.plan")
    with Server(folder, "--state=past=now") as server:
        yield server


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_type_keeps_its_extremes(server, protocol):
    caller = Caller(server, protocol)
    for name, kind in (TYPES | ({} if protocol == "json" else {"float16": np.float16})).items():
        if kind is np.bool_:
            values = [True, False, True]
        elif np.issubdtype(kind, np.integer):
            values = [np.iinfo(kind).min, np.iinfo(kind).max, 1]
        else:
            values = [np.finfo(kind).smallest_subnormal, np.finfo(kind).max, 0.1]
        x = np.array([values, values[::-1]], kind)
        np.testing.assert_array_equal(caller.infer(name, {"x": x})["y"], x.T, strict=True)
    assert caller.infer("float", {"x": np.zeros((0, 3), np.float32)})["y"].shape == (3, 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_strings(server, protocol):
    texts = ["", 'a "b"\n\\', "naïve 日本 🙂"]
    y = Caller(server, protocol).infer("twice", {"x": np.array([it.encode() for it in texts], object)})["y"]
    assert [it if isinstance(it, str) else it.decode() for it in y] == [it * 2 for it in texts]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_published_float_and_int8_models(start, minilm, protocol):
    feed = models.minilm_inputs(2, 12)
    for model in (converted_minilm("int8-dynamic"), minilm):
        caller = Caller(start(Server(model)), protocol)
        (answer,) = caller.infer(model.stem, feed, ["last_hidden_state"]).values()
        np.testing.assert_array_equal(answer, package.InferenceSession(model).run(None, feed)[0])
    np.testing.assert_allclose(answer, run_ort(minilm, feed)[0], atol=1e-4)


@pytest.mark.parametrize("protocol", ["json", "grpc"])
def test_health_metadata_configuration_statistics_and_index(server, protocol):
    caller, as_json = Caller(server, protocol), {"as_json": True} if protocol == "grpc" else {}
    client = caller.client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("triple", "1")
    assert not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata(**as_json)["extensions"]
    (port,) = client.get_model_metadata("triple", **as_json)["inputs"]
    assert (port["name"], port["datatype"], list(map(int, port["shape"]))) == ("x", "FP32", [-1])
    config = client.get_model_config("triple", **as_json)
    assert config.get("config", config)["output"][0]["data_type"] == "TYPE_FP32"
    index = client.get_model_repository_index(**as_json)
    assert {"name": "triple", "version": "1", "state": "READY"}.items() <= next(
        it for it in (index["models"] if as_json else index) if it["name"] == "triple"
    ).items()

    def successes():
        (model,) = client.get_inference_statistics("triple", **as_json)["model_stats"]
        return int(model["inference_stats"]["success"].get("count", 0))

    before = successes()
    assert caller.infer("triple", {"x": floats(2)})["y"].tolist() == [6]
    assert successes() == before + 1
    with pytest.raises(InferenceServerException, match="--allow-loading"):
        client.unload_model("triple")


def test_curl_with_its_default_content_type(server):
    command = ["curl", "-sf", "--noproxy", "*", f"{server.http}/v2/models/triple/infer"]
    printed = subprocess.check_output([*command, "-d", request_json([1, 2.5])])
    assert json.loads(printed)["outputs"][0]["data"] == [3, 7.5]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(server, algorithm):
    options = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    assert Caller(server, "binary").infer("triple", {"x": floats(2)}, **options)["y"].tolist() == [6]


def test_classification(server):
    caller = Caller(server, "binary")
    wanted = [tritonclient.http.InferRequestedOutput("y", class_count=2)]
    result = caller.client.infer("triple", caller.inputs({"x": floats(1, 3, 2)}), outputs=wanted)
    assert result.as_numpy("y").tolist() == [b"9.000000:1", b"6.000000:2"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_bad_request_names_its_fault(server, protocol):
    caller = Caller(server, protocol)
    for model, feed, outputs, words in [
        ("absent", {"x": floats(1)}, ["y"], "no model 'absent'"),
        ("triple", {"z": floats(1)}, ["y"], "'z'"),
        ("triple", {"x": np.ones(1, np.int32)}, ["y"], "(?i)int32"),
        ("triple", {"x": floats(1)}, ["w"], "'w'"),
        ("sum", {"x": floats(1, 2)}, ["y"], "sequence_id"),
    ]:
        with pytest.raises(InferenceServerException, match=words):
            caller.infer(model, feed, outputs)


@pytest.mark.parametrize(
    ("model", "datatype", "data"),
    [
        ("int8", "INT8", [128, 0]),
        ("uint8", "UINT8", [-1, 0]),
        ("int32", "INT32", [1.5, 0]),
        ("float", "FP32", ["1", 0]),
        ("float", "FP32", [1]),
        ("float", "FP32", [1, 2, 3]),
    ],
)
def test_data_that_does_not_fit_is_refused(server, model, datatype, data):
    body = json.dumps({"inputs": [{"name": "x", "shape": [1, 2], "datatype": datatype, "data": data}]})
    status, text = fetch(server.http, f"/v2/models/{model}/infer", body)
    assert status == 400
    assert "'x'" in json.loads(text)["error"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_sequences_keep_their_own_states(server, protocol):
    caller = Caller(server, protocol)

    def add(sequence, value, **flags):
        return caller.infer("sum", {"x": floats(value, 0)}, sequence_id=sequence, **flags)["y"][0]

    assert [add(7, 1, sequence_start=True), add("seven", 10, sequence_start=True)] == [1, 10]
    assert [add(7, 2), add("seven", 20), add(7, 4, sequence_end=True)] == [3, 30, 7]
    with pytest.raises(InferenceServerException, match="sequence 7 is not open"):
        add(7, 1)


def test_a_grpc_stream_keeps_a_sequence_in_order(server):
    caller, results = Caller(server), queue.SimpleQueue()
    caller.client.start_stream(lambda result, error: results.put(error or result.as_numpy("y")[0]))
    for step in range(50):
        inputs = caller.inputs({"x": floats(step, 0)})
        caller.client.async_stream_infer("sum", inputs, sequence_id=9, sequence_start=step == 0)
    caller.client.stop_stream()
    assert [results.get_nowait() for _ in range(50)] == np.arange(50).cumsum().tolist()


def test_a_triton_repository(start, tmp_path):
    for version in (1, 2, 10):
        save_scaling(tmp_path / f"scale/{version}/model.onnx", version)
    config = """name: "scale" platform: "onnxruntime_onnx" version_policy { latest { num_versions: 2 } }
        input [{ name: "x" data_type: TYPE_FP32 dims: [2] }] instance_group [{ count: 2 kind: KIND_CPU }]"""
    (tmp_path / "scale/config.pbtxt").write_text(config, "utf-8-sig", newline="\r\n")
    caller, feed = Caller(start(Server(tmp_path, "--allow-loading"))), {"x": floats(1, 2)}
    assert caller.infer("scale", feed)["y"].tolist() == [10, 20]
    assert caller.infer("scale", feed, model_version="2")["y"].tolist() == [2, 4]
    assert not caller.client.is_model_ready("scale", "1")
    caller.client.unload_model("scale")
    assert not caller.client.is_model_ready("scale")
    caller.client.load_model("scale")
    with pytest.raises(InferenceServerException, match="'x'"):
        caller.infer("scale", {"x": floats(1, 2, 3)})
    with pytest.raises(InferenceServerException, match="no model"):
        caller.client.load_model("../scale")


def serve_with_config(start, folder, graph, config):
    (folder / "model/1").mkdir(parents=True)
    save_model(folder / "model/1/model.onnx", graph)
    (folder / "model/config.pbtxt").write_text(config)
    return start(Server(folder))


def test_max_batch_size_and_reshape(start, tmp_path):
    config = """max_batch_size: 2
        input [{ name: "x" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }]
        output [{ name: "y" data_type: TYPE_FP32 dims: [1, 1] reshape { shape: [] } }]"""
    caller = Caller(serve_with_config(start, tmp_path, "(float[n] x) => (float[n] y) { y = Neg(x) }", config))
    assert caller.client.get_model_metadata("model").inputs[0].shape == [-1, 1]
    assert caller.infer("model", {"x": floats(1, 2)[:, None]})["y"].tolist() == [[[-1]], [[-2]]]
    for refused in (floats(1, 2, 3)[:, None], floats(1, 2)):
        with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT"):
            caller.infer("model", {"x": refused})


def test_lists_in_ignored_settings_and_a_timeout_for_the_queue(start, tmp_path):
    config = """instance_group [{ gpus: [] rate_limiter { resources [{ name: "r" count: 1 }] } }]
        model_warmup [{ inputs [{ key: "x" value { dims: [1] zero_data: true } }] }]
        dynamic_batching { default_queue_policy { default_timeout_microseconds: 1000 } }"""
    caller = Caller(serve_with_config(start, tmp_path, COUNTING, config))
    assert caller.infer("model", {"x": floats(100000)})["y"].tolist() == [100000]
    assert caller.client.get_model_config("model").config.max_batch_size == 0


def test_a_state_may_be_listed_as_an_output(start, tmp_path):
    config = """output [{ name: "y" }, { name: "now" }]
        sequence_batching { state { input_name: "past" output_name: "now" data_type: TYPE_FP32 dims: 2 } }"""
    caller = Caller(serve_with_config(start, tmp_path, ACCUMULATE, config))
    assert caller.infer("model", {"x": floats(1, 2)}, sequence_id=1, sequence_start=True)["y"][1] == 2


def test_a_state_whose_batch_is_its_second_axis(start, tmp_path):
    graph = "(float[n, 4] x, float[2, n, 4] h) => (float[2, n, 4] y, float[2, n, 4] g) "
    model = save_model(tmp_path / "model.onnx", graph + "{ y = Add(x, h) g = Identity(y) }")
    caller, feed = Caller(start(Server(model, "--state=h=g"))), {"x": np.ones((1, 4), np.float32)}
    assert caller.infer("model", feed, sequence_id=1, sequence_start=True)["y"].shape == (2, 1, 4)


@pytest.mark.parametrize("protocol", ["json", "grpc"])
def test_there_is_no_shared_memory_to_clear(server, protocol):
    client = Caller(server, protocol).client
    client.unregister_system_shared_memory()
    client.unregister_cuda_shared_memory()
    status = client.get_system_shared_memory_status()
    assert len(status.regions if protocol == "grpc" else status) == 0


def test_typed_contents_and_their_limit(server):
    def send(count):
        request = service_pb2.ModelInferRequest(model_name="twice")
        request.inputs.add(name="x", datatype="BYTES", shape=[count]).contents.bytes_contents[:] = [
            b"a"
        ] * count
        with grpc.insecure_channel(server.grpc) as channel:
            return service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)

    assert send(1).raw_output_contents == [b"\2\0\0\0aa"]
    with pytest.raises(grpc.RpcError, match="raw contents"):
        send(300000)


def test_control_inputs_describe_the_sequence(start, tmp_path):
    graph = """(float[1] x, float[1] first, int32[1] last, uint64[1] id) => (float[4] y) {
        b = Cast <to = 1> (last)  c = Cast <to = 1> (id)  y = Concat <axis = 0> (x, first, b, c) }"""
    config = """sequence_batching { control_input [
        { name: "first" control [{ kind: CONTROL_SEQUENCE_START fp32_false_true: [-1, 5] }] },
        { name: "last" control [{ kind: CONTROL_SEQUENCE_END int32_false_true: [0, 1] }] },
        { name: "id" control [{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 }] }] }"""
    caller = Caller(serve_with_config(start, tmp_path, graph, config))
    answers = [
        caller.infer("model", {"x": floats(3)}, sequence_id=7, **flags)["y"].tolist()
        for flags in ({"sequence_start": True}, {}, {"sequence_end": True})
    ]
    assert answers == [[3, 5, 0, 7], [3, -1, 0, 7], [3, -1, 1, 7]]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('ensemble_scheduling { step [{ input_map [{ key: "a" value: "b" }] }] }', "ensemble_scheduling"),
        ('backend: "python"', "python"),
        ("max_bach_size: 4", "max_bach_size"),
        ('name: "other"', "other"),
    ],
)
def test_a_setting_that_is_not_honoured_is_an_error(tmp_path, config, words):
    save_scaling(tmp_path / "scale/1/model.onnx", 2)
    (tmp_path / "scale/config.pbtxt").write_text(config)
    assert words in failure("serve", tmp_path, "--listen=127.0.0.1:0")
