"""Runs `farspan serve` on a free loopback port, for as long as a `with` block lasts."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import httpx

from farspan.errors import FarspanError

VLLM = "vllm.entrypoints.cli.main"
"""The module of vLLM's own command."""
_START_SECONDS = 900


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def pid(self) -> int:
        return self.process.pid


def free_port() -> int:
    """Below those that Linux gives to connections, which could take it while a server starts."""
    while True:
        port = 20_000 + secrets.randbelow(10_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextlib.contextmanager
def serving(
    *flags: str,
    environment: Mapping[str, str] | None = None,
    module: str = "farspan",
    log: Path | None = None,
) -> Iterator[Server]:
    """Its output goes to `log`, or to a file that ends with it."""
    port = free_port()
    with log.open("wb") if log else tempfile.NamedTemporaryFile(suffix=".log") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", module, "serve", *flags, "--port", str(port)],
            env={**os.environ, **(environment or {})},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            server = Server(f"http://127.0.0.1:{port}", process, Path(output.name))
            _wait_until_healthy(server)
            yield server
        finally:
            process.send_signal(signal.SIGINT)
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(30)
            finally:  # a second interrupt must not leave an engine behind
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _wait_until_healthy(server: Server) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if httpx.get(f"{server.url}/health", trust_env=False).is_success:
                return
        time.sleep(0.5)
    raise FarspanError(f"the server did not start:\n{server.log.read_text()[-4000:]}")
