"""The two clearing edits, and system messages that clear themselves.

Each function returns new messages, and leaves those that it was given as they are.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from farspan.api.fields import Json
from farspan.api.messages.content import blocks_of, role_of, without
from farspan.api.messages.options import ClearThinking, ClearToolUses, ThinkingTurns
from farspan.compaction.messages import as_text
from farspan.compaction.stages.clear import stub
from farspan.errors import BadField

_THINKING = "thinking", "redacted_thinking"


def clear_thinking(messages: Sequence[Json], edit: ClearThinking) -> tuple[list[Json], int]:
    """Also gives how many turns lost their thinking. A turn runs on through its tool calls."""
    if not isinstance(edit.keep, ThinkingTurns):
        return list(messages), 0
    turns: list[list[int]] = [[]]
    for place, message in enumerate(messages):
        if blocks_of(message, *_THINKING):
            turns[-1].append(place)
        elif message["role"] == "user" and not blocks_of(message, "tool_result"):
            turns.append([])
    old = [turn for turn in turns if turn][: -edit.keep.value]
    edited = list(messages)
    for place in (place for turn in old for place in turn):
        message = messages[place]
        thought = "\n".join(block.get("thinking") or "" for block in blocks_of(message, *_THINKING))
        [edited[place]] = without(message, *_THINKING) or [
            message | {"content": stub("reasoning", thought)}
        ]
    return edited, len(old)


def clear_tool_uses(messages: Sequence[Json], edit: ClearToolUses) -> tuple[list[Json], int]:
    """Also gives how many uses were cleared. A trigger in tokens is the caller's to check."""
    uses = _uses(messages)
    if edit.trigger.type == "tool_uses" and len(uses) <= edit.trigger.value:
        return list(messages), 0
    inputs, excluded = edit.clear_tool_inputs, edit.exclude_tools or ()
    replacements: dict[int, Json] = {}
    cleared = 0
    for call, result in uses[: max(len(uses) - edit.keep.value, 0)]:
        if call.get("name") not in excluded:
            cleared += 1
            replacements[id(result)] = result | {"content": stub("tool output", _text(result))}
            if inputs is True or call.get("name") in (inputs or ()):
                given = (call.get("input") or {}).items()
                stubs = {name: stub("argument", as_text(value)) for name, value in given}
                replacements[id(call)] = call | {"input": stubs}
    edited = [
        message | {"content": [replacements.get(id(block), block) for block in message["content"]]}
        if isinstance(message["content"], list)
        else message
        for message in messages
    ]
    return edited, cleared


def clear_system_messages(messages: list[Any]) -> list[Any]:
    """Apply `clear_at`: such a message's text is shown only until the next user message."""
    marked = [n for n, m in enumerate(messages) if isinstance(m, dict) and m.get("clear_at")]
    if not marked:
        return messages
    last_user = max((n for n, m in enumerate(messages) if role_of(m) == "user"), default=0)
    slots = [[message] for message in messages]
    for place in marked:
        message = messages[place]
        if role_of(message) != "system" or message["clear_at"] not in (
            "never",
            "next_user_message",
        ):
            raise BadField(
                "messages",
                f"messages.{place}.clear_at must be 'never' or 'next_user_message', "
                "on a system message",
            )
        if message["clear_at"] != "never" and place < last_user:
            has_blocks = isinstance(message.get("content"), list)
            slots[place] = without(message, "text") if has_blocks else []
    return [message for slot in slots for message in slot]


def _uses(messages: Sequence[Json]) -> list[tuple[Json, Json]]:
    """Each call that has a result, with it. Ids repeat, so a result answers the latest calls."""
    pairs = []
    waiting: dict[object, deque[Json]] = defaultdict(deque)
    for message in messages:
        if calls := blocks_of(message, "tool_use"):
            waiting.clear()
            for call in calls:
                waiting[call.get("id")].append(call)
        for result in blocks_of(message, "tool_result"):
            if callers := waiting[result.get("tool_use_id")]:
                pairs.append((callers.popleft(), result))
    return pairs


def _text(result: Json) -> str:
    content = result.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(str(block.get("text", "")) for block in blocks_of(result, "text"))
