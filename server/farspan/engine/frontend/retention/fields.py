"""Reads the cache fields of all three protocols into one `CacheOptions`."""

from collections.abc import Iterator, Mapping
from typing import Any

from farspan.engine.frontend.retention.breakpoints import Breakpoint, CacheOptions
from farspan.errors import RequestError

_HOUR = 3600
_CACHE_CONTROL = {"5m": 300, "1h": _HOUR}
_OPTIONS = {"30m": 1800, "12h": 12 * _HOUR}
_RETENTION = {"in_memory": 600, "in-memory": 600, "24h": 24 * _HOUR}
_MOST_BREAKPOINTS = 4
_LONGEST_KEY = 64


def read_cache_options(body: dict[str, Any], anthropic: bool) -> CacheOptions | None:
    options = _object(body, "prompt_cache_options")
    mode = _choice("prompt_cache_options.mode", options, "mode", {"implicit": 1, "explicit": 0}, 1)
    ttl = _choice("prompt_cache_options.ttl", options, "ttl", _OPTIONS, _OPTIONS["30m"])
    if not isinstance(options.get("prewarm"), bool | None):
        raise RequestError("prompt_cache_options.prewarm must be true or false")

    points, explicit = [], False
    for block in _blocks(body):
        if block.get("cache_control") is not None:
            points.append(Breakpoint(_cache_control(block), _last_text(block)))
        if block.get("prompt_cache_breakpoint") is not None:
            mark, explicit = _object(block, "prompt_cache_breakpoint"), True
            seconds = _choice("prompt_cache_breakpoint.ttl", mark, "ttl", _OPTIONS, ttl)
            points.append(Breakpoint(seconds, _last_text(block)))
    whole = [_choice("prompt_cache_retention", body, "prompt_cache_retention", _RETENTION, 0)]
    if body.get("cache_control") is not None:
        whole.append(_cache_control(body))
    if mode and (explicit or body.get("prompt_cache_options") is not None):
        whole.append(ttl)
    if max(whole):
        points.append(Breakpoint(max(whole)))

    prewarm = options.get("prewarm") or (anthropic and body.get("max_tokens") == 0)
    if not points and not prewarm:
        return None
    key = body.get("prompt_cache_key")
    return CacheOptions(
        tuple(points[-_MOST_BREAKPOINTS:]),
        key[:_LONGEST_KEY] if isinstance(key, str) else None,
        ("length" if anthropic else "stop") if prewarm else None,
    )


def _blocks(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """All that may carry a mark, in the prompt's order. Schemas and arguments are not entered."""
    yield from _objects(body.get("tools"))
    for name in ("system", "messages", "input"):
        yield from _nested(body.get(name))


def _nested(items: Any) -> Iterator[dict[str, Any]]:
    for item in _objects(items):
        if isinstance(parts := item.get("content") or item.get("output"), list):
            yield from _nested(parts)
        yield item


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _last_text(block: dict[str, Any]) -> str | None:
    content = block.get("text") or block.get("content") or block.get("output")
    if parts := _objects(content):
        return _last_text(parts[-1])
    return content if isinstance(content, str) and not block.get("tool_calls") else None


def _cache_control(holder: dict[str, Any]) -> int:
    control = _object(holder, "cache_control")
    default = _choice("cache_control.type", control, "type", {"ephemeral": 300}, 300)
    return _choice("cache_control.ttl", control, "ttl", _CACHE_CONTROL, default)


def _object(holder: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(value := holder.get(name), dict | None):
        raise RequestError(f"{name} must be an object, not {value!r:.40}")
    return value or {}


def _choice(
    label: str, holder: dict[str, Any], name: str, choices: Mapping[str, int], default: int
) -> int:
    if (value := holder.get(name)) is None:
        return default
    if not isinstance(value, str) or value not in choices:
        raise RequestError(f"{label} is {value!r:.40}: use {' or '.join(map(repr, choices))}")
    return choices[value]
