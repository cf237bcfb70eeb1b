"""One chat message, read from its Chat Completions form."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from farspan.errors import RequestError

Wire = dict[str, Any]
"""A message, a content part or a tool call, as Chat Completions spells it."""

_ROLES = "system", "developer", "user", "assistant", "tool"
_TEXT_KEY = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
    "thinking": "thinking",
    "tool_reference": "name",
}


class Voice(Enum):
    """Who wrote a message. The role does not tell: agents send tool output as the user."""

    SYSTEM = "system"
    PERSON = "person"
    ASSISTANT = "assistant"
    TOOL = "tool"


class Form(Enum):
    RAW = "raw"
    COMPRESSED = "compressed"
    CLEARED = "cleared"


@dataclass(slots=True)
class Message:
    wire: Wire
    text: str
    voice: Voice
    index: int
    """Its place in the history."""
    pinned: bool = False
    weight: float = 1
    """The client's measure of its importance. At zero it is optional."""
    form: Form = Form.RAW
    cost: int | None = None
    """Its tokens, once they have been estimated."""

    @property
    def role(self) -> str:
        return str(self.wire["role"])

    @property
    def calls(self) -> list[Wire]:
        return self.wire.get("tool_calls") or []

    @property
    def content(self) -> str:
        """Its calls' arguments and its text."""
        values = (as_text(value) for call in self.calls for value in arguments_of(call).values())
        return "\n".join([*values, self.text])

    @property
    def reasoning(self) -> str:
        reasoning = self.wire.get("reasoning")
        return reasoning if isinstance(reasoning, str) else ""

    @property
    def answer(self) -> str:
        """Its text, without the reasoning that an assistant wrote there."""
        return self.text.rpartition("</think>")[2] if self.role == "assistant" else self.text

    @property
    def media(self) -> list[Wire]:
        return media_of(self.wire)

    def rewritten(self, form: Form, text: str, media: list[Wire], calls: list[Wire]) -> "Message":
        """A copy with this content in place of its own, and with no reasoning."""
        wire = {key: value for key, value in self.wire.items() if key != "reasoning"}
        wire["content"] = [*media, {"type": "text", "text": text}] if media else text
        if calls:
            wire["tool_calls"] = calls
        return Message(wire, text, self.voice, self.index, weight=self.weight, form=form)


def text_key(part: Wire) -> str | None:
    """The key that holds a part's text, or None if the part is an image or other media."""
    return _TEXT_KEY.get(part.get("type", "text" if "text" in part else ""))


def text_of(wire: Wire) -> str:
    content = wire.get("content")
    if not isinstance(content, list):
        return content or ""
    return "\n".join(part.get(key) or "" for part in content if (key := text_key(part)))


def media_of(wire: Wire) -> list[Wire]:
    content = wire.get("content")
    if not isinstance(content, list):
        return []
    return [part for part in content if text_key(part) is None]


def arguments_of(call: Wire) -> Wire:
    """A call's arguments. Like vLLM, this reads all that is not a JSON object as an empty one."""
    arguments = call["function"].get("arguments")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            return {}
        except RecursionError:
            raise RequestError("a tool call's arguments are nested too deeply") from None
    return arguments if isinstance(arguments, dict) else {}


def with_arguments(call: Wire, arguments: Wire) -> Wire:
    return {**call, "function": {**call["function"], "arguments": as_text(arguments)}}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_messages(messages: Iterable[object]) -> list[Wire]:
    """Check each message's shape, and turn the one-shot iterators of pydantic into lists."""
    return [_read_message(message, f"messages[{i}]") for i, message in enumerate(messages)]


def _read_message(message: object, where: str) -> Wire:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise RequestError(f"{where} must be an object with a string 'role'")
    if (role := message["role"]) not in _ROLES:
        # Some models have roles of their own, but a template drops a misspelt one in silence.
        meant = unicodedata.normalize("NFKC", role).strip(" .").lower()
        if meant in _ROLES:
            raise RequestError(f"{where}.role must be spelt {meant!r}")
    wire = dict(message)
    if (reasoning := wire.pop("reasoning_content", None)) and not wire.get("reasoning"):
        wire["reasoning"] = reasoning
    if not isinstance(content := wire.get("content"), str | None):
        parts = _as_list(content, f"{where}.content must be a string or a list of parts")
        wire["content"] = [_read_part(part, f"{where}.content") for part in parts]
    if (calls := wire.get("tool_calls")) is not None:
        wire["tool_calls"] = _read_functions(calls, f"{where}.tool_calls")
    return wire


def read_tools(tools: object) -> list[Wire] | None:
    return _read_functions(tools, "tools") if tools else None


def _read_functions(value: object, where: str) -> list[Wire]:
    items = _as_list(value, f"{where} must be a list")
    for item in items:
        function = item.get("function") if isinstance(item, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise RequestError(f"each of {where} needs a 'function' with a 'name'")
    return items


def _read_part(part: Any, where: str) -> Wire:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if hasattr(part, "model_dump"):
        part = part.model_dump(exclude_none=True)
    if not isinstance(part, dict) or not isinstance(part.get("type", ""), str):
        raise RequestError(f"each part of {where} must be an object with a string 'type'")
    if (key := text_key(part)) and not isinstance(part.get(key), str):
        raise RequestError(f"a {part.get('type', 'text')!r} part of {where} needs a string {key!r}")
    return part


def _as_list(value: object, complaint: str) -> list[Any]:
    if isinstance(value, dict | str) or not isinstance(value, Iterable):
        raise RequestError(complaint)
    return list(value)
