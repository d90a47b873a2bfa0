"""The Nomad job, with real processes. `tools/dev nomad` runs this in a network namespace of its own."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from tritonclient.utils import InferenceServerException

from benchmarks.environments import CUELIGHT, ROOT
from benchmarks.processes import Process, wait_until
from builders import floats, save_scaling
from programs import cuelight
from serving import TOKEN, Caller, save_certificate

NOBODY = 65534
AGENT = """
disable_update_check = true
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
client {
  cpu_total_compute = 4000
  options = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
              "driver.allowlist" = "raw_exec" }
}"""


def nomad(*arguments):
    done = subprocess.run(["nomad", *arguments], capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else ""


def running(group):
    allocations = json.loads(nomad("job", "allocs", "-json", "cuelight") or "[]")
    return {it["ID"] for it in allocations if (it["TaskGroup"], it["ClientStatus"]) == (group, "running")}


@pytest.fixture
def folder():
    """Nomad's user cannot enter pytest's folders, nor perhaps the checkout."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in (CUELIGHT, CUELIGHT.with_name("libcuelight_grpc.so")):
            shutil.copy(file, folder)
        save_scaling(folder / "models/model.onnx", 2)
        save_certificate(folder)
        cuelight("keygen", folder / "keys")
        (folder / "tokens").write_text(TOKEN)
        (folder / "agent.hcl").write_text(AGENT)
        for path in (folder, *folder.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
        yield folder


@pytest.fixture
def job(folder):
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "env", f"TMPDIR={folder}"]
    with Process(*user, "nomad", "agent", "-dev", f"-config={folder}/agent.hcl") as agent:
        try:
            wait_until(lambda: "ready" in nomad("node", "status") or agent.child.poll() is not None)
            settings = [f"program={folder}/cuelight", f"models={folder}/models", f"secrets={folder}"]
            options = ["-detach", *(f"-var={it}" for it in settings)]
            subprocess.run(["nomad", "job", "run", *options, ROOT / "deploy/cuelight.nomad.hcl"], check=True)
            yield
        finally:
            print(nomad("job", "status", "cuelight"), nomad("alloc", "logs", "-stderr", *running("server")))
            agent.signal(signal.SIGINT)  # In this mode it ends its tasks too.
            agent.wait()


@pytest.mark.usefixtures("job")
def test_no_request_is_lost_when_each_worker_is_killed_and_replaced(folder):
    headers, answers, is_done = {"authorization": f"Bearer {TOKEN}"}, [], False

    def connect():
        address = SimpleNamespace(grpc="127.0.0.1:8001")
        return Caller(address, ssl=True, root_certificates=str(folder / "cert.pem"))

    def is_ready():
        try:
            return connect().client.is_model_ready("model", headers=headers)
        except InferenceServerException:
            return False

    def call():
        caller = connect()
        while not is_done:
            x = floats(len(answers))
            answers.append(caller.infer("model", {"x": x}, headers=headers)["y"] == 2 * x)

    def server_workers():
        notes = nomad("alloc", "logs", "-stderr", *running("server")).rpartition("the workers are ")[2]
        return set(notes.partition("\n")[0].split(", ")), "has been loaded" in notes

    # Nomad replaces nothing while a deployment is in progress.
    wait_until(lambda: '"successful"' in nomad("job", "deployments", "-json", "-latest", "cuelight"))
    wait_until(lambda: len(running("workers")) == 2 and is_ready() and len(server_workers()[0]) == 2)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(call) for _ in range(4)]
        try:
            for worker in running("workers"):
                before = server_workers()[0]
                nomad("alloc", "signal", "-s", "SIGKILL", worker)
                wait_until(lambda old=before: len((now := server_workers())[0] - old) == 1 and now[1])
                assert worker not in running("workers")
        finally:
            is_done = True
    for done in calls:
        done.result()
    print(len(answers), "requests")
    assert len(answers) > 100
    assert all(answers)
