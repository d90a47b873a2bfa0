"""Keys, and peers that a worker must refuse. docs/links.md has the bytes on a link."""

import contextlib
import os
import random
import socket
import ssl
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.processes import WAIT_LIMIT_SECONDS, Client, Worker, hashes, hashes_in_one_process, wait_until
from benchmarks.proxy import connect
from clusters import MB, on
from programs import cuelight, failure, report

GREETING = struct.Struct("<8sI")  # The magic, and the protocol's version.


@pytest.fixture
def keys(tmp_path, monkeypatch):
    cuelight("keygen", tmp_path / "keys")
    monkeypatch.setenv("CUELIGHT_KEYS", str(tmp_path / "keys"))
    return tmp_path / "keys"


@pytest.fixture
def worker(keys, start):
    return start(Worker("--log-level=info"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_private(folder):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {folder.name: 0o700, "ca.pem": 0o600, "cert.pem": 0o600, "key.pem": 0o600}


def test_keygen_writes_private_keys_and_overwrites_none(tmp_path):
    folder = tmp_path / "new/keys"
    cuelight("keygen", folder, umask=0)
    assert_private(folder)
    for gone in (None, "key.pem"):
        if gone:
            (folder / gone).unlink()
        before = contents(folder)
        assert "never overwritten" in failure("keygen", folder)
        assert contents(folder) == before


def test_default_keys_are_made_once_on_first_use(layers, start, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    cuelight("bench", layers, "--seconds=0.001")
    assert not (tmp_path / "config").exists()
    with ThreadPoolExecutor(3) as pool:
        workers = list(pool.map(lambda _: start(Worker()), range(3)))
    assert len(report("inspect", layers, on(*workers))["parts"]) == 3
    assert os.listdir(tmp_path / "config/cuelight") == ["keys"]
    assert_private(tmp_path / "config/cuelight/keys")


def test_keys_are_checked_at_the_start(keys, layers, tmp_path):
    assert "absent" in failure("worker", "--listen=127.0.0.1:0", "--keys", tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
    (keys / "key.pem").write_text("not a key")
    assert "key.pem" in failure("worker", "--listen=127.0.0.1:0")
    assert "key.pem" in failure("bench", layers, "--local-workers=1")


def test_another_clusters_keys_are_refused_with_the_reason(worker, layers, tmp_path, monkeypatch):
    cuelight("keygen", tmp_path / "other")
    for command in (["bench", layers, on(worker)], ["watch", worker.address]):
        message = failure(*command, "--keys", tmp_path / "other")
        assert worker.address in message
        assert "another cluster's keys" in message
    assert worker.status()["models"] == []
    monkeypatch.delenv("CUELIGHT_KEYS")  # So the client has the user's own.
    assert "another cluster's keys" in failure("bench", layers, on(worker))


def tls(keys, side=ssl.PROTOCOL_TLS_CLIENT, shows_key=True):
    context = ssl.SSLContext(side)
    context.check_hostname = False
    context.load_verify_locations(keys / "ca.pem")
    if shows_key:
        context.load_cert_chain(keys / "cert.pem", keys / "key.pem")
    return context


def dial(worker, context=None):
    link = connect(worker.address)
    link.settimeout(WAIT_LIMIT_SECONDS)
    return context.wrap_socket(link) if context else link


def read_greeting(link):
    with link.makefile("rb", buffering=0) as stream:
        return GREETING.unpack(stream.read(GREETING.size))


def greet(worker, keys, later_by=0):
    link = dial(worker, tls(keys))
    magic, version = read_greeting(link)
    link.sendall(GREETING.pack(magic, version + later_by))
    return link


def send_until_closed(link, data):
    """A worker that leaves the link open makes this time out."""
    with link, contextlib.suppress(ConnectionError, ssl.SSLError):
        link.sendall(data)
        while link.recv(4096):
            pass


def test_a_client_with_no_key_is_told_so(worker, keys):
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        read_greeting(dial(worker, tls(keys, shows_key=False)))


def test_another_protocol_version_is_refused_at_both_ends(worker, keys, layers):
    send_until_closed(greet(worker, keys, later_by=1), b"")
    wait_until(lambda: "protocol version" in worker.errors)

    with dial(worker, tls(keys)) as link:
        magic, version = read_greeting(link)

    def play_a_later_worker(listener):
        with contextlib.suppress(OSError):
            while True:
                link = tls(keys, ssl.PROTOCOL_TLS_SERVER).wrap_socket(listener.accept()[0], server_side=True)
                send_until_closed(link, GREETING.pack(magic, version + 1))

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(play_a_later_worker, listener)
        try:
            message = failure("bench", layers, f"--workers=127.0.0.1:{listener.getsockname()[1]}")
        finally:
            listener.shutdown(socket.SHUT_RDWR)
    assert f"protocol version {version + 1}, and this end version {version}" in message


def send_garbage(worker, keys):
    noise = random.Random(0)
    for _ in range(10):
        send_until_closed(dial(worker), noise.randbytes(100_000))
        send_until_closed(dial(worker, tls(keys)), noise.randbytes(100_000))
        send_until_closed(greet(worker, keys), noise.randbytes(100_000))
        send_until_closed(greet(worker, keys), struct.pack("<II", 16, 0) + b"\xff" * 128)
    return []


def announce_huge_lengths(worker, keys):
    send_until_closed(
        dial(worker), b"\x16\x03\x01\xff\xff\x01\xff\xff\xff"
    )  # A TLS record and its ClientHello.
    send_until_closed(greet(worker, keys), struct.pack("<II", 2**32 - 1, 0))
    send_until_closed(greet(worker, keys), struct.pack("<II", 1, 2**32 - 1))
    links = [greet(worker, keys) for _ in range(8)]
    for link in links:  # The largest message that is allowed, which never comes.
        link.sendall(struct.pack("<II", (256 << 20) // 8, 0))
    return links


def stay_silent(worker, keys):
    return [dial(worker) for _ in range(200)]


def stay_silent_with_keys(worker, keys):
    return [greet(worker, keys) for _ in range(200)]


@pytest.mark.parametrize(
    "misbehave", [send_garbage, announce_huge_lengths, stay_silent, stay_silent_with_keys]
)
def test_bad_peers_cost_a_worker_little_and_lock_nobody_out(worker, keys, layers, start, misbehave):
    before = worker.resident_bytes()
    for link in misbehave(worker, keys):
        start(link)
    busy = worker.cpu_seconds()
    time.sleep(0.5)
    assert worker.cpu_seconds() - busy < 0.1
    answers = start(Client(layers, [worker.address])).call(range(20))
    assert hashes(answers) == hashes_in_one_process(layers, range(20))
    assert worker.resident_bytes("VmHWM") - before < 50 * MB
