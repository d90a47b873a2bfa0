"""Access, limits, reloading, draining, metrics, traces and workers of `cuelight serve`."""

import contextlib
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from benchmarks.environments import CUELIGHT
from benchmarks.processes import Process, Server, Worker, wait_until
from builders import floats, save_scaling
from programs import cuelight, failure
from serving import (
    TOKEN,
    Caller,
    Traffic,
    fetch,
    metric,
    request_json,
    save_certificate,
    save_counting,
)

INFER = "/v2/models/model/infer"
ENDLESS = 1e15
X = {"x": floats(1)}


@pytest.fixture
def model(tmp_path):
    return save_scaling(tmp_path / "models/model.onnx", 2)


@pytest.fixture
def tls(tmp_path):
    return save_certificate(tmp_path)


def curl_status(server, certificate, *options):
    command = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", "--cacert", certificate, *options]
    command += ["-d", request_json([1]), f"https://{server.http}{INFER}"]
    return int(subprocess.run(command, capture_output=True, check=False).stdout[-3:])


def wait_for_queue(server, length):
    wait_until(lambda: metric(server.http, "nv_inference_pending_request_count") == length)


@pytest.mark.parametrize("option", ["--listen", "--grpc-listen"])
def test_an_open_address_must_be_asked_for(model, option):
    assert "--open" in failure("serve", model, f"{option}=0.0.0.0:0")


def test_tls_with_a_token(start, model, tls, tmp_path):
    (tmp_path / "tokens").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    server = start(
        Server(model, "--tls-cert", tls[0], "--tls-key", tls[1], "--token-file", tmp_path / "tokens")
    )
    assert curl_status(server, tls[0], "-H", f"Authorization: Bearer {TOKEN}") == 200
    assert curl_status(server, tls[0], "-H", f"Authorization: Bearer {TOKEN}0") == 401
    assert curl_status(server, tls[0]) == 401
    caller = Caller(server, ssl=True, root_certificates=str(tls[0]))
    assert caller.infer("model", X, headers={"authorization": f"Bearer {TOKEN}"})["y"].tolist() == [2]
    with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        caller.infer("model", X)


def test_client_certificates(start, model, tls):
    server = start(Server(model, "--tls-cert", tls[0], "--tls-key", tls[1], "--client-ca", tls[0]))
    assert curl_status(server, tls[0], "--cert", tls[0], "--key", tls[1]) == 200
    assert curl_status(server, tls[0]) == 0
    trust = {"ssl": True, "root_certificates": str(tls[0])}
    caller = Caller(server, **trust, certificate_chain=str(tls[0]), private_key=str(tls[1]))
    assert caller.infer("model", X)["y"].tolist() == [2]
    with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
        Caller(server, **trust).infer("model", X)


def test_limits_of_a_request(start, model):
    server = start(Server(model, "--max-request=4K"))
    assert fetch(server.http, INFER, request_json([1] * 2000))[0] == 413
    assert fetch(server.http, INFER, "[" * 100 + "]" * 100)[0] == 400
    assert fetch(server.http, INFER, request_json([1]), {"X-Long": "a" * 20000})[0] == 431
    assert fetch(server.http, INFER, request_json([1]), {"Origin": "http://example.org"})[0] == 403
    with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED"):
        Caller(server).infer("model", {"x": np.ones(2000, np.float32)})
    assert fetch(server.http, INFER, request_json([1]))[0] == 200


def test_a_stalled_client_holds_up_nobody_and_is_dropped(start, model):
    server = start(Server(model))
    host, port = server.http.split(":")
    with socket.create_connection((host, int(port)), 120) as stalled:
        stalled.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: 100\r\n\r\n{{".encode())
        assert fetch(server.http, INFER, request_json([1]))[0] == 200
        assert b"200 OK" not in stalled.makefile("rb").read()


def test_a_timeout_and_a_full_queue(start, tmp_path):
    server = start(Server(save_counting(tmp_path / "model.onnx"), "--max-queue=2", "--drain-timeout=0.1"))
    assert fetch(server.http, INFER, request_json([ENDLESS], timeout=50000))[0] == 504
    with ThreadPoolExecutor(32) as pool:
        calls = [pool.submit(fetch, server.http, INFER, request_json([ENDLESS])) for _ in range(32)]
        wait_for_queue(server, 2)
        with pytest.raises(InferenceServerException, match="overloaded"):
            Caller(server).infer("model", X)
        wait_until(lambda: metric(server.http, "cuelight_requests_refused") > 24)
        server.signal(signal.SIGTERM)
        assert {call.result()[0] for call in calls} == {503}
    assert server.wait() == 0


def test_a_request_with_a_priority_passes_those_that_wait(start, tmp_path):
    server = start(Server(save_counting(tmp_path / "model.onnx"), "--timeout=1000"))
    caller = Caller(server)

    def send_endless():
        return caller.client.async_infer("model", caller.inputs({"x": floats(ENDLESS)}), lambda **_: None)

    with ThreadPoolExecutor(5) as pool:
        for _ in range(5):
            pool.submit(fetch, server.http, INFER, request_json([ENDLESS], timeout=5000000))
        wait_for_queue(server, 1)  # Four run at once.
        waiting = [send_endless() for _ in range(5)]  # Without a priority, it would never get past these.
        wait_for_queue(server, 6)
        assert caller.infer("model", X, priority=1, client_timeout=100)["y"].tolist() == [-1]
        for call in waiting:
            call.cancel()


def test_a_stream_answers_in_order_and_ends_at_a_drain(start, tmp_path):
    server = start(Server(save_counting(tmp_path / "model.onnx"), "--drain-timeout=1000"))
    caller, answers = Caller(server), []

    def send(value):
        caller.client.async_stream_infer("model", caller.inputs({"x": floats(value)}))

    def send_next(result, error):
        answers.append(error or result.as_numpy("y")[0])
        if not error:
            with contextlib.suppress(InferenceServerException):
                send(2)

    caller.client.start_stream(send_next)
    with caller.client:
        for value in (200000, 4, 6):
            send(value)
        wait_until(lambda: len(answers) > 10)
        assert [answer for answer in answers if answer != 2] == [200000, 4, 6]
        server.signal(signal.SIGTERM)
        assert server.wait() == 0


def test_runs_whose_clients_have_gone_make_way(start, tmp_path):
    caller = Caller(start(Server(save_counting(tmp_path / "model.onnx"))))
    for _ in range(4):
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            caller.infer("model", {"x": floats(ENDLESS)}, client_timeout=0.2)
    assert caller.infer("model", X, client_timeout=100)["y"].tolist() == [-1]


def test_probes_pass_a_full_server_and_carry_no_body(start, model, tmp_path):
    (tmp_path / "tokens").write_text(TOKEN)
    server = start(Server(model, "--max-connections=1", "--token-file", tmp_path / "tokens"))
    assert fetch(server.http, "/v2/health/live", "body")[0] == 401
    host, port = server.http.split(":")
    with socket.create_connection((host, int(port))):
        assert fetch(server.http, INFER, request_json([1]))[0] == 503
        assert fetch(server.http, "/v2/health/live")[0] == 200
    with grpc.insecure_channel(server.grpc) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


def test_sigterm_finishes_the_requests_in_hand(start, tmp_path):
    server = start(Server(save_counting(tmp_path / "model.onnx"), "--drain-timeout=100"))
    caller, results, slow = Caller(server), [], request_json([ENDLESS], timeout=5000000)
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(fetch, server.http, INFER, slow) for _ in range(5)]  # Four run at once.
        wait_for_queue(server, 1)
        caller.client.async_infer(
            "model", caller.inputs(X), lambda result, error: results.append(error or result)
        )
        wait_for_queue(server, 2)
        server.signal(signal.SIGTERM)
        assert {call.result()[0] for call in calls} == {504}
    assert server.wait() == 0
    wait_until(lambda: results)
    assert results[0].as_numpy("y").tolist() == [-1]


def test_a_changed_file_is_swapped_in_and_a_broken_one_is_not(start, model):
    server = start(Server(model.parent))
    with Traffic(server, "model", X) as traffic:
        traffic.wait_for([2])
        model.write_bytes(b"broken")
        wait_until(lambda: "goes on serving" in server.errors)
        assert metric(server.http, "cuelight_model_load_failed") == 1
        traffic.wait_for([2])
        save_scaling(model, 3)
        traffic.wait_for([3])
    assert metric(server.http, "nv_inference_request_success") == len(traffic.answers)
    assert metric(server.http, "cuelight_model_load_failed") == 0


def test_a_name_stays_text_in_the_metrics(start, tmp_path):
    name = 'a"} b\\'
    server = start(Server(save_scaling(tmp_path / f"{name}.onnx", 2)))
    Caller(server).infer(name, X)
    assert metric(server.http, "cuelight_request_duration_seconds_count", model=name) == 1


def test_traces_of_nans_replay_and_keep_to_their_budget(start, model, tmp_path):
    folder = tmp_path / "traces"
    server = start(Server(model, "--traces", folder, "--trace-budget=200K"))
    caller = Caller(server)
    for value in [1, np.nan] * 30:
        caller.infer("model", {"x": np.full(4000, value, np.float32)})
    wait_until(lambda: metric(server.http, "cuelight_traces_kept") == 30)
    assert 50000 < sum(trace.stat().st_size for trace in folder.iterdir()) <= 200 << 10
    for trace in folder.iterdir():
        cuelight("replay", trace)


def test_workers_come_and_go(start, model, tmp_path):
    first, second = start(Worker()), start(Worker())
    listing = tmp_path / "workers"
    listing.write_text(f"{first.address}\n{second.address}\n")
    server = start(Server(model, "--discover-file", listing, "--placement=replicate"))
    with Traffic(server, "model", X) as traffic:
        traffic.wait_for([2])
        first.kill()
        traffic.wait_for([2])
        third = start(Worker())
        listing.write_text(f"{second.address}\n{third.address}\n")
        wait_until(lambda: "has been loaded" in server.errors)
        second.kill()
        traffic.wait_for([2])
    assert {answer for (answer,) in traffic.answers} == {2}


def test_the_server_waits_for_its_first_worker(start, model, tmp_path):
    listing = tmp_path / "workers"
    listing.touch()
    command = [CUELIGHT, "serve", model, "--listen=127.0.0.1:0", "--discover-file", listing]
    server, stopped = start(Process(*command)), start(Process(*command))
    wait_until(lambda: all("waits for workers" in it.errors for it in (server, stopped)))
    stopped.signal(signal.SIGTERM)
    assert stopped.wait() == 0
    listing.write_text(start(Worker()).address)
    assert fetch(server.line().split()[-1], INFER, request_json([1]))[0] == 200


def test_a_worker_is_found_by_name_and_has_metrics(start, model):
    worker = start(Worker("--metrics-listen=127.0.0.1:0"))
    metrics = worker.line().split()[-1]
    server = start(Server(model, "--discover", worker.address.replace("127.0.0.1", "localhost")))
    assert Caller(server).infer("model", X)["y"].tolist() == [2]
    wait_until(lambda: metric(metrics, "cuelight_worker_runs") == 1)
    assert fetch(metrics, "/v2/health/ready")[0] == 200
