"""Asks a served model in one user message with no tools, which any template and server takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from farspan.compaction.messages import Wire, arguments_of, as_text, text_of
from farspan.errors import FarspanError
from farspan_bench.client.chat import Reply, chat, user
from farspan_bench.client.endpoint import Endpoint

_NO_COMPACTION: dict[str, Any] = {"farspan": {"compaction": "off"}}

Schema = dict[str, Any]


@dataclass(frozen=True)
class Model:
    endpoint: Endpoint
    fields: dict[str, Any] = field(default_factory=dict)
    """For the body of every request."""

    @classmethod
    def warmed_up(cls, endpoint: Endpoint) -> Self:
        """It turns compaction off, unless the server refuses a field that it does not know."""
        for fields in (_NO_COMPACTION, {}):
            if not (error := chat(endpoint, user("Hello."), 1, **fields).error):
                return cls(endpoint, fields)
        raise FarspanError(f"the warm-up request to {endpoint.model!r} failed: {error}")

    def ask(self, text: str, max_tokens: int, schema: Schema | None = None) -> Reply:
        fields = dict(self.fields)
        if schema:
            form = {"name": "answer", "schema": schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": form}
        reply = chat(self.endpoint, user(text), max_tokens, **fields)
        reply.text = reply.text.rpartition("</think>")[2].strip()
        if reply.compacted:
            reply.error = "the server compacted the prompt again"
        return reply


def record(**properties: Schema) -> Schema:
    """The schema of an object with just these keys."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def written_out(messages: Sequence[Wire]) -> str:
    return "\n\n".join("\n".join(filter(None, _lines(message))) for message in messages)


def _lines(message: Wire) -> Iterator[str]:
    yield f"[{message['role']}]"
    yield text_of(message)
    for call in message.get("tool_calls") or ():
        yield f"(called {call['function']['name']} with {as_text(arguments_of(call))})"
