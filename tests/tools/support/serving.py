"""Calls `cuelight serve` through other people's clients."""

import http.client
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import tritonclient.grpc
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

from benchmarks.processes import wait_until
from builders import save_model

PROTOCOLS = ["json", "binary", "grpc"]
TOKEN = "0123456789abcdef"


class Caller:
    """Triton's client, for one thread."""

    def __init__(self, server, protocol="grpc", **options):
        self.module = tritonclient.grpc if protocol == "grpc" else tritonclient.http
        self.format = {} if protocol == "grpc" else {"binary_data": protocol == "binary"}
        self.client = self.module.InferenceServerClient(
            server.grpc if protocol == "grpc" else server.http, **options
        )

    def inputs(self, feed):
        inputs = []
        for name, values in feed.items():
            inputs.append(self.module.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)))
            inputs[-1].set_data_from_numpy(values, **self.format)
        return inputs

    def infer(self, model, feed, outputs=("y",), **options):
        wanted = [self.module.InferRequestedOutput(name, **self.format) for name in outputs]
        result = self.client.infer(model, self.inputs(feed), outputs=wanted, **options)
        return {name: result.as_numpy(name) for name in outputs}


def fetch(address, path, body=None, headers=None):
    """The status and the body."""
    connection = http.client.HTTPConnection(address)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def request_json(values, **parameters):
    tensor = {"name": "x", "shape": [len(values)], "datatype": "FP32", "data": values}
    return json.dumps({"inputs": [tensor], "parameters": parameters})


def metric(address, name, **labels):
    families = text_string_to_metric_families(fetch(address, "/metrics")[1])
    (value,) = (
        sample.value
        for family in families
        for sample in family.samples
        if sample.name.removesuffix("_total") == name and labels.items() <= sample.labels.items()
    )
    return value


def save_certificate(folder):
    """A certificate that is its own authority, and its key."""
    files = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


COUNTING = """(float[1] x) => (float[1] y) <bool go = {1}> {
        rounds = Cast <to = 7> (x)
        y = Loop(rounds, go, x) <body = step (int64 i, bool on, float[1] a) => (bool still, float[1] b) {
            still = Identity(on)
            b = Neg(a) }> }"""


def save_counting(path):
    """It takes as many rounds as `x` says, so a request can keep it busy."""
    return save_model(path, COUNTING)


class Traffic:
    """Calls without a pause until the `with` is left, which raises the error of any call."""

    def __init__(self, server, model, feed):
        self.answers, self._goes_on, self._pool = [], True, ThreadPoolExecutor()
        self._calls = [self._pool.submit(self._call, server, it, model, feed) for it in PROTOCOLS]

    def _call(self, server, protocol, model, feed):
        caller = Caller(server, protocol)
        while self._goes_on:
            self.answers.append(caller.infer(model, feed)["y"].tolist())

    def wait_for(self, answer):
        seen = len(self.answers) + 20
        wait_until(lambda: answer in self.answers[seen:] or any(call.done() for call in self._calls))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._goes_on = False
        self._pool.shutdown()
        for call in self._calls:
            call.result()
