"""The server that a benchmark was pointed at, and what it tells of its model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import httpx

from farspan.connection import Connection
from farspan.errors import FarspanError
from farspan_bench.client import series

_WINDOW_NAMES = "max_model_len", "context_length", "context_window"
_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Target:
    """The options that benchmarks of a URL share. None leaves a value to the server or a preset."""

    url: str
    out: Path
    model: str | None = None
    tokenizer: str | None = None
    window: int | None = None
    seed: int = 0
    quick: bool = False


@dataclass(frozen=True)
class Served:
    name: str
    source: str
    """The hub id or folder, where the server tells it."""
    window: int | None


@dataclass(frozen=True)
class Endpoint:
    server: Connection
    model: str
    source: str
    window: int

    def setup(self, options: Target, **chosen: Any) -> dict[str, Any]:
        """The options for a report, with the values that the server and the preset filled in."""
        told: dict[str, Any] = {"model": self.model, "window": self.window}
        told["server version"] = optional(self.server, "/version").get("version")
        told["attention"] = self.attention()
        return asdict(options) | told | chosen

    def attention(self) -> str | None:
        """The attention backend in use: stock after a failed proof. None if not farspan."""
        with suppress(*series.UNREADABLE, KeyError):
            for sample in series.samples(self.server.http):
                if sample.name == "farspan_attention_path":
                    return "{path} (start-up proof: {proof})".format_map(sample.labels)
        return None


@contextmanager
def reach(target: Target) -> Iterator[Endpoint]:
    with Connection(target.url) as server:
        served = served_model(server, target.model)
        if not (window := target.window or served.window):
            raise FarspanError(f"{server.url} does not state its model's window: give --window")
        yield Endpoint(server, served.name, target.tokenizer or served.source, window)


def served_model(server: Connection, name: str | None) -> Served:
    """A gateway need not list the model that it is asked for, or have a list."""
    if name and _has_no_list(server):
        return Served(name, name, None)
    listing = server.json("GET", "/v1/models", timeout=_SECONDS)
    try:
        cards = listing.get("data") or []
        card: Any = next((card for card in cards if name in (None, card["id"])), {"id": name})
        window = next((int(card[key]) for key in _WINDOW_NAMES if card.get(key)), None)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise FarspanError(f"{server.url}/v1/models is no list of models") from None
    if card["id"] is None:
        raise FarspanError(f"{server.url} lists no model: give --model")
    return Served(card["id"], card.get("root") or card["id"], window)


def optional(server: Connection, path: str) -> dict[str, Any]:
    """The reply of a route that only some servers have. It is empty from the others."""
    with suppress(httpx.HTTPError, ValueError):
        reply = server.http.get(path, timeout=_SECONDS).raise_for_status().json()
        return reply if isinstance(reply, dict) else {}
    return {}


def _has_no_list(server: Connection) -> bool:
    with suppress(httpx.HTTPError):
        return server.http.get("/v1/models", timeout=_SECONDS).status_code in (404, 405, 501)
    return False
