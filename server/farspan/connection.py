"""A command's connection to a running server. Each fault becomes one clear line."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpx

from farspan.errors import FarspanError

DEFAULT_URL = "http://127.0.0.1:8000"
_KEY_VARIABLES = "FARSPAN_API_KEY", "VLLM_API_KEY"
_LOOPBACK = "127.0.0.1", "localhost", "::1"


class Connection:
    """Safe to use from several threads. The key defaults to the first variable that is set."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        key_variables: tuple[str, ...] = _KEY_VARIABLES,
    ) -> None:
        key = api_key or next(filter(None, map(os.environ.get, key_variables)), None)
        self._key_variables = key_variables
        self.url = url.rstrip("/").removesuffix("/v1")
        if not self.url.startswith(("http://", "https://")):
            raise FarspanError(f"{url!r} is not a server's URL: write it as {DEFAULT_URL}")
        try:
            self.http = httpx.Client(
                base_url=self.url,
                headers={"authorization": f"Bearer {key.strip()}"} if key else None,
                timeout=httpx.Timeout(None, connect=10),  # a long prefill is silent for minutes
                trust_env=httpx.URL(self.url).host not in _LOOPBACK,  # no proxy gets local files
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise FarspanError(f"bad URL or API key for {url!r}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def json(self, method: str, path: str, **options: Any) -> Any:
        with self.call(method, path, **options) as reply:
            return json.loads(reply.read())

    @contextmanager
    def call(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """A reply that succeeded. One that the block cannot read is the server's fault too."""
        try:
            with self.http.stream(method, path, **options) as reply:
                if reply.status_code == 401:
                    remedy = f"set {' or '.join(self._key_variables)}"
                    raise FarspanError(f"{self.url} needs a valid API key: {remedy}")
                if not reply.is_success:
                    said = f"{reply.status_code} to {path}: {_complaint(reply)}"
                    raise FarspanError(f"{self.url} answered {said}")
                yield reply
        except httpx.ConnectError as error:
            remedy = "Start `farspan serve`, or give --url"
            raise FarspanError(f"cannot reach {self.url}: {error}. {remedy}") from None
        except httpx.HTTPError as error:
            raise FarspanError(f"the connection to {self.url} failed: {error}") from None
        except UnicodeEncodeError:
            raise FarspanError("the text to send is not valid UTF-8") from None
        except (ValueError, LookupError):
            raise FarspanError(f"{self.url}{path} does not answer as farspan does") from None


def _complaint(reply: httpx.Response) -> str:
    try:
        return str(json.loads(reply.read())["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return reply.reason_phrase
