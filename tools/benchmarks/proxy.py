"""Stands in for the network in front of a worker on this machine."""

import contextlib
import socket
import threading
import time
from typing import Self


def connect(address: str) -> socket.socket:
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)))


class Proxy:
    """Forwards connections to `target`, and counts their bytes in both directions together."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self._is_forwarding = threading.Event()
        self._is_forwarding.set()
        self._lock = threading.Lock()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.forwarded_bytes = 0
        self.bytes_per_second: float | None = None  # Of each connection, each way.
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for end in self._sockets:
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)
        self.mend()

    def cut(self) -> None:
        """Nothing passes any more, not even the news that one side has closed."""
        self._is_forwarding.clear()

    def mend(self) -> None:
        self._is_forwarding.set()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self._sockets.append(near)
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        self._is_forwarding.wait()
        with contextlib.suppress(OSError), near, connect(self._target) as far:
            self._sockets.append(far)
            back = threading.Thread(target=self._forward, args=(far, near), daemon=True)
            back.start()
            self._forward(near, far)
            back.join()

    def _forward(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 14 if self.bytes_per_second else 1 << 18):
                self._is_forwarding.wait()
                with self._lock:
                    self.forwarded_bytes += len(data)
                sink.sendall(data)
                if rate := self.bytes_per_second:
                    time.sleep(len(data) / rate)
        self._is_forwarding.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
